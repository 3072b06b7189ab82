"""Every rule that decides whether something changed. docs/method.md gives the reasons."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import fmean, median, median_low

from torchrec_asv.analysis.comparison import Comparison, Failure, Verdict
from torchrec_asv.analysis.counts import count_changes
from torchrec_asv.analysis.estimate import (
    Interval,
    estimate,
    estimate_ratio,
    normal_margin,
    round_centres,
)
from torchrec_asv.analysis.readings import (
    MEMORY_SLACK,
    interval_of,
    ratio_between,
    ratio_of,
    value_of,
)
from torchrec_asv.core.explanations import Breakdown
from torchrec_asv.core.findings import Change
from torchrec_asv.core.records import Case, Measurement, Metric, Reading, Side

FALSE_ALARM_RATE = 0.05
# A search cannot know how many pairings it will make, and holds each to 99.5%.
PAIRINGS_IN_A_SEARCH = 10
# An unpaired clock swings by nearly this factor on a shared machine.
UNPAIRED_SWING = 4.0
# No luck in an interpreter's layout has come near a change of this size.
BEYOND_DOUBT = 1.25
# For a smaller change: the rounds that it takes, and those on a crowded machine.
ROUNDS_TO_BELIEVE, ROUNDS_WHEN_CROWDED = 3, 5
# An open verdict gets this many rounds, or more under a small threshold.
ROUNDS_IN_A_SEARCH, ROUNDS_AT_A_GATE = 3, 6
# The standard error of a usual round, and how many of those a threshold must span to be decided.
ROUND_ERROR, ERRORS_IN_A_THRESHOLD = 0.008, 4
# To end a round early, an interval spans at most this part of the threshold, and has room to grow.
PLAIN_WIDTH, PLAIN_MARGIN = 2 / 3, 1.15
# A leak's rate is rough, so it must change by this much.
LEAK_THRESHOLD = 0.5


class Policy(Enum):
    """How sure a pairing must be before it stops."""

    ONCE = auto()  # One round, with nothing confirmed.
    BISECT = auto()  # A change only steers a search, but a miss would end it.
    BLAME = auto()  # A change is stored against a commit.
    GATE = auto()  # A regression fails a check.


@dataclass(frozen=True)
class Rule:
    """`threshold` is a fraction. The intervals of all `comparisons` together hold with 95%.

    Any rise in one of the `gated` counts is a regression.
    """

    threshold: float
    comparisons: int = 1
    gated: Collection[Metric] = ()

    @property
    def confidence(self) -> float:
        return 1 - FALSE_ALARM_RATE / max(1, self.comparisons)  # Bonferroni.

    @property
    def widening(self) -> float:
        """How much wider than a stored 95% interval one at this confidence is."""
        return normal_margin(self.confidence) / normal_margin(1 - FALSE_ALARM_RATE)

    def for_case(self, case: Case) -> "Rule":
        """A benchmark's own threshold takes the place of the general one."""
        own = case.benchmark.threshold
        return replace(self, threshold=own / 100) if own else self

    def verdict(self, ratio: Interval) -> Verdict:
        """A change must be estimated beyond the threshold, and be surely beyond half of it."""
        limit, half = 1 + self.threshold, 1 + self.threshold / 2
        if ratio.value > limit and ratio.low > half:
            return "slower"
        if ratio.value < 1 / limit and ratio.high < 1 / half:
            return "faster"
        return "same" if 1 / limit <= ratio.low and ratio.high <= limit else "inconclusive"

    def is_plainly_same(self, ratio: Interval) -> bool:
        """Whether a round can end early for being the same, which adds no false alarm."""
        is_narrow = ratio.half_width <= PLAIN_WIDTH * self.threshold
        return is_narrow and self.verdict(ratio.widened(PLAIN_MARGIN)) == "same"

    def matters(self, change: Change) -> bool:
        """For a change that was confirmed, perhaps under another threshold."""
        return abs(change.growth) > math.log1p(self.threshold)

    def judge(self, case: Case, rounds: Sequence[Measurement]) -> Comparison:
        """Pairing directly."""
        sides = [(m.base or Side(), m.head) for m in rounds]
        complete = [m for m in rounds if m.base and m.base.status == m.head.status == "ok"]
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
            reason = f"it broke in {len(broken)} of {len(rounds)} rounds, {how.reason}"
            found.note_break(reason, how.failure)
            is_sound_base = all(old.status == "ok" for old, _ in broken)
            found.breaks_at_times = is_sound_base and not all(new.transient for _, new in broken)
        return found

    def cut_short(self, so_far: Comparison) -> Comparison:
        """Gives the verdict of a case that wanted another round, and had no time for it."""
        found = replace(so_far, verdict="inconclusive")
        found.is_vague = so_far.is_vague or self._is_vague(found)
        return found

    def _is_vague(self, found: Comparison) -> bool:
        is_wide = not found.cost or found.cost.high > 1 + 2 * self.threshold
        return found.verdict == "inconclusive" and is_wide and not found.is_too_small

    def _judge_times(self, case: Case, before: float, rounds: Sequence[Measurement]) -> Comparison:
        """Each look after a round is one more chance of a false alarm, and counts as one."""
        taken = [measured.ratios for measured in rounds]
        ratio = estimate_ratio(*taken)
        strict = replace(self, comparisons=self.comparisons * self._most_rounds(Policy.GATE))
        verdict = self.verdict(estimate_ratio(*taken, confidence=strict.confidence))
        if verdict not in ("slower", "faster") or not self._outlasts_its_best_round(taken):
            verdict = "same" if self.verdict(ratio) == "same" else "inconclusive"
        typical = [value for measured in rounds for value in measured.typical]
        growth = median_low(measured.growth for measured in rounds)
        breakdown = Breakdown(typical=estimate(typical).value, growth=growth) if typical else None
        values = before, before * ratio.value
        return Comparison(case, verdict, values=values, ratio=ratio, breakdown=breakdown)

    def _outlasts_its_best_round(self, rounds: Sequence[Sequence[float]]) -> bool:
        centres = round_centres(rounds)
        towards = sorted(centre * math.copysign(1, sum(centres)) for centre in centres)
        return fmean(towards[:-1] or towards) > math.log1p(self.threshold)

    def _with_details(self, timed: Comparison, rounds: Sequence[tuple[Side, Side]]) -> Comparison:
        """A rise that one of the rounds lacks is not believed."""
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
        return Comparison(case, self._on(case.metric).verdict(ratio), values=values, ratio=ratio)

    def _on(self, metric: Metric) -> "Rule":
        return replace(self, threshold=LEAK_THRESHOLD) if metric == "leaked_bytes" else self

    def is_uneven(self, comparison: Comparison) -> bool:
        """Whether the typical call has moved apart from the mean."""
        ratio, breakdown = comparison.ratio, comparison.breakdown
        if not (ratio and breakdown):
            return False
        gap = abs(math.log(ratio.value / breakdown.typical))
        return gap > math.log1p(self.threshold) + ratio.half_width

    def wants_another_round(
        self, policy: Policy, so_far: Comparison, rounds: Sequence[Measurement]
    ) -> bool:
        done, is_open = len(rounds), so_far.verdict == "inconclusive"
        if policy is Policy.GATE and done == 1 and (so_far.is_regression or is_open):
            return True
        if policy is Policy.ONCE or not so_far.case.decides or not so_far.ratio:
            return False
        size = abs(math.log(so_far.ratio.value))
        if so_far.has_changed:
            is_crowded = any(measured.is_crowded for measured in rounds)
            needed = ROUNDS_WHEN_CROWDED if is_crowded else ROUNDS_TO_BELIEVE
            return policy is not Policy.BISECT and size < math.log(BEYOND_DOUBT) and done < needed
        # Any other value's interval is its range, which more rounds cannot narrow.
        if so_far.case.metric != "time":
            return False
        most = self._most_rounds(policy)
        narrowest = so_far.ratio.half_width * math.sqrt(done / most)
        fails_a_check = policy is Policy.GATE and so_far.is_vague
        has_hope = done == 1 or fails_a_check or narrowest < max(self.threshold, size)
        return is_open and not so_far.reason and done < most and has_hope

    def rounds_left(self, so_far: Comparison, done: int) -> int:
        """About how many more a gate takes to decide."""
        if not (so_far.ratio and so_far.case.metric == "time"):
            return 1
        error = so_far.ratio.half_width / normal_margin(1 - FALSE_ALARM_RATE) * math.sqrt(done)
        return max(1, min(self._rounds_for(error), self._most_rounds(Policy.GATE)) - done)

    def _rounds_for(self, error: float) -> int:
        return math.ceil((ERRORS_IN_A_THRESHOLD * error / self.threshold) ** 2)

    def _most_rounds(self, policy: Policy) -> int:
        usual = ROUNDS_AT_A_GATE if policy is Policy.GATE else ROUNDS_IN_A_SEARCH
        return max(usual, 2 * self._rounds_for(ROUND_ERROR) - 1)

    def is_step(self, before: Reading, after: Reading, metric: Metric) -> bool:
        """The verdict on two stored readings, which nothing has paired directly."""
        if not (ratio := ratio_between(before, after)):
            return _are_apart(before, after)
        if metric == "time":
            ratio = ratio.widened(self.widening)
        if _is_unpaired(before, after, metric):
            ratio = ratio.over(Interval(1, 1 / UNPAIRED_SWING, UNPAIRED_SWING))
        return self._on(metric).verdict(ratio) in ("slower", "faster")

    def is_worth_pairing(self, before: Reading, after: Reading, metric: Metric) -> bool:
        """For neighbours in a run. A wrong guess costs only a measurement, so 95% will do."""
        if not (ratio := ratio_between(before, after)):
            return _are_apart(before, after)
        return self._on(metric).verdict(ratio) in ("slower", "faster")

    def is_suspicious(self, before: Reading, after: Reading, metric: Metric) -> bool:
        """For a search, which never returns to what it passes, and so errs towards suspicion."""
        if not (ratio := ratio_between(before, after)):
            return before.value != after.value
        if metric != "time":
            # Pairing reads a peak the same way, so it could not tell these two apart either.
            moved = abs(ratio.value - 1) * (before.value or 0)
            is_close = metric == "memory" and moved <= MEMORY_SLACK
            return not is_close and self._on(metric).verdict(ratio) != "same"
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
            limit = min(1 + self._on(regression.metric).threshold, math.sqrt(was.value))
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
    """Where a value is zero or less, any difference is beyond the threshold."""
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
