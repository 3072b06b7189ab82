"""Measuring one case on a lane, on one target or on a pair of them."""

from collections.abc import Collection, Sequence

from torchrec_asv.compare.counting import all_counts, count_sites, is_fresh, read_count
from torchrec_asv.compare.leak_search import find_leak, leak_beside
from torchrec_asv.compare.readings import MEMORY_FLOOR
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.compare.timed_pairs import time_case
from torchrec_asv.core.records import Case, Measurement, Side
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.stack_server import callgrind_dumps
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.worker.instruments.growth import Growth
from torchrec_asv.worker.runtime.failures import RAN_DRY

MEMORY_PROCESSES = 3
# A user's `track_` value is exact if the first of these agree. The range of all is its interval.
AGREEING_PROCESSES, VARYING_PROCESSES = 2, 7


def measure_cases(
    lane: Lane,
    cases: Sequence[Case],
    head: Target,
    base: Target | None,
    sampling: Sampling,
    reimport: bool = False,
) -> list[Measurement]:
    """Measures each case on the head, and pairs only its time with the base.

    `reimport` gives the head a new layout in memory.
    """
    if reimport:
        lane.reimport(head)
    measurements = []
    for case in cases:
        started = lane.clock()
        if case.metric == "time":
            measurements.append(time_case(lane, case, head, base, sampling))
        else:
            measurements.append(Measurement(head=read_side(lane, case, head)))
        measurements[-1].seconds = lane.clock() - started
    return measurements


def can_measure(lane: Lane, case: Case, target: Target) -> bool:
    """Measures the case briefly, to see whether it runs there."""
    (measured,) = measure_cases(lane, [case], target, None, Sampling(min_pairs=2, max_pairs=2))
    return measured.head.status == "ok"


def measure_both(
    lane: Lane, case: Case, head: Target, base: Target, sampling: Sampling, full: Collection[str]
) -> Measurement:
    """Adds to the round that the lane is in, or starts another if that one is `full`."""
    started = lane.clock()
    name = _open_round(lane, head, base, full)
    before, after = Side(), Side()
    if case.metric != "track":
        before, after = (check_side(lane, case, target) for target in (base, head))
    seconds_to_start = lane.clock() - started
    # The head's value alone would be of no use.
    if before.status != "ok" and not before.transient:
        measured = Measurement(head=after, base=before)
    elif case.metric == "time":
        measured = time_case(lane, case, head, base, sampling)
        measured.base = measured.base or before
    else:
        after, before = _read_sides(lane, case, [head, base])
        measured = Measurement(head=after, base=before)
    measured.round, measured.seconds = name, lane.clock() - started
    measured.seconds_to_start = seconds_to_start
    return measured


def inspect_both(
    lane: Lane, case: Case, head: Target, base: Target, sampling: Sampling, full: Collection[str]
) -> Measurement:
    """Takes a timed case's counts and its leak."""
    found = Measurement(head=Side(), base=Side())
    name = _open_round(lane, head, base, full)
    for side, target in ((found.head, head), (found.base or Side(), base)):
        _add_counts(side, lane, case, target)
    if case.benchmark.can_leak:
        leaks = _read_leaks(lane, case, [head, base], sampling.sees_rare_calls(case))
        found = _with_leaks(found, *leaks)
    found.round = name
    return found


def _open_round(lane: Lane, head: Target, base: Target, full: Collection[str]) -> str:
    if lane.luck(base, head) in full:
        # The luck of importing one stack is the same for both sides, and cancels.
        if base.stack.interpreter == head.stack.interpreter:
            lane.reimport(base, head)
        else:
            lane.restart()
    return lane.luck(base, head)


def _add_counts(side: Side, lane: Lane, case: Case, target: Target) -> None:
    """Fills in the side's counts. A case that breaks under the hooks keeps its time."""
    try:
        side.counts, side.sites = all_counts(lane, case, target), count_sites(lane, case, target)
    except CaseError as error:
        side.reason = f"it could not be counted: {error.reason}"


def _with_leaks(timed: Measurement, head: Side, base: Side) -> Measurement:
    """Adds both leaks. No hook is on for them, so a break on the head alone is the head's own."""
    if base.status == "ok" != head.status and head.reason != RAN_DRY:
        return Measurement(head=head, base=timed.base)
    for side, leak in ((timed.head, head), (timed.base or Side(), base)):
        if leak.status == "ok":
            (side.leak,) = leak.values
        else:
            side.reason = side.reason or f"it could not be watched for leaks: {leak.reason}"
    return timed


def _read_leaks(
    lane: Lane, case: Case, targets: Sequence[Target], sees_rare_calls: bool
) -> list[Side]:
    sides, found = [Side() for _ in targets], dict[int, Growth]()
    for index, target in enumerate(targets):
        try:
            # A base's rare leak only matters beside one of the head.
            is_needed = index == 0 or any(growth.bytes_per_call for growth in found.values())
            found[index] = find_leak(lane, case, target, sees_rare_calls and is_needed)
        except CaseError as error:
            sides[index] = error.as_side()
    for index, own in found.items():
        try:
            sides[index].values = [
                leak_beside(lane, case, targets[index], own, max(found.values()))
            ]
        except CaseError as error:
            sides[index] = error.as_side()
    return sides


def check_side(lane: Lane, case: Case, target: Target) -> Side:
    """Finds out whether the case runs on the target, without timing it."""
    if case.metric == "track":  # Priming does not run it.
        return _read_once(lane, case, target)
    try:
        lane.primed(target, case)
    except CaseError as error:
        return error.as_side()
    return Side()


def read_side(lane: Lane, case: Case, target: Target) -> Side:
    """Reads a case of any metric but time on one target."""
    return _read_sides(lane, case, [target])[0]


def _read_sides(lane: Lane, case: Case, targets: Sequence[Target]) -> list[Side]:
    if case.metric == "leaked_bytes":
        return _read_leaks(lane, case, targets, sees_rare_calls=not case.benchmark.runs_once)
    sides = [_read_once(lane, case, target) for target in targets]
    if case.metric == "track" and case.benchmark.is_own:
        _repeat_what_varies(sides, lane, case, targets)
    return sides


def _repeat_what_varies(
    sides: list[Side], lane: Lane, case: Case, targets: Sequence[Target]
) -> None:
    """Reads a value again while it varies. The sides take turns, since it may be a time."""
    firsts, is_exact = [list(side.values) for side in sides], True
    for done in range(1, VARYING_PROCESSES):
        if (is_exact and done >= AGREEING_PROCESSES) or any(s.status != "ok" for s in sides):
            return
        for index, target in enumerate(targets):
            again = _read_once(lane, case, target)
            is_exact &= again.values == firsts[index]
            if again.status != "ok":
                sides[index] = again
            elif not is_exact:
                sides[index].values += again.values


def _read_once(lane: Lane, case: Case, target: Target) -> Side:
    def added_peak() -> float:
        with lane.worker(target, case) as worker:
            return max(worker.call(remote.memory.added_peak)[0], MEMORY_FLOOR)

    try:
        if case.metric == "memory":
            return Side(values=[added_peak() for _ in range(MEMORY_PROCESSES)])
        if case.metric == "track":
            with lane.worker(target, case) as worker:
                return Side(values=worker.call(remote.subject.track))
        if case.metric == "instructions":
            fresh, slow = is_fresh(lane, case, target), lane.under_callgrind
            dumps = str(callgrind_dumps(slow.folder))
            with slow.worker(target, case) as worker:
                return Side(values=worker.call(remote.instructions.count, fresh, dumps))
        return Side(values=[read_count(lane, case, target, case.metric)])
    except CaseError as error:
        return error.as_side()
