"""The rules that turn a direct pairing into a verdict. docs/method.md gives the reasons."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from torchrec_asv.analysis.accepted import Accepted
from torchrec_asv.analysis.estimate import Interval, estimate, estimate_ratio
from torchrec_asv.analysis.readings import value_of
from torchrec_asv.core.records import Case, Explanation, Measurement, Side, Status

Verdict = Literal["slower", "faster", "same", "inconclusive", "skipped", "failed"]

FALSE_ALARM_RATE = 0.05


@dataclass
class Comparison:
    """One case on two targets. `statuses` and `values` are (base, head)."""

    case: Case
    verdict: Verdict
    statuses: tuple[Status, Status] = ("ok", "ok")
    values: tuple[float, float] | None = None
    ratio: Interval | None = None
    reason: str = ""
    explanation: Explanation | None = None
    accepted: Accepted | None = None

    @property
    def has_changed(self) -> bool:
        return self.verdict in ("slower", "faster")

    @property
    def is_newly_broken(self) -> bool:
        return self.statuses[0] == "ok" and self.statuses[1] in ("failed", "skipped")

    @property
    def is_regression(self) -> bool:
        is_slower = self.verdict == "slower" and self.case.decides and not self.accepted
        return is_slower or self.is_newly_broken


def verdict_of(ratio: Interval, threshold: float) -> Verdict:
    """A change must be estimated beyond the threshold, and be surely beyond half of it."""
    limit, half = 1 + threshold, 1 + threshold / 2
    if ratio.value > limit and ratio.low > half:
        return "slower"
    if ratio.value < 1 / limit and ratio.high < 1 / half:
        return "faster"
    return "same" if 1 / limit <= ratio.low and ratio.high <= limit else "inconclusive"


def confidence_for(cases: int) -> float:
    """Bonferroni: the intervals of all cases together hold with 95%."""
    return 1 - FALSE_ALARM_RATE / cases


def judge(case: Case, rounds: Sequence[Measurement], threshold: float, cases: int) -> Comparison:
    """`rounds` come from separate interpreters. A change that one of them lacks is not believed."""
    complete = [m for m in rounds if m.base and m.base.status == m.head.status == "ok"]
    if not complete:
        return _without_ratio(case, rounds[-1].base or Side(), rounds[-1].head)
    base = Side(values=[value for m in complete if m.base for value in m.base.values])
    head = Side(values=[value for m in complete for value in m.head.values])
    if case.metric == "time":
        ratios = [ratio for measured in complete for ratio in measured.ratios]
        ratio = estimate_ratio(ratios, confidence_for(cases), len(complete))
        values = median(base.values), median(base.values) * ratio.value
        each = [estimate(m.ratios).value for m in complete]
    else:
        old, new = value_of(case.metric, base), value_of(case.metric, head)
        values = old.value, new.value
        if old == new and old.low <= 0:
            return Comparison(case, "same", values=values, ratio=Interval(1, 1, 1))
        if min(old.low, new.low) <= 0:
            reason = "a value is zero or less, so there is no ratio"
            return Comparison(case, "inconclusive", values=values, reason=reason)
        # Two peaks on the floor are equal, whatever the slack around them.
        is_equal = len({*base.values, *head.values}) == 1
        ratio = Interval(1, 1, 1) if is_equal else new.over(old)
        each = [ratio.value]
    verdict = verdict_of(ratio, threshold)
    half = 1 + threshold / 2
    if (verdict == "slower" and min(each) <= half) or (
        verdict == "faster" and max(each) >= 1 / half
    ):
        verdict = "inconclusive"
    return Comparison(case, verdict, values=values, ratio=ratio)


def judge_suspect(
    case: Case, rounds: Sequence[Measurement], decider: Measurement, threshold: float, cases: int
) -> Comparison:
    """The `rounds` were picked for looking slower, so the decider must show it by itself."""
    comparison = judge(case, [*rounds, decider], threshold, cases)
    is_refuted = decider.ratios and estimate(decider.ratios).value <= 1 + threshold
    if comparison.verdict == "slower" and is_refuted:
        comparison.verdict = "inconclusive"
    return comparison


def exit_status(comparisons: Sequence[Comparison]) -> int:
    if any(comparison.is_regression for comparison in comparisons):
        return 1
    needs_stack = any(c.statuses[1] == "needs_stack" != c.statuses[0] for c in comparisons)
    is_decided = any(c.has_changed or c.verdict == "same" for c in comparisons)
    return 0 if is_decided and not needs_stack else 2


def _without_ratio(case: Case, base: Side, head: Side) -> Comparison:
    if head.status == "ok":
        reason = f"only on the base: {base.reason}"
    else:
        reason = f"{'only on the head' if base.status == 'ok' else 'on both sides'}: {head.reason}"
    verdict: Verdict = "skipped" if head.status in ("ok", "skipped") else "failed"
    return Comparison(case, verdict, (base.status, head.status), reason=reason)
