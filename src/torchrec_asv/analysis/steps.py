"""The changes that stored readings suggest, before any is confirmed by pairing directly."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise

from torchrec_asv.analysis.estimate import Interval, with_distance_error
from torchrec_asv.analysis.readings import interval_of
from torchrec_asv.analysis.verdict import verdict_of
from torchrec_asv.core.records import Change, Metric, Reading, Span

# An unpaired clock swings by nearly this factor on a shared machine.
UNPAIRED_SWING = 4.0
# A history holds thousands of neighbours, so a 95% interval would be wrong for many.
WIDENING = 2.0


def ratio_between(before: Reading, after: Reading) -> Interval | None:
    """None where there is no ratio: a value is missing, zero or negative."""
    old, new = interval_of(before), interval_of(after)
    if not (old and new and old.low > 0 and new.low > 0):
        return None
    if not (before.paired and after.paired):
        return new.over(old)
    links = () if before.anchor == after.anchor else (before.link, after.link)
    return with_distance_error(new.over(old), links)


def is_step(before: Reading, after: Reading, metric: Metric, threshold: float) -> bool:
    """Clear enough to show without confirming it."""
    if not (ratio := ratio_between(before, after)):
        return False
    is_unpaired = metric == "time" and not (before.paired and after.paired)
    limit = UNPAIRED_SWING if is_unpaired else 1 + threshold
    wide = ratio.widened(WIDENING)
    return wide.low > limit or wide.high < 1 / limit


def is_worth_pairing(before: Reading, after: Reading, _: Metric, threshold: float) -> bool:
    """A wrong guess here costs only a measurement."""
    ratio = ratio_between(before, after)
    return ratio is not None and verdict_of(ratio, threshold) in ("slower", "faster")


def suggested_changes(
    series: Sequence[tuple[str, Reading]],
    metric: Metric,
    position: Mapping[str, int],
    threshold: float,
    settled: Iterable[Span] = (),
    rule: Callable[[Reading, Reading, Metric, float], bool] = is_step,
) -> list[Change]:
    """`series` is one case by commit id, oldest first; `position` numbers the main line.

    A stretch that is `settled` has been looked at closely, and its stored changes speak for it.
    """
    covered = settled_positions(settled, position)
    measured = [(commit, reading) for commit, reading in series if reading.value is not None]
    changes = []
    for (since, before), (commit, after) in pairwise(measured):
        if abs((after.value or 0) - (before.value or 0)) < threshold * (before.value or 0) / 2:
            continue  # Most neighbours, and far cheaper to see than with their intervals.
        between = range(position[since] + 1, position[commit] + 1)
        if before.version != after.version or covered.issuperset(between):
            continue
        if rule(before, after, metric, threshold) and (ratio := ratio_between(before, after)):
            changes.append(
                Change(
                    kind="commit" if len(between) == 1 else "range",
                    commit=commit,
                    since=since,
                    name=after.name,
                    metric=metric,
                    version=after.version,
                    ratio=ratio.value,
                    low=ratio.low,
                    high=ratio.high,
                    confirmed=False,
                    reason="" if len(between) == 1 else "the commits between have no value",
                )
            )
    return changes


def settled_positions(spans: Iterable[Span], position: Mapping[str, int]) -> set[int]:
    """The commits whose step from their parent lies in one of the spans."""
    ends = ((position.get(span.first), position.get(span.last)) for span in spans)
    known = ((first, last) for first, last in ends if first is not None and last is not None)
    return {index for first, last in known for index in range(first + 1, last + 1)}
