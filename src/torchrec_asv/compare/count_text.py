"""The counts that differ between two targets, as text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.count_changes import CountChange
from torchrec_asv.core.console import plural
from torchrec_asv.core.numbers import format_difference, format_from_to
from torchrec_asv.core.records import COUNT_UNITS

TOP_LINES = 3


def count_in_brief(change: CountChange) -> str:
    return f"{change.name} {format_from_to(change.values, COUNT_UNITS[change.name])}"


def count_notes(item: Comparison) -> Iterator[str]:
    if item.uncounted:
        yield item.uncounted
    for change in item.count_changes:
        brief = count_in_brief(change)
        yield f"{brief}, which is gated" if change.regression else brief
        for line in change.lines[:TOP_LINES]:
            gained = format_difference(line.values, COUNT_UNITS[change.name])
            where = f"{line.file}:{line.line}" if line.line else f"{line.file}, on the base"
            source = f"in {line.function} ({where}): {line.text}"
            yield f"  {gained} {source if line.file else 'outside TorchRec and the benchmark'}"


def counts_in_all(comparisons: Sequence[Comparison]) -> str:
    """Returns a sentence on the counts that moved and the cases that have none, if any."""
    moves = Counter(
        (change.name, "rose" if change.values[1] > change.values[0] else "fell", change.regression)
        for item in comparisons
        for change in item.count_changes
    )
    parts = [
        f"{name} {verb} in {plural(cases, 'case')}{' (gated)' if is_gated else ''}"
        for (name, verb, is_gated), cases in sorted(moves.items())
    ]
    if uncounted := sum(bool(item.uncounted) for item in comparisons):
        parts.append(f"{plural(uncounted, 'case')} could not be counted")
    return f" Counts: {', '.join(parts)}." if parts else ""
