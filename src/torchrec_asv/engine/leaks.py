"""What each call of a case leaves behind, on one target or on both."""

from typing import Any

from torchrec_asv.core.records import Case
from torchrec_asv.core.timings import spending
from torchrec_asv.engine.counts import is_fresh
from torchrec_asv.engine.lane import Lane
from torchrec_asv.engine.options import Target
from torchrec_asv.worker.growth import Growth


def find_leak(lane: Lane, case: Case, target: Target, sees_rare_calls: bool) -> Growth:
    return _follow(lane, case, target, "leaks.find", sees_rare_calls=sees_rare_calls)


def leak_beside(lane: Lane, case: Case, target: Target, own: Growth, other: Growth) -> float:
    """Gives a side's bytes per call. If only the other leaks, it is followed over the same calls.

    Its own search may have ended in a lull, or just under the least rate that counts.
    """
    if own.bytes_per_call or not other.bytes_per_call:
        return own.bytes_per_call
    rate = _follow(lane, case, target, "leaks.repeat", windows=other.windows).bytes_per_call
    return rate if rate > other.bytes_per_call / 2 else 0


@spending("counting")
def _follow(lane: Lane, case: Case, target: Target, operation: str, **arguments: Any) -> Growth:
    fresh = is_fresh(lane, case, target)
    with lane.worker(target, case) as worker:
        return Growth(*worker.call(operation, fresh=fresh, **arguments))
