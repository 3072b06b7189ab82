"""From both sides' tensors to the causes of a change in memory."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from torchrec_asv.core.explanation_records import Cause, Explanation, Tensors
from torchrec_asv.explain.causes import Measured, larger_side, short
from torchrec_asv.explain.matching import NOWHERE, Matching, ReadLines, Spot
from torchrec_asv.worker.instruments.reports import Allocations, outer_name

KINDS_KEPT = 4

# An operator, a shape and a dtype.
_Kind = tuple[str, tuple[int, ...] | None, str]


def explain_memory(
    sides: Sequence[Allocations],
    read: Sequence[ReadLines],
    measured: Measured,
    is_edited: Callable[[str, str], bool],
) -> Explanation:
    """Finds a cause for each line that allocates. Each sequence is (base, head)."""
    run = [
        {
            (row.file, row.line): (row.file, outer_name(row.function))
            for row in side.rows
            if row.file
        }
        for side in sides
    ]
    matching = Matching(read, run)
    # The number of tensors and their bytes, on each side.
    held: dict[Spot, dict[_Kind, np.ndarray]] = defaultdict(
        lambda: defaultdict(lambda: np.zeros((2, 2)))
    )
    for side, allocations in enumerate(sides):
        for row in allocations.rows:
            kinds = held[matching.spot(side, row.file, row.line)]
            kinds[row.operator, row.shape, row.dtype][:, side] += row.number, row.bytes
    totals = {spot: sum(kinds.values(), np.zeros((2, 2))) for spot, kinds in held.items()}
    gains = {spot: float(sizes[1] - sizes[0]) for spot, (_, sizes) in totals.items()}

    def cause(spot: Spot) -> Cause:
        file, name = function = matching.function_at(spot)
        counts, sizes = map(short, totals[spot])
        lines = [] if spot == NOWHERE else [replace(matching.line(spot), calls=counts, bytes=sizes)]
        return Cause(
            kind="tensors",
            name=name or "other code",
            file=file,
            line=(spot.head or spot.base or ("", 0))[1],
            calls=counts,
            seconds=(0, 0),
            bytes=sizes,
            edited=is_edited(*function),
            was=matching.former_name(function),
            lines=lines,
            tensors=_differing(held[spot], larger_side(gains[spot])),
        )

    causes = list(map(cause, measured.worth_showing(gains, own=gains)))
    return Explanation(causes=causes, unit="bytes", measured=measured.values)


def _differing(kinds: dict[_Kind, np.ndarray], larger: int) -> list[Tensors]:
    """Lists the kinds of tensors that the larger side has more of."""
    more = {kind: figures[:, larger] - figures[:, 1 - larger] for kind, figures in kinds.items()}
    found = (
        Tensors(operator=operator, shape=shape, dtype=dtype, count=float(count), bytes=float(size))
        for (operator, shape, dtype), (count, size) in more.items()
        if size > 0
    )
    return sorted(found, key=lambda tensors: -tensors.bytes)[:KINDS_KEPT]
