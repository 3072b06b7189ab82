"""Timing short slices of calls, under the conditions of a long job."""

import math
import time
from functools import cached_property

from torchrec_asv.worker.cases.loop import Loop
from torchrec_asv.worker.cases.subject import ON_CUDA, Subject, current
from torchrec_asv.worker.instruments.cold_caches import cache_flusher
from torchrec_asv.worker.instruments.stopwatch import Lap, Stopwatch
from torchrec_asv.worker.runtime import collector, linux
from torchrec_asv.worker.runtime.channel import keep_alive
from torchrec_asv.worker.runtime.clocks import usage
from torchrec_asv.worker.runtime.loading import shuffle_heap
from torchrec_asv.worker.runtime.long_job import most_in_a_slice

SLICE_SECONDS = 0.002
MOST_WARM_UP_SLICES = 16
LONGEST_WARM_UP_SECONDS = 0.25
STRAY_FAULTS = 8
MOST_CALLS_OBSERVED = 50_000


class Sampler:
    """Times every call after the warm-up, so that none can be slow unseen.

    With `fresh`, each call gets its own `setup`. With `flush`, it finds the caches empty.
    """

    def __init__(self, subject: Subject, fresh: bool, flush: bool, may_look: bool) -> None:
        self._subject = subject
        self._times_each_call = fresh or flush or subject.runs_apart
        self._flush = cache_flusher() if flush else None
        self.loop = Loop(subject, fresh, may_look)
        self.stopwatch = Stopwatch(subject)
        self.calls = self.spared_visits = 0
        self.number = 1
        # From one call to the next, with any `setup` or flush between them.
        self.seconds_per_call = 0.0
        self.setup_seconds = 0.0

    @cached_property
    def idle_seconds(self) -> float:
        """What the stopwatch reads for a call that does nothing."""
        return min(self.stopwatch.time(int, 1).cost for _ in range(20))

    def warm_up(self) -> None:
        """Calls until a slice has its length, and the fork has copied or mapped its pages."""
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
        """Times one slice, and returns its cost and its wall time per call."""
        if self._times_each_call:
            laps = [self.time_one() for _ in range(self.number)]
        else:
            laps = [self.stopwatch.time(self._subject.call, self.number)]
        self.calls += self.number
        self.spared_visits += sum(lap.spared_visits for lap in laps)
        cost = math.fsum(lap.cost for lap in laps) / self.number
        wall = math.fsum(lap.wall for lap in laps) / self.number
        return max(cost, 1e-12), wall

    def time_one(self) -> Lap:
        if not self._subject.runs_apart:
            self.loop.prepare()
        if self._flush:
            self._flush()
        if self._subject.runs_apart:
            return self.stopwatch.time_apart(self._subject)
        return self.stopwatch.time(self._subject.call, 1)


_sampler: list[Sampler] = []


def start(fresh: bool, flush: bool = False, warmup: int | None = None) -> tuple[int, float]:
    """Sets the case up and warms it up. Returns the calls in a slice, and the seconds per call.

    A `warmup` is an exact number of untimed calls, which takes the place of the usual warm-up.
    """
    linux.allocate_as_a_long_job()
    shuffle_heap()
    linux.move_large_buffers()
    subject = current()
    subject.set_up()
    # It is not primed, and its first call loads the kernels.
    if ON_CUDA and warmup is None and not subject.runs_apart:
        subject.call()
        subject.set_up()
    # The loop's look at a user's case takes two calls, which count as warm-up.
    sampler = Sampler(subject, fresh, flush, may_look=warmup is None or warmup >= 2)
    _sampler[:] = [sampler]
    if warmup is not None:
        for _ in range(warmup - sampler.loop.looked_at):
            sampler.time_one()
            keep_alive()
    elif not subject.runs_apart:
        sampler.warm_up()
        if sampler.loop.outlast_compiling():
            sampler.warm_up()
    return sampler.number, sampler.seconds_per_call


def setup_seconds() -> float:
    return _sampler[0].setup_seconds


def resize_slices(calls: int) -> None:
    _sampler[0].number = calls


def take_slice() -> tuple[float, float]:
    return _sampler[0].take_slice()


def is_own_work() -> bool:
    return _sampler[0].stopwatch.is_own_work


def spared_visits() -> float:
    """Returns the collector's visits to objects that the frozen imports have spared each call."""
    return _sampler[0].spared_visits / max(1, _sampler[0].calls)


def seconds_per_visit() -> float:
    return collector.seconds_per_visit(_sampler[0].stopwatch.work_clock)


def check_last_call() -> None:
    _sampler[0].loop.check_last_call()


def observe(seconds: float, most_calls: int = MOST_CALLS_OBSERVED) -> list[list[float]]:
    """Times one call or more, each by itself, until either limit is reached.

    Returns a list for each field of `Lap`. The costs leave out the stopwatch's own.
    """
    sampler = _sampler[0]
    idle = sampler.idle_seconds
    # Lists of numbers give the collector nothing to do, where a list of laps would.
    columns: list[list[float]] = [[] for _ in Lap._fields]
    deadline = time.perf_counter() + seconds
    while not columns[0] or (len(columns[0]) < most_calls and time.perf_counter() < deadline):
        lap = sampler.time_one()
        for column, value in zip(columns, (max(lap.cost - idle, 1e-9), *lap[1:]), strict=True):
            column.append(value)
    return columns
