"""What a long run shows beside the mean, as text: the reasons, growth and leaks."""

from collections.abc import Iterator

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.explanation_records import Breakdown, Habits, Why
from torchrec_asv.core.numbers import format_from_to, format_ratio

LONG_JOB_CALLS = 100_000


def breakdown_notes(breakdown: Breakdown | None) -> Iterator[str]:
    if breakdown and breakdown.growth:
        after = f"{format_ratio(1 + breakdown.growth * LONG_JOB_CALLS)} after {LONG_JOB_CALLS:,}"
        yield f"the cost grows from call to call: at this rate, {after} calls"
    if breakdown and breakdown.habits:
        reasons = "; ".join(_describe(why, *breakdown.habits) for why in breakdown.why)
        yield f"{reasons}. The typical call: {format_ratio(breakdown.typical)}"


def leak_notes(item: Comparison) -> Iterator[str]:
    if item.leak:
        kind = "a new leak" if item.has_new_leak else "a leak that the base has too"
        kind = kind if item.leak[1] else "a leak is mended"
        yield f"{kind}: {format_from_to(item.leak, 'bytes')} per call"


def _describe(why: Why, base: Habits, head: Habits) -> str:
    shares = f"{base.shares[why]:.0%} -> {head.shares[why]:.0%} of the time"
    if why == "collector":
        return f"the collector: {shares}"
    if why == "page_faults":
        return (
            f"page faults: {format_from_to((round(base.faults), round(head.faults)), '')} per call"
        )
    side = max(base, head, key=lambda habits: habits.shares[why])
    rare = f"1 call in {side.rare_every:,} takes {side.rare_factor:,.0f}x"
    return rare if side is head else f"only on the base, {rare}"
