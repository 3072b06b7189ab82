"""What each call of a case leaves behind, on one target or on both."""

from torchrec_asv.compare.counting import is_fresh
from torchrec_asv.core.records import Case
from torchrec_asv.core.timings import spending
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.worker.instruments.growth import Growth


@spending("counting")
def find_leak(lane: Lane, case: Case, target: Target, sees_rare_calls: bool) -> Growth:
    fresh = is_fresh(lane, case, target)
    with lane.worker(target, case) as worker:
        return Growth(*worker.call(remote.leaks.find, fresh=fresh, sees_rare_calls=sees_rare_calls))


def leak_beside(lane: Lane, case: Case, target: Target, own: Growth, other: Growth) -> float:
    """Gives a side's bytes per call. If only the other leaks, it is followed over the same calls.

    Its own search may have ended in a lull, or just under the least rate that counts.
    """
    if own.bytes_per_call or not other.bytes_per_call:
        return own.bytes_per_call
    fresh = is_fresh(lane, case, target)
    with spending("counting"), lane.worker(target, case) as worker:
        rate, _ = worker.call(remote.leaks.repeat, fresh=fresh, windows=other.windows)
    return rate if rate > other.bytes_per_call / 2 else 0
