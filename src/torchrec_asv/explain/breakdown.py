"""Why a mean moves apart from the typical call: rare slow calls, the collector or page faults."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchrec_asv.core.explanation_records import Breakdown, Habits, Why

# The host alone stretches a call to about twice its time.
SLOW_FACTOR = 3
LEAST_PART_OF_CHANGE = 0.25
MOST_STRAY_FAULTS = 8


class Calls(NamedTuple):
    """The calls of a long run. Each field has an item for every call."""

    cost: Sequence[float]
    wall: Sequence[float]
    collector: Sequence[float]
    kernel: Sequence[float]
    faults: Sequence[float]
    spared_visits: Sequence[float] = ()

    def with_garbage(self, seconds_per_visit: float) -> "Calls":
        """Spreads over the calls what the collector would take in a job that freezes nothing."""
        added = max(0, float(np.mean(self.spared_visits))) * seconds_per_visit
        cost, collector = (np.add(field, added).tolist() for field in (self.cost, self.collector))
        return self._replace(cost=cost, collector=collector)


def habits_of(calls: Calls) -> Habits:
    total, count = sum(calls.cost), len(calls.cost)
    own = np.subtract(calls.cost, calls.collector)
    usual = max(float(np.median(own)), 1e-9)
    rare = _recurring(own, usual)
    shares: dict[Why, float] = {
        "rare_calls": float(np.sum(own[rare] - usual)) / total,
        "collector": sum(calls.collector) / total,
        "page_faults": min(1, sum(calls.kernel) / total) if any(calls.faults) else 0,
    }
    gaps = np.diff(rare) if len(rare) > 1 else [count * len(rare)]
    return Habits(
        shares=shares,
        rare_every=round(float(np.median(gaps))),
        rare_factor=float(np.median(own[rare])) / usual if len(rare) else 0,
        faults=sum(calls.faults) / count,
    )


def _recurring(seconds: np.ndarray, usual: float) -> np.ndarray:
    """Finds the slow calls of the size that takes the most time. Others are the host's doing."""
    slow = np.sort(seconds[seconds > SLOW_FACTOR * usual])
    size = slow[np.searchsorted(np.cumsum(slow), slow.sum() / 2)] if len(slow) else np.inf
    least = max(size / SLOW_FACTOR, SLOW_FACTOR * usual)
    return np.flatnonzero((least < seconds) & (seconds < size * SLOW_FACTOR))


def break_down(
    ratio: float, typical: float, habits: tuple[Habits, Habits], threshold: float
) -> Breakdown:
    """Finds why the mean moved apart from the typical call.

    A reason must amount to the threshold, and to a fair part of the whole change.
    """
    base, head = habits
    least = max(threshold, LEAST_PART_OF_CHANGE * abs(ratio - 1))

    def is_reason(why: Why) -> bool:
        gain = head.shares[why] * ratio - base.shares[why]
        # The kernel has other work too, and what merely grows with the call explains nothing.
        stray = min(max(1, min(base.faults, head.faults)), MOST_STRAY_FAULTS)
        if why == "page_faults" and (head.faults - base.faults) * np.sign(gain) < stray:
            return False
        return abs(gain) > least and abs(head.shares[why] - base.shares[why]) > threshold / 2

    reasons = list(filter(is_reason, head.shares))
    if "rare_calls" in reasons:  # A slice of many short calls would have hidden them.
        typical = ratio * (1 - head.shares["rare_calls"]) / (1 - base.shares["rare_calls"])
    return Breakdown(typical=typical, why=reasons, habits=habits if reasons else None)
