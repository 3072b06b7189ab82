"""The exact counts of a case on a target."""

import msgspec

from torchrec_asv.core.records import HOOKED_COUNT_UNITS, Case, Metric
from torchrec_asv.core.timings import spending
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane, workload_on
from torchrec_asv.pool.targets import Target
from torchrec_asv.worker.instruments.reports import CountSite


def read_count(lane: Lane, case: Case, target: Target, metric: Metric) -> int:
    """Returns one count of the call that is timed."""
    if metric in HOOKED_COUNT_UNITS:
        return sum(site.amount for site in count_sites(lane, case, target) if site.name == metric)
    return _profiled(lane, case, target)[0 if is_fresh(lane, case, target) else -1][metric]


def all_counts(lane: Lane, case: Case, target: Target) -> dict[Metric, int]:
    """Returns every count but the slow `instructions`, also those that have no series."""
    benchmark = case.benchmark
    profiled = list(_profiled(lane, case, target)[0]) if benchmark.counts else []
    metrics = [*profiled, *HOOKED_COUNT_UNITS] if benchmark.counted else []
    return {metric: read_count(lane, case, target, metric) for metric in metrics}


@spending("counting")
def count_sites(lane: Lane, case: Case, target: Target) -> list[CountSite]:
    primed = lane.primed(target, case)
    if primed.sites is None and case.benchmark.counted:
        fresh = is_fresh(lane, case, target)
        with lane.worker(target, case) as worker:
            found = worker.call(remote.hooked_counts.count, fresh=fresh)
        primed.sites = remote.received(found, list[CountSite])
    return primed.sites or []


def is_fresh(lane: Lane, case: Case, target: Target) -> bool:
    """Says whether every call needs its own `setup`, because a later one would do other work."""
    if case.benchmark.is_own and workload_on(target, case) in lane.used_up:
        return True
    needs_own_setup = lane.primed(target, case).needs_own_setup
    # A script's function has no `setup` to repeat.
    if needs_own_setup or case.benchmark.script or not case.benchmark.counts:
        return needs_own_setup
    first, *later = _profiled(lane, case, target)
    if not later:
        return True
    (second,) = later
    # TorchScript hides Python calls, and its optimiser moves operator counts a little.
    return (
        first["python_calls"] != second["python_calls"]
        or first["operator_calls"] > 2 * second["operator_calls"]
    )


@spending("counting")
def _profiled(lane: Lane, case: Case, target: Target) -> list[dict[Metric, int]]:
    if (key := workload_on(target, case)) not in lane.profiled:
        with lane.worker(target, case) as worker:
            found = worker.call(remote.counts.first_and_second_call)
        lane.profiled[key] = msgspec.convert(found, list[dict[Metric, int]])
    return lane.profiled[key]
