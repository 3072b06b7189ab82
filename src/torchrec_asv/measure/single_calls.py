"""The jobs that `measure` runs on a lane."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

from msgspec.structs import replace

from torchrec_asv.compare.counting import is_fresh
from torchrec_asv.compare.estimate import estimate_ratio
from torchrec_asv.compare.jobs import read_side
from torchrec_asv.compare.sampling import Sample, Sampling, sample_adaptively, take_turns
from torchrec_asv.compare.timed_pairs import time_case
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.numbers import format_value
from torchrec_asv.core.records import Case
from torchrec_asv.measure.rows import Method, Outcome, Row, Timing
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.limits import read_limits
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError, Worker

# Without --num-iters, a case is timed for this long, within these counts.
TIMING_SECONDS = 0.5
LEAST_ITERATIONS, MOST_ITERATIONS = 10, 10_000
WARM_UP_SECONDS = 0.02
TURN_SECONDS = 0.005
SIZING_TIMEOUT = 20


def refuse_oversized(lane: Lane, cases: Sequence[Case], targets: Sequence[Target]) -> None:
    available = read_limits().available_memory()
    limit = lane.memory_limit
    with lane.bare_worker(targets[0]) as worker:
        worker.timeout = SIZING_TIMEOUT
        for case in cases:
            title = Row(case, []).title
            try:
                naming = lane.naming(targets[0], case)
            except CaseError:
                continue  # Its row will say so.
            try:
                needed = worker.call(remote.sizing.bytes_needed, **naming)
            except CaseError as error:
                raise UserError(
                    f"{title}: working out its size failed ({error.reason}). Try smaller sizes."
                ) from None
            if needed * len(targets) > available:
                raise UserError(
                    f"{title} needs about {format_value(needed * len(targets), 'bytes')}, and "
                    f"{format_value(available, 'bytes')} of memory is available. Use smaller sizes."
                )
            # The limit holds for each process by itself, and not on CUDA.
            is_limited = targets[0].stack.device == "cpu" and not case.benchmark.all_cores
            if is_limited and needed > limit.bytes:
                setting = "the setting memory_limit_gb (TORCHREC_ASV_MEMORY_LIMIT_GB)"
                raise UserError(
                    f"{title} needs about {format_value(needed, 'bytes')}, and the limit is "
                    f"{format_value(limit.bytes, 'bytes')}. Use smaller sizes, or raise "
                    f"{setting if limit.is_setting else limit.source}."
                )


def measure_row(
    lane: Lane, case: Case, targets: Sequence[Target], method: Method, sampling: Sampling
) -> Row:
    """A side that cannot run the case gets its reason, and the other is measured alone."""
    if case.metric == "track":
        return Row(case, [_tracked(lane, case, target) for target in targets])
    row = Row(case, [Outcome() for _ in targets])
    fresh = False
    for target, outcome in zip(targets, row.outcomes, strict=True):
        with _blaming(outcome):
            fresh |= is_fresh(lane, case, target)
    sides = [side for side in zip(targets, row.outcomes, strict=True) if side[1].status == "ok"]
    _time_sides(lane, case, sides, fresh, method)
    for target, outcome in sides:
        if outcome.status == "ok":
            with _blaming(outcome):
                _add_details(lane, case, target, outcome, fresh, method)
    if [outcome.status for outcome in row.outcomes] == ["ok", "ok"]:
        with _blaming(*row.outcomes):
            row.ratio = estimate_ratio(_ratios(lane, case, targets, fresh, method, sampling))
    return row


@contextmanager
def _blaming(*outcomes: Outcome) -> Iterator[None]:
    try:
        yield
    except CaseError as error:
        for outcome in outcomes:
            if outcome.status == "ok":
                outcome.status, outcome.reason = error.status, error.reason
                outcome.output = error.output


def _tracked(lane: Lane, case: Case, target: Target) -> Outcome:
    side = read_side(lane, case, target)
    value = median(side.values) if side.values else None
    return Outcome(status=side.status, reason=side.reason, value=value)


@contextmanager
def _warm_worker(
    lane: Lane, case: Case, target: Target, fresh: bool, method: Method
) -> Iterator[Worker]:
    with lane.worker(target, case) as worker:
        left = worker.call(
            remote.iterations.start, fresh=fresh, flush=method.flush, warmup=method.warmup
        )
        if method.warmup is None:
            worker.call(remote.iterations.take, most=1, seconds=0)  # Copies the fork's pages.
            worker.call(remote.iterations.take, most=MOST_ITERATIONS, seconds=WARM_UP_SECONDS)
        while left:
            left -= len(worker.call(remote.iterations.take, most=left, seconds=TIMING_SECONDS))
        yield worker
        if not worker.is_alive:
            raise CaseError("failed", "its process ended")


def _time_sides(
    lane: Lane, case: Case, sides: Sequence[tuple[Target, Outcome]], fresh: bool, method: Method
) -> None:
    """Two sides take turns, so that their columns show the same moments of the host."""
    with ExitStack() as workers:
        running: list[tuple[Worker, Outcome]] = []
        for target, outcome in sides:
            workers.enter_context(_blaming(outcome))  # For a failure in `teardown`.
            with _blaming(outcome):
                worker = workers.enter_context(_warm_worker(lane, case, target, fresh, method))
                running.append((worker, outcome))
        turn = TURN_SECONDS if len(running) > 1 else TIMING_SECONDS
        deadline = time.monotonic() + TIMING_SECONDS * len(running)
        while running:
            worker, outcome = running.pop(0)
            by_clock = MOST_ITERATIONS if time.monotonic() < deadline else LEAST_ITERATIONS
            left = (method.iterations or by_clock) - len(outcome.seconds)
            with _blaming(outcome):
                if left > 0:
                    readings = worker.call(remote.iterations.take, most=left, seconds=turn)
                    outcome.seconds += [cost for cost, _ in readings]
                    running.append((worker, outcome))
                else:
                    outcome.timing = Timing.of(outcome.seconds)
                    outcome.work = worker.call(remote.iterations.work)


def _add_details(
    lane: Lane, case: Case, target: Target, outcome: Outcome, fresh: bool, method: Method
) -> None:
    if method.trace:
        with lane.worker(target, case) as worker:
            outcome.events = worker.call(remote.chrome_trace.trace_events, fresh=fresh)
    # Ranks and fresh interpreters allocate in other processes than the one that is watched.
    is_raw = case.benchmark.name.rpartition(".")[2].startswith("timeraw_")
    if case.benchmark.script or not (case.benchmark.all_cores or is_raw):
        side = read_side(lane, Case(replace(case.benchmark, metric="memory"), case.params), target)
        if side.status != "ok":
            raise CaseError(side.status, side.reason, output=side.output)
        outcome.memory = median(side.values)


def _ratios(
    lane: Lane,
    case: Case,
    targets: Sequence[Target],
    fresh: bool,
    method: Method,
    sampling: Sampling,
) -> list[float]:
    if method.flush:
        take_sample = partial(_cold_sample, lane, case, targets, fresh, method, sampling)
        return [sample.ratio for sample in sample_adaptively(take_sample, sampling)]
    measured = time_case(lane, case, targets[0], targets[1], sampling)
    for side in (measured.head, measured.base):
        if side and side.status != "ok":
            raise CaseError(side.status, side.reason, output=side.output)
    return measured.ratios


def _cold_sample(
    lane: Lane,
    case: Case,
    targets: Sequence[Target],
    fresh: bool,
    method: Method,
    sampling: Sampling,
    index: int,
) -> Sample:
    def one_call(worker: Worker) -> list[float]:
        return list(worker.call(remote.iterations.take, most=1, seconds=0)[0])

    # Each side starts first in every other pair, since the second one reads faster.
    step = -1 if index % 2 else 1
    with ExitStack() as stack:
        workers = [
            stack.enter_context(_warm_worker(lane, case, target, fresh, method))
            for target in targets[::step]
        ]
        sides = [partial(one_call, worker) for worker in workers[::step]]
        return take_turns(sides, sampling)
