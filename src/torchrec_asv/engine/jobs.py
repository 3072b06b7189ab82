"""Measuring one case on a lane, on one target or on a pair of them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from torchrec_asv.analysis.readings import MEMORY_FLOOR
from torchrec_asv.core.records import Case, Measurement, Side
from torchrec_asv.engine.lane import Lane
from torchrec_asv.engine.options import Sampling, Target
from torchrec_asv.engine.sampling import Sample, sample_adaptively, take_turns
from torchrec_asv.engine.stack_server import callgrind_dumps
from torchrec_asv.engine.workers import CaseError

MEMORY_PROCESSES = 3


def measure_cases(
    lane: Lane,
    cases: Sequence[Case],
    head: Target,
    base: Target | None,
    sampling: Sampling,
    reimport: bool = False,
) -> list[Measurement]:
    """Only time is paired with a base. `reimport` gives the head a new layout in memory."""
    if reimport:
        lane.unload(head)
    return [
        time_case(lane, case, head, base, sampling)
        if case.metric == "time"
        else Measurement(head=read_side(lane, case, head))
        for case in cases
    ]


def measure_both(
    lane: Lane, case: Case, head: Target, base: Target, sampling: Sampling
) -> Measurement:
    if case.metric == "time":
        measured = time_case(lane, case, head, base, sampling)
        measured.base = measured.base or check_side(lane, case, base)
        return measured
    return Measurement(head=read_side(lane, case, head), base=read_side(lane, case, base))


def check_side(lane: Lane, case: Case, target: Target) -> Side:
    """Only whether the case runs there."""
    try:
        lane.primed(target, case)
    except CaseError as error:
        return error.as_side()
    return Side()


def read_side(lane: Lane, case: Case, target: Target) -> Side:
    """Any metric but time."""

    def in_fork(operation: str, lane: Lane = lane, **arguments: Any) -> list[float]:
        with lane.worker(target, case) as worker:
            return list(worker.call(operation, **arguments))

    try:
        if case.metric == "memory":
            peaks = (in_fork("memory.added_peak")[0] for _ in range(MEMORY_PROCESSES))
            return Side(values=[max(peak, MEMORY_FLOOR) for peak in peaks])
        if case.metric == "track":
            return Side(values=in_fork("subject.track"))
        if case.metric == "instructions":
            fresh, slow = is_fresh(lane, case, target), lane.under_callgrind
            dumps = str(callgrind_dumps(slow.folder))
            return Side(values=in_fork("instructions.count", slow, fresh=fresh, dumps=dumps))
        return Side(values=[steady_counts(lane, case, target)[case.metric]])
    except CaseError as error:
        return error.as_side()


def steady_counts(lane: Lane, case: Case, target: Target) -> dict[str, int]:
    """The counts of the call that is timed."""
    return _counts(lane, case, target)[0 if is_fresh(lane, case, target) else 1]


def is_fresh(lane: Lane, case: Case, target: Target) -> bool:
    """Whether every call needs its own `setup`, because a second one would do other work."""
    lane.primed(target, case)
    if case.benchmark.number == 1 or not case.benchmark.counts:
        return case.benchmark.number == 1
    first, second = _counts(lane, case, target)
    # TorchScript hides Python calls, and its optimiser moves operator counts a little.
    return (
        first["python_calls"] != second["python_calls"]
        or first["operator_calls"] > 2 * second["operator_calls"]
    )


def time_case(
    lane: Lane,
    case: Case,
    head: Target,
    base: Target | None,
    sampling: Sampling,
    may_retry: bool = True,
) -> Measurement:
    """Where the base cannot run the case, the head is measured alone."""
    targets = [head, base] if base else [head]
    try:
        fresh = True in [_on(side, partial(is_fresh, lane, case, side)) for side in targets]
        numbers: list[int] = []
        take_sample = partial(_sample, lane, case, targets, fresh, sampling, numbers)
        samples = sample_adaptively(take_sample, sampling, lane.clock)
    except _SideError as failure:
        if failure.target is head:
            return Measurement(head=failure.error.as_side())
        if may_retry and failure.error.transient:
            lane.unload(failure.target)
            return time_case(lane, case, head, base, sampling, may_retry=False)
        alone = time_case(lane, case, head, None, sampling)
        alone.base = failure.error.as_side()
        return alone
    sides = [
        Side(values=[s.costs[index] for s in samples], wall=[s.walls[index] for s in samples])
        for index in range(len(targets))
    ]
    return Measurement(
        head=sides[0],
        base=sides[1] if base else None,
        ratios=[sample.ratio for sample in samples] if base else [],
        fresh=fresh,
        number=min(numbers),
    )


class _SideError(Exception):
    def __init__(self, target: Target, error: CaseError) -> None:
        self.target = target
        self.error = error


def _on(target: Target, action: Callable[[], Any]) -> Any:
    try:
        return action()
    except CaseError as error:
        raise _SideError(target, error) from None


def _sample(
    lane: Lane,
    case: Case,
    targets: list[Target],
    fresh: bool,
    sampling: Sampling,
    numbers: list[int],
    index: int,
) -> Sample:
    with ExitStack() as on_error:
        slicers, closers = {}, []
        # The process that sets up second reads faster on memory-bound cases.
        for side, target in list(enumerate(targets))[:: -1 if index % 2 else 1]:
            closer = on_error.enter_context(ExitStack())
            worker = _on(target, partial(closer.enter_context, lane.worker(target, case)))
            start = partial(worker.call, "timing.start", fresh=fresh)
            number = _on(target, start)
            if side == 0:
                numbers.append(number)
            slicers[side] = partial(_on, target, partial(worker.call, "timing.take_slice"))
            closers.append(partial(_on, target, closer.close))
        sample = take_turns([slicers[side] for side in sorted(slicers)], sampling, lane.clock)
        for close in closers:
            close()
        return sample


def _counts(lane: Lane, case: Case, target: Target) -> list[dict[str, int]]:
    primed = lane.primed(target, case)
    if not primed.counts:
        with lane.worker(target, case) as worker:
            primed.counts = worker.call("counts.first_and_second_call")
    return primed.counts
