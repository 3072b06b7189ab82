"""The changes of a series: those that were confirmed, and those that its readings suggest."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.finding_records import Change, Span
from torchrec_asv.core.records import Metric, Reading
from torchrec_asv.results.series import History, Series


class Step(NamedTuple):
    """A change, and the positions on the main line at which it may have arrived."""

    change: Change
    stretch: range

    def overlaps(self, other: "Step") -> bool:
        return self.stretch.start < other.stretch.stop and other.stretch.start < self.stretch.stop

    def pins_down(self, wide: "Step") -> bool:
        """Tells whether this step is a closer look at a range."""
        return (
            wide.change.kind == "range"
            and self.change.kind != "creep"
            and self.change.is_rise == wide.change.is_rise
            and self.change.confirmed >= wide.change.confirmed
            and self.stretch[0] in wide.stretch
            and self.stretch[-1] in wide.stretch
            and (len(self.stretch) < len(wide.stretch) or self.change.kind == "commit")
        )


def placed(history: History, changes: Iterable[Change]) -> list[Step]:
    """Places changes on the main line, and leaves out those that a rebase dropped."""
    return [Step(change, stretch) for change in changes if (stretch := history.stretch(change))]


def standing(steps: Iterable[Step], rule: Rule) -> list[Step]:
    """Keeps the steps that matter, and that no other pins down."""
    large = [step for step in steps if rule.matters(step.change)]
    return [step for step in large if not any(other.pins_down(step) for other in large)]


def stored_steps(history: History, series: Series, rule: Rule) -> list[Step]:
    """Lists the case's stored changes. Of one that several models found, it takes this model's."""
    found: dict[tuple[str, str], Change] = {}
    for model in reversed(history.on_every_model(series)):
        found |= {(change.commit, change.kind): change for change in model.changes}
    return standing(placed(history, found.values()), rule.for_case(series.case))


def spans_for(series: Series, rule: Rule) -> list[Span]:
    """Lists the spans that count. A sweep with a larger threshold has not settled enough."""
    return [span for span in series.spans if span.threshold <= rule.threshold]


def suggested_steps(
    history: History, series: Series, rule: Rule, test: Callable[[Reading, Reading, Metric], bool]
) -> Iterator[Step]:
    """Yields a step for neighbours that pass one of the rule's tests, where no sweep settled it.

    A sweep on another model settles the commits that this one left out.
    """
    settled, metric = history.settled(spans_for(series, rule)), series.case.metric
    others = (other for other in history.on_every_model(series) if other is not series)
    elsewhere = history.settled(span for other in others for span in spans_for(other, rule))
    settled_anywhere = settled | elsewhere
    for low, high in pairwise(series.valued):
        before, after = series.points[low], series.points[high]
        old, new = before.value or 0, after.value or 0
        if abs(new - old) <= rule.threshold * old / 2:
            continue  # Most neighbours, and far cheaper to see than with their intervals.
        between = range(low + 1, high + 1)
        known = settled if len(between) == 1 else settled_anywhere
        if known.issuperset(between) or not test(before, after, metric):
            continue
        ratio = rule.between(before, after, metric)
        change = Change(
            kind="commit" if len(between) == 1 else "range",
            commit=history.commits[high].id,
            since=history.commits[low].id,
            name=after.name,
            metric=metric,
            version=after.version,
            ratio=ratio.value if ratio else None,
            low=ratio.low if ratio else None,
            high=ratio.high if ratio else None,
            values=(old, new),
            unit=series.case.benchmark.unit,
            confirmed=False,
            higher_is_better=series.case.benchmark.higher_is_better,
            reason="" if len(between) == 1 else "the commits between have no value",
        )
        yield Step(change, between)


def open_steps(history: History, name: str, rule: Rule) -> set[int]:
    """Gives the positions whose step a search left undecided, and none on any line has settled.

    A later version of the benchmark settles them for an earlier one, but not the other way round.
    """
    lines, left = history.by_case.get(name, []), set[int]()
    for age in sorted({series.line.age for series in lines}, reverse=True):
        version = [series for series in lines if series.line.age == age]
        left |= {at for low, high in _tried(history, version) for at in range(low + 1, high + 1)}
        if not left:
            continue
        for series in version:
            left -= history.settled(spans_for(series, rule.for_case(series.case)))
            left -= {step.stretch[-1] for step in placed(history, series.failures)}
    return left


def open_stretches(history: History, name: str, rule: Rule) -> list[tuple[int, int]]:
    """Gives the ends of each undecided stretch that still holds an open step."""
    steps, tried = open_steps(history, name, rule), _tried(history, history.by_case.get(name, []))
    left = [(low, high) for low, high in tried if not steps.isdisjoint(range(low + 1, high + 1))]
    return sorted(ends for ends in left if not any(_lies_in(ends, other) for other in left))


def _tried(history: History, lines: Iterable[Series]) -> set[tuple[int, int]]:
    """Gives the ends of the undecided stretches, but not of those that a rebase dropped."""
    position = history.position
    return {
        (position[item.first], position[item.last])
        for series in lines
        for item in series.undecided
        if item.first in position and item.last in position
    }


def _lies_in(inner: tuple[int, int], outer: tuple[int, int]) -> bool:
    return inner != outer and outer[0] <= inner[0] and inner[1] <= outer[1]
