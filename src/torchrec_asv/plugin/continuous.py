"""The table of `asv compare` and `asv continuous`.

A score that rises is better. A rise of a cluster's counts fails only where it is gated.
"""

import io
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import redirect_stdout
from contextvars import ContextVar
from typing import Any

from asv import util
from asv.commands.compare import unroll_result
from asv_runner.console import color_print

from torchrec_asv.core.records import HOOKED_COUNT_UNITS
from torchrec_asv.plugin.session import in_workspace
from torchrec_asv.results.catalog import read_catalog

# asv's row of a benchmark: its name, its parameters, its values, and more.
Row = tuple[Any, ...]

# The names of the benchmarks that have `higher_is_better`.
_scores: ContextVar[Collection[str]] = ContextVar("scores", default=())


class _Score(float):
    """A value that is better when it is higher. asv compares values without their benchmark."""


def continuous(original: Callable[..., Any], conf: Any, args: Any) -> Any:
    if args.quick:
        raise util.UserError(
            "`asv continuous --quick` could decide nothing. Use `torchrec-asv diff`."
        )
    return in_workspace(original, conf, args)


def print_table(original: Callable[..., Any], conf: Any, *hashes: str, **options: Any) -> Any:
    """Prints the table. Returns whether anything got worse, and whether anything got better."""
    catalog = read_catalog(conf.workspace.results)
    _scores.set({entry.name for entry in catalog if entry.higher_is_better})
    if options.get("resultset_1") is None:  # `asv compare`, which passes no judgement.
        return original(conf, *hashes, **options)

    def table(before: Sequence[Row], after: Sequence[Row]) -> Any:
        return original(conf, *hashes, **options | {"resultset_1": before, "resultset_2": after})

    sides = list(options["resultset_1"]), list(options["resultset_2"])
    _, improved = table(*sides)
    metrics = {entry.name: entry.metric for entry in catalog}
    deciding = [[r for r in side if metrics[r[0]] not in HOOKED_COUNT_UNITS] for side in sides]
    with redirect_stdout(io.StringIO()):
        worsened = all(deciding) and table(*deciding)[0]
    gated = {name for name in metrics if metrics[name] in conf.workspace.settings.gate_counts}
    for rise in _rises(*sides, gated):
        color_print(rise, "red")
        worsened = True
    return worsened, improved


def mark_scores(original: Callable[..., Any], benchmark: str, *columns: Any) -> Iterator[Row]:
    for name, value, *rest in original(benchmark, *columns):
        is_score = benchmark in _scores.get() and value is not None
        yield name, _Score(value) if is_score else value, *rest


def is_better(
    original: Callable[..., Any], a: float, b: float, a_ss: Any, b_ss: Any, *rest: Any, **named: Any
) -> Any:
    """Tells whether `a` is better than `b`. Each comes with its statistics and samples.

    Two intervals that lie apart will do, since asv's test of ranks cannot pass on few samples.
    """
    if isinstance(a, _Score):
        a, b, a_ss, b_ss = b, a, b_ss, a_ss
    intervals = [side and (side[0], None) for side in (a_ss, b_ss)]
    return any(original(a, b, *sides, *rest, **named) for sides in ((a_ss, b_ss), intervals))


def _rises(before: Sequence[Row], after: Sequence[Row], gated: Collection[str]) -> Iterator[str]:
    old, new = (
        {name: value for row in side if row[0] in gated for name, value in unroll_result(*row[:3])}
        for side in (before, after)
    )
    for name in new:
        if old.get(name) is not None and new[name] is not None and new[name] > old[name]:
            yield f"{name} is gated, and rose from {old[name]:,.0f} to {new[name]:,.0f}."
