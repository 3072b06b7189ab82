"""The rule that gives one case its verdict, from its pairs or from stored readings.

docs/method.md gives the reasons. diff/outcome_rule.py turns verdicts into the outcome of a change.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import median, median_low

from torchrec_asv.compare.comparison import Comparison, Failure, Verdict
from torchrec_asv.compare.count_changes import count_changes
from torchrec_asv.compare.estimate import estimate, ratio_interval, widening_to
from torchrec_asv.compare.noise import MODEL, Model, Noise, fit
from torchrec_asv.compare.readings import (
    MEMORY_SLACK,
    interval_of,
    ratio_between,
    ratio_of,
    value_of,
)
from torchrec_asv.core.console import plural
from torchrec_asv.core.explanation_records import Breakdown
from torchrec_asv.core.finding_records import Change
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import Case, Measurement, Metric, Reading, Side

# A search cannot know how many pairings it will make, and holds each to 99.5%.
PAIRINGS_IN_A_SEARCH = 10
# An unpaired clock swings by nearly this factor on a shared machine.
UNPAIRED_SWING = 4.0
# A leak's rate is rough, so it must change by this much.
LEAK_THRESHOLD = 0.5


@dataclass(frozen=True)
class Rule:
    """What counts as a change, and how sure it must be.

    `threshold` is a fraction. The intervals of all `comparisons` together hold with 95%. Any rise
    in one of the `gated` counts is a regression. `noise` is that of the case at hand.
    """

    threshold: float
    comparisons: int = 1
    gated: Collection[Metric] = ()
    noise: Noise = MODEL.unknown
    model: Model = MODEL

    @property
    def confidence(self) -> float:
        return 1 - self.model.false_alarm_rate / max(1, self.comparisons)  # Bonferroni.

    @property
    def widening(self) -> float:
        """How much wider than a stored 95% interval one at this confidence is."""
        return widening_to(self.confidence)

    @property
    def limits(self) -> tuple[float, float]:
        """The ratios that a change's estimate, and its whole interval, must lie beyond."""
        return 1 + self.threshold, 1 + self.threshold / 2

    def for_case(self, case: Case) -> "Rule":
        """Returns the rule with the benchmark's own threshold, if it has one."""
        own = case.benchmark.threshold
        return replace(self, threshold=own / 100) if own else self

    def verdict(self, ratio: Interval) -> Verdict:
        """Judges a ratio. A change must be estimated beyond the threshold, and sure beyond half."""
        limit, half = self.limits
        if ratio.value > limit and ratio.low > half:
            return "slower"
        if ratio.value < 1 / limit and ratio.high < 1 / half:
            return "faster"
        return "same" if 1 / limit <= ratio.low and ratio.high <= limit else "inconclusive"

    def matters(self, change: Change) -> bool:
        """Says whether a change that was confirmed under any threshold is beyond this one."""
        return abs(change.growth) > math.log1p(self.threshold)

    def judge(self, case: Case, taken: Sequence[Measurement]) -> Comparison:
        """Gives a case's verdict from what was measured so far."""
        sides = [(m.base or Side(), m.head) for m in taken]
        complete = [m for m in taken if m.base and m.base.status == m.head.status == "ok"]
        if not complete:
            return _without_ratio(case, *sides[-1])
        base = Side(values=[value for m in complete if m.base for value in m.base.values])
        head = Side(values=[value for m in complete for value in m.head.values])
        if case.metric == "time":
            found = self._judge_times(case, median(base.values), complete)
            found = self._with_details(found, [(m.base, m.head) for m in complete if m.base])
        else:
            found = self._judge_values(case, base, head)
            if case.benchmark.higher_is_better and found.has_changed:
                found.verdict = "faster" if found.verdict == "slower" else "slower"
        found.is_vague = self._is_vague(found)
        if broken := [pair for pair in sides if {side.status for side in pair} != {"ok"}]:
            how = _without_ratio(case, *broken[0])
            rounds = by_round(taken).values()
            count = sum(any(item not in complete for item in own) for own in rounds)
            reason = f"it broke in {count} of {plural(len(rounds), 'round')}, {how.reason}"
            found.note_break(reason, how.failure)
            is_sound_base = all(old.status == "ok" for old, _ in broken)
            found.breaks_at_times = is_sound_base and not all(new.transient for _, new in broken)
        return found

    def cut_short(self, so_far: Comparison) -> Comparison:
        """Gives the verdict of a case that wanted to go on. What it suggests is not confirmed."""
        if not so_far.values:
            return so_far
        found = replace(so_far, verdict="inconclusive", has_new_leak=False, count_changes=())
        found.leak = None if so_far.has_new_leak else so_far.leak
        found.is_vague = so_far.is_vague or so_far.is_regression or self._is_vague(found)
        return found

    def _is_vague(self, found: Comparison) -> bool:
        is_wide = not found.cost or found.cost.high > 1 + 2 * self.threshold
        return found.verdict == "inconclusive" and is_wide and not found.is_too_small

    def _judge_times(self, case: Case, before: float, taken: Sequence[Measurement]) -> Comparison:
        """Judges a time. A change needs a wider interval than "same": false alarms cost more."""
        timed = [measured for measured in taken if measured.ratios]
        rounds = [[r for item in own for r in item.ratios] for own in by_round(timed).values()]
        found = fit(rounds, self.noise)
        strict = replace(self, comparisons=self.comparisons * self.model.looks)
        ratio, wide = (ratio_interval(found, c, self.model) for c in (0.95, strict.confidence))
        if (verdict := self.verdict(wide)) not in ("slower", "faster"):
            verdict = "same" if self.verdict(ratio) == "same" else "inconclusive"
        typical = [value for measured in timed for value in measured.typical]
        growth = median_low(measured.growth for measured in timed)
        breakdown = Breakdown(typical=estimate(typical).value, growth=growth) if typical else None
        values = before, before * ratio.value
        return Comparison(
            case, verdict, values=values, ratio=ratio, breakdown=breakdown, noise=found.noise
        )

    def _with_details(self, timed: Comparison, rounds: Sequence[tuple[Side, Side]]) -> Comparison:
        """Adds the counts and the leak. A rise that one of the rounds lacks is not believed."""
        timed.uncounted = next((side.reason for pair in rounds for side in pair if side.reason), "")
        if counted := [(base, head) for base, head in rounds if base.counts and head.counts]:
            base, head = counted[-1]
            timed.counts = {name: (base.counts[name], after) for name, after in head.counts.items()}
            timed.count_changes = count_changes(counted, self.gated)
        leaks = [(b.leak, h.leak) for b, h in rounds if b.leak is not None and h.leak is not None]
        if leaks:
            timed.leak, timed.has_new_leak = _judge_leaks(*zip(*leaks, strict=True))
        return timed

    def _judge_values(self, case: Case, base: Side, head: Side) -> Comparison:
        old, new = value_of(case.metric, base), value_of(case.metric, head)
        values = old.value, new.value
        # Two peaks on the floor are equal, whatever the slack around them.
        if len({*base.values, *head.values}) == 1:
            return Comparison(case, "same", values=values, ratio=Interval(1, 1, 1))
        if min(old.low, new.low) <= 0:
            return Comparison(case, _order_of(old, new), values=values)
        ratio = new.over(old)
        return Comparison(case, self.on(case.metric).verdict(ratio), values=values, ratio=ratio)

    def on(self, metric: Metric) -> "Rule":
        """Returns the rule for a metric. A leak has a threshold of its own."""
        return replace(self, threshold=LEAK_THRESHOLD) if metric == "leaked_bytes" else self

    def is_uneven(self, comparison: Comparison) -> bool:
        """Says whether the typical call has moved apart from the mean."""
        ratio, breakdown = comparison.ratio, comparison.breakdown
        if not (ratio and breakdown):
            return False
        gap = abs(math.log(ratio.value / breakdown.typical))
        return gap > math.log1p(self.threshold) + ratio.half_width

    def between(self, before: Reading, after: Reading, metric: Metric) -> Interval | None:
        """Gives the ratio of two stored readings, with the interval by which it is judged."""
        ratio = ratio_between(before, after)
        if ratio and metric == "time":
            ratio = ratio.widened(self.widening)
        if ratio and _is_unpaired(before, after, metric):
            ratio = ratio.over(Interval(1, 1 / UNPAIRED_SWING, UNPAIRED_SWING))
        return ratio

    def is_step(self, before: Reading, after: Reading, metric: Metric) -> bool:
        """Says whether two stored readings surely differ, though nothing paired them directly."""
        if not (ratio := self.between(before, after, metric)):
            return _are_apart(before, after)
        return self.on(metric).verdict(ratio) in ("slower", "faster")

    def is_worth_pairing(self, before: Reading, after: Reading, metric: Metric) -> bool:
        """Says whether two readings differ at 95%, which will do to spend a measurement on."""
        if not (ratio := ratio_between(before, after)):
            return _are_apart(before, after)
        return self.on(metric).verdict(ratio) in ("slower", "faster")

    def is_suspicious(self, before: Reading, after: Reading, metric: Metric) -> bool:
        """Says whether two readings may differ. It errs towards yes: a search never goes back."""
        if not (ratio := ratio_between(before, after)):
            return before.value != after.value
        if metric != "time":
            # Pairing reads a peak the same way, so it could not tell these two apart either.
            moved = abs(ratio.value - 1) * (before.value or 0)
            is_close = metric == "memory" and moved <= MEMORY_SLACK
            return not is_close and self.on(metric).verdict(ratio) != "same"
        is_rough = _is_unpaired(before, after, metric) or before.anchor != after.anchor
        size = abs(math.log(ratio.value))
        return (
            is_rough or size > 0.6 * self.threshold or size + ratio.half_width > 2 * self.threshold
        )

    def is_gone(
        self, regression: Change, ratio: Interval | None, values: tuple[float, float] | None
    ) -> bool | None:
        """Judges a later commit against the one before a regression. None, if it cannot tell."""
        is_turned, size = regression.higher_is_better, ratio_of(regression)
        if size and ratio:
            was, left = size.as_cost(is_turned), ratio.as_cost(is_turned)
            # A regression near the threshold must not close on noise alone.
            limit = min(1 + self.on(regression.metric).threshold, math.sqrt(was.value))
            if left.value <= limit and left.high < was.low:
                return True
            return False if Rule(limit - 1).verdict(left) == "slower" else None
        if values:
            return values[1] >= values[0] if is_turned else values[1] <= values[0]
        return ratio.as_cost(is_turned).value <= 1 if ratio else None

    def is_likely_gone(self, regression: Change, ratio: Interval) -> bool:
        """Judges an estimate too wide for `is_gone`, where an improvement has been found."""
        left = math.log(ratio.as_cost(regression.higher_is_better).value)
        return left < min(2 * math.log1p(self.threshold), abs(regression.growth) / 2)


def by_round(taken: Sequence[Measurement]) -> dict[str, list[Measurement]]:
    """Groups what descends from the same imports. With no name, each is a round of its own."""
    rounds: dict[str, list[Measurement]] = {}
    for index, measured in enumerate(taken):
        rounds.setdefault(measured.round or str(index), []).append(measured)
    return rounds


def _judge_leaks(
    base: Sequence[float], head: Sequence[float]
) -> tuple[tuple[float, float] | None, bool]:
    """Returns the bytes per call, and whether the leak is new. A change must show in all rounds."""
    if min(head) > max(base) * (1 + LEAK_THRESHOLD):
        return (max(base), min(head)), True
    is_on_both, is_mended = max(base) and max(head), min(base) and not max(head)
    return ((max(base), max(head)) if is_on_both or is_mended else None), False


def _is_unpaired(before: Reading, after: Reading, metric: Metric) -> bool:
    return metric == "time" and not (before.paired and after.paired)


def _order_of(old: Interval, new: Interval) -> Verdict:
    """Judges values of zero or less, between which any difference is beyond the threshold."""
    return "slower" if new.low > old.high else "faster" if new.high < old.low else "inconclusive"


def _are_apart(before: Reading, after: Reading) -> bool:
    old, new = interval_of(before), interval_of(after)
    return bool(old and new and _order_of(old, new) != "inconclusive")


def _without_ratio(case: Case, base: Side, head: Side) -> Comparison:
    if head.status == "ok":
        reason = f"only on the base: {base.reason}"
    else:
        reason = f"{'only on the head' if base.status == 'ok' else 'on both sides'}: {head.reason}"
    verdict: Verdict = "skipped" if head.status in ("ok", "skipped") else "failed"
    broken = [
        (i, side) for i, side in enumerate((base, head)) if side.status not in ("ok", "skipped")
    ]
    failure = Failure(broken[-1][0], broken[-1][1].output) if broken else None
    return Comparison(case, verdict, (base.status, head.status), reason=reason, failure=failure)
