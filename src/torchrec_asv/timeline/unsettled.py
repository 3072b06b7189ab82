"""Finding the stretches of a series that no earlier sweep has settled."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, pairwise

from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.finding_records import Span
from torchrec_asv.core.records import Reading
from torchrec_asv.findings.steps import (
    open_stretches,
    spans_for,
    suggested_steps,
)
from torchrec_asv.results.series import History, Series

Stretch = tuple[int, int]


def stretches_to_walk(
    history: History,
    models: Sequence[Series],
    wanted: Iterable[int],
    stops: Iterable[str],
    rule: Rule,
    is_stale: Callable[[Reading], bool],
) -> list[Stretch]:
    """Gives the ends of each run of `wanted` steps that none of the case's `models` has settled.

    `stops` has the ids of the commits that need a reading. No span counts around a stale reading.
    """
    left = set(wanted)
    due = {at for at in map(history.position.get, stops) if at is not None}
    for model in models:
        spans = (span for span in spans_for(model, rule) if _holds(history, span, model, due))
        stale = (at for at, point in model.points.items() if is_stale(point))
        left -= history.settled(spans) - _gaps_around(model, stale)
    runs = groupby(range(len(history.commits)), key=left.__contains__)
    return [(run[0] - 1, run[-1]) for is_left, group in runs if is_left and (run := [*group])]


def neighbours_to_confirm(history: History, series: Series, rule: Rule) -> list[Stretch]:
    """Lists the neighbouring values that differ, or that an earlier pairing left open."""
    steps = suggested_steps(history, series, rule, rule.is_worth_pairing)
    found = {(step.stretch.start - 1, step.stretch[-1]) for step in steps}
    found |= {*pairwise(series.valued)} & {*open_stretches(history, series.case.name, rule)}
    return sorted(found)


def _holds(history: History, span: Span, series: Series, due: set[int]) -> bool:
    """Tells whether a span's ends have their readings, and nothing inside is new to the search."""
    first, last = (history.position.get(end, -1) for end in (span.first, span.last))
    if not all(at in series.points and series.points[at].measured_at for at in (first, last)):
        return False
    inside = range(first + 1, last)
    if read := [series.points[at] for at in inside if at in series.points]:
        # A walk leaps over commits that cannot run.
        return all(point.value is None for point in read)
    return due.isdisjoint(inside)


def _gaps_around(series: Series, positions: Iterable[int]) -> set[int]:
    """Gives the steps from the last value before each position to the first one after it."""
    steps: set[int] = set()
    for position in positions:
        before = max((at for at in series.valued if at < position), default=position)
        after = min((at for at in series.valued if at > position), default=position)
        steps.update(range(before + 1, after + 1))
    return steps
