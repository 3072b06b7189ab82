"""The jobs that `measure` runs on a lane."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import median

from msgspec import structs

from torchrec_asv.compare.counting import is_fresh
from torchrec_asv.compare.estimate import estimate_ratio
from torchrec_asv.compare.jobs import read_side
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.compare.timed_pairs import time_case
from torchrec_asv.compare.timed_sides import SideError, TimedSide, started_sides
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.numbers import format_value
from torchrec_asv.core.records import Case
from torchrec_asv.explain.profiling import where_time_goes
from torchrec_asv.measure.row_files import spans_of
from torchrec_asv.measure.rows import Figures, Method, Row, Timing
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.limits import read_limits
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError

# Without --num-iters, a case is timed for this long, within these counts.
TIMING_SECONDS = 0.5
LEAST_ITERATIONS, MOST_ITERATIONS = 10, 10_000
TURN_SECONDS = 0.005
SIZING_TIMEOUT = 20


def refuse_oversized(lane: Lane, cases: Sequence[Case], targets: Sequence[Target]) -> None:
    """Raises if a case would need more memory than the machine or the limit allows."""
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
    """Measures a case on each target. One that cannot run it gets a reason, and the rest go on."""
    if case.metric == "track":
        return Row(case, [_tracked(lane, case, target) for target in targets])
    row = Row(case, [Figures() for _ in targets])
    fresh = False
    for target, figures in zip(targets, row.by_side, strict=True):
        with _noting_failure(figures):
            fresh |= is_fresh(lane, case, target)
    sides = list(zip(targets, row.by_side, strict=True))
    _time_single_calls(lane, case, sides, fresh, method)
    for target, figures in sides:
        if figures.status == "ok":
            with _noting_failure(figures):
                _add_details(lane, case, target, figures, fresh, method)
    if [figures.status for figures in row.by_side] == ["ok", "ok"]:
        with _noting_failure(*row.by_side):
            row.ratio = _ratio(lane, case, targets, replace(sampling, flush=method.flush))
    return row


@contextmanager
def _noting_failure(*by_side: Figures) -> Iterator[None]:
    try:
        yield
    except CaseError as error:
        for figures in by_side:
            _fail(figures, error)


def _fail(figures: Figures, error: CaseError) -> None:
    figures.status, figures.reason, figures.output = error.status, error.reason, error.output


def _tracked(lane: Lane, case: Case, target: Target) -> Figures:
    side = read_side(lane, case, target)
    value = median(side.values) if side.values else None
    return Figures(status=side.status, reason=side.reason, value=value)


def _time_single_calls(
    lane: Lane, case: Case, sides: Sequence[tuple[Target, Figures]], fresh: bool, method: Method
) -> None:
    """Fills in each side's times. Where one side fails, the other is timed again alone."""
    by_side = [figures for _, figures in sides if figures.status == "ok"]
    targets = [target for target, figures in sides if figures.status == "ok"]
    if not targets:
        return
    try:
        with started_sides(lane, case, targets, fresh, method.flush, method.warmup) as started:
            costs = _observe(lane, started, method.iterations)
            works = [side.call(remote.kernel_figures.of_one_call) for side in started]
    except SideError as failure:
        # Two sides that hold the same tree are equal, so only identity tells them apart.
        _fail(next(figures for side, figures in sides if side is failure.target), failure.error)
        _time_single_calls(lane, case, sides, fresh, method)
        return
    for figures, seconds, work in zip(by_side, costs, works, strict=True):
        figures.seconds, figures.timing, figures.work = seconds, Timing.of(seconds), work


def _observe(lane: Lane, sides: Sequence[TimedSide], iterations: int | None) -> list[list[float]]:
    """Returns each side's cost of every call. Two sides alternate, to meet the same host."""
    costs: list[list[float]] = [[] for _ in sides]
    turn = TURN_SECONDS if len(sides) > 1 else TIMING_SECONDS
    deadline = lane.clock() + TIMING_SECONDS * len(sides)
    wanted = iterations or MOST_ITERATIONS
    while any(len(own) < wanted for own in costs):
        for side, own in zip(sides, costs, strict=True):
            if len(own) < wanted:
                laps = side.call(remote.timing.observe, seconds=turn, most_calls=wanted - len(own))
                own += laps[0]
        if lane.clock() > deadline:
            wanted = iterations or LEAST_ITERATIONS
    return costs


def _add_details(
    lane: Lane, case: Case, target: Target, figures: Figures, fresh: bool, method: Method
) -> None:
    """Adds the trace, if one was asked for, and the peak of memory."""
    if method.trace and target.stack.device == "cpu":
        found = where_time_goes(lane, case, target, median(figures.seconds))
        figures.events = list(spans_of(found.tree))
    elif method.trace:
        with lane.worker(target, case) as worker:
            figures.events = worker.call(remote.chrome_trace.trace_events, fresh=fresh)
    # Ranks and fresh interpreters allocate in other processes than the one that is watched.
    if case.benchmark.script or not (case.benchmark.all_cores or case.benchmark.is_raw):
        peak = Case(structs.replace(case.benchmark, metric="memory"), case.params)
        side = read_side(lane, peak, target)
        if side.status != "ok":
            raise CaseError(side.status, side.reason, output=side.output)
        figures.memory = median(side.values)


def _ratio(lane: Lane, case: Case, targets: Sequence[Target], sampling: Sampling) -> Interval:
    measured = time_case(lane, case, targets[0], targets[1], sampling)
    for side in (measured.head, measured.base):
        if side and side.status != "ok":
            raise CaseError(side.status, side.reason, output=side.output)
    return estimate_ratio(measured.ratios)
