"""The first difference between two recorded outputs, within a tolerance that suits each type."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torchrec_asv.worker.instruments.reports import Outputs, StoredPart

# Another order of additions moves a sum by less than this part of it, and of its neighbours.
# Python's floats mostly come from tensors of 32 bits.
TOLERANCES = {"float64": 1e-9, "float16": 1e-2, "bfloat16": 5e-2, "float8": 0.25}
USUAL_TOLERANCE = 1e-4


@dataclass
class Recorded:
    """One side's outputs, with the `numbers` that its parts point into."""

    outputs: Outputs
    numbers: bytes

    @cached_property
    def parts(self) -> dict[str, StoredPart]:
        return {part.path: part for part in self.outputs.parts}

    @property
    def ready(self) -> set[str]:
        """Names the figures that its jagged tensors have worked out already."""
        return {part.optional for part in self.outputs.parts if part.optional}

    @property
    def is_empty(self) -> bool:
        """Whether it has nothing but None, and objects whose inside is unknown."""
        return all(p.description == "None" or p.description[0] == "<" for p in self.outputs.parts)

    def new_faults(self, base: "Recorded") -> dict[str, str]:
        """Gives by their input the checks that fail here, and not on the base."""
        known = base.outputs.faults
        return {
            name: why for name, why in self.outputs.faults.items() if why and not known.get(name)
        }

    def bytes_of(self, part: StoredPart) -> bytes:
        return self.numbers[part.start : part.end]


def differences(
    base: Recorded, head: Recorded, ignored: Collection[str] = ()
) -> Iterator[tuple[str, str]]:
    """Yields the path of each part that differs, and a sentence on it."""
    for path in (path for path in base.parts | head.parts if path not in ignored):
        old, new = base.parts.get(path), head.parts.get(path)
        if not (old and new):
            if not any(part and part.optional for part in (old, new)):
                yield path, f"{path} is only on the {'base' if old else 'head'}"
        elif old.description != new.description:
            yield path, f"{path} is {new.description:.80}, and was {old.description:.80}"
        elif (before := base.bytes_of(old)) != (after := head.bytes_of(new)):
            sides = (np.frombuffer(numbers, old.stored_as) for numbers in (before, after))
            if text := _first_wrong_number(old, *sides):
                yield path, text


def _first_wrong_number(part: StoredPart, before: np.ndarray, after: np.ndarray) -> str:
    is_same = before == after
    if before.dtype.kind in "fc":
        kind = part.description.partition("[")[0].partition("_")[0]
        tolerance, finite = TOLERANCES.get(kind, USUAL_TOLERANCE), before[np.isfinite(before)]
        usual = float(np.abs(finite).mean(dtype=float)) if finite.size else 0
        is_same = np.isclose(after, before, tolerance, tolerance * usual, equal_nan=True)
    if is_same.all():
        return ""
    at = int(is_same.argmin())
    index = [int(axis) for axis in np.unravel_index(at * part.step, part.shape)]
    new, old = (f"{x[at]:.7g}" if x.dtype.kind in "fc" else str(x[at]) for x in (after, before))
    return f"{part.path}{index or ''} is {new}, and was {old}"
