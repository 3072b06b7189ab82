"""Timing short slices of calls, under the conditions of a long job."""

import math
import time

from torchrec_asv.worker.cases.loop import Loop
from torchrec_asv.worker.cases.subject import ON_CUDA, Subject, current
from torchrec_asv.worker.instruments.stopwatch import Lap, Stopwatch
from torchrec_asv.worker.runtime import collector, linux
from torchrec_asv.worker.runtime.clocks import usage
from torchrec_asv.worker.runtime.loading import shuffle_heap
from torchrec_asv.worker.runtime.long_job import most_in_a_slice

SLICE_SECONDS = 0.002
MOST_WARM_UP_SLICES = 16
LONGEST_WARM_UP_SECONDS = 0.25
STRAY_FAULTS = 8
MOST_CALLS_OBSERVED = 50_000


class Sampler:
    """Every call after the warm-up is timed, so none can be slow unseen."""

    def __init__(self, subject: Subject, fresh: bool) -> None:
        self._subject = subject
        self._fresh = fresh
        self.loop = Loop(subject, fresh)
        self.stopwatch = Stopwatch(subject)
        self.calls = self.spared_visits = 0
        self.number = 1
        # From one call to the next, with any `setup` between them.
        self.seconds_per_call = 0.0
        self.setup_seconds = 0.0

    def warm_up(self) -> None:
        """Until a slice has its length, and the fork has copied or mapped the pages it uses."""
        started, clock = time.perf_counter(), self.stopwatch.work_clock
        for done in range(1, MOST_WARM_UP_SLICES):
            before, faults = clock(), usage().ru_minflt
            cost, _ = self.take_slice()
            self.seconds_per_call = max(cost, (clock() - before) / self.number, 1e-8)
            self.setup_seconds = self.seconds_per_call - cost
            number = min(max(1, round(SLICE_SECONDS / cost)), most_in_a_slice(self.setup_seconds))
            is_steady = usage().ru_minflt - faults <= STRAY_FAULTS and number < 1.5 * self.number
            self.number, self.calls, self.spared_visits = number, 0, 0
            if (done > 2 and is_steady) or time.perf_counter() - started > LONGEST_WARM_UP_SECONDS:
                return

    def take_slice(self) -> tuple[float, float]:
        """Cost and wall time per call."""
        if self._fresh or self._subject.runs_apart:
            laps = [self.time_one() for _ in range(self.number)]
        else:
            laps = [self.stopwatch.time(self._subject.call, self.number)]
        self.calls += self.number
        self.spared_visits += sum(lap.spared_visits for lap in laps)
        cost, wall = (math.fsum(lap[field] for lap in laps) / self.number for field in (0, 1))
        return max(cost, 1e-12), wall

    def time_one(self) -> Lap:
        if self._subject.runs_apart:
            return self.stopwatch.time_apart(self._subject)
        self.loop.prepare()
        return self.stopwatch.time(self._subject.call, 1)


_sampler: list[Sampler] = []


def set_up_for_timing() -> None:
    linux.allocate_as_a_long_job()
    shuffle_heap()
    linux.move_large_buffers()
    current().set_up()


def start(fresh: bool) -> tuple[int, float]:
    """The calls in a slice, and the seconds from one call to the next."""
    set_up_for_timing()
    # It is not primed, and its first call loads the kernels.
    if ON_CUDA and not current().runs_apart:
        current().call()
        current().set_up()
    sampler = Sampler(current(), fresh)
    _sampler[:] = [sampler]
    if not current().runs_apart:
        sampler.warm_up()
        if sampler.loop.outlast_compiling():
            sampler.warm_up()
    return sampler.number, sampler.seconds_per_call


def setup_seconds() -> float:
    return _sampler[0].setup_seconds


def shorten_slices(calls: int) -> None:
    _sampler[0].number = calls


def take_slice() -> tuple[float, float]:
    return _sampler[0].take_slice()


def is_own_work() -> bool:
    return _sampler[0].stopwatch.is_own_work


def spared_visits() -> float:
    """For each call, the visits to objects that the frozen imports have spared the collector."""
    return _sampler[0].spared_visits / max(1, _sampler[0].calls)


def seconds_per_visit() -> float:
    return collector.seconds_per_visit(_sampler[0].stopwatch.work_clock)


def check_last_call() -> None:
    _sampler[0].loop.check_last_call()


def observe(seconds: float) -> list[list[float]]:
    """The laps of single calls, without the stopwatch's own cost, as one list for each field."""
    sampler = _sampler[0]
    idle = min(sampler.stopwatch.time(int, 1).cost for _ in range(20))
    # Lists of numbers give the collector nothing to do, where a list of laps would.
    columns: list[list[float]] = [[] for _ in Lap._fields]
    deadline = time.perf_counter() + seconds
    while not columns[0] or (
        len(columns[0]) < MOST_CALLS_OBSERVED and time.perf_counter() < deadline
    ):
        lap = sampler.time_one()
        for column, value in zip(columns, (max(lap.cost - idle, 1e-9), *lap[1:]), strict=True):
            column.append(value)
    return columns
