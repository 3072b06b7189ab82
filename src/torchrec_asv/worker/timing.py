"""Timing short slices of calls, on a clock that a rival for the core cannot stretch."""

import gc
import math
import os
import resource
import time
from collections.abc import Callable
from itertools import repeat

import torch

from . import linux
from .loading import shuffle_heap
from .subject import ON_CUDA, Subject, current, synchronize

SLICE_SECONDS = 0.001
MOST_WARM_UP_SLICES = 16
LONGEST_WARM_UP_SECONDS = 0.25
STRAY_FAULTS = 8


class Stopwatch:
    """Adds up CPU time. Where the thread blocked, it adds wall time less the wait for a core."""

    def __init__(self, subject: Subject) -> None:
        self._own_timer: Callable[[], float] | None = subject.attribute("timer")
        self._is_parallel = ON_CUDA or subject.attribute("all_cores") or torch.get_num_threads() > 1
        self._scheduler_stats = (
            os.open("/proc/self/schedstat", os.O_RDONLY)
            if os.path.exists("/proc/self/schedstat")
            else None
        )

    def time(self, call: Callable[[], object], number: int) -> tuple[float, float]:
        """The cost and the wall time of that many calls."""
        wall_clock = self._own_timer or time.perf_counter
        queued, blocks = self._queued(), _usage().ru_nvcsw
        cpu, wall = time.thread_time(), wall_clock()
        for _ in repeat(None, number):
            call()
        synchronize()
        wall, cpu = wall_clock() - wall, time.thread_time() - cpu
        if self._own_timer or self._is_parallel:
            return wall, wall
        if _usage().ru_nvcsw == blocks:
            return min(cpu, wall), wall
        return max(cpu, wall - (self._queued() - queued)), wall

    def _queued(self) -> float:
        if self._scheduler_stats is None:
            return 0.0
        return int(os.pread(self._scheduler_stats, 128, 0).split()[1]) / 1e9


def _usage() -> resource.struct_rusage:
    return resource.getrusage(resource.RUSAGE_THREAD)


class Sampler:
    def __init__(self, subject: Subject, fresh: bool) -> None:
        self._subject = subject
        self._fresh = fresh
        self._stopwatch = Stopwatch(subject)
        self.number = 1

    def warm_up(self) -> None:
        """Until a slice has its length, and the fork has copied or mapped the pages it uses."""
        started = time.perf_counter()
        for done in range(1, MOST_WARM_UP_SLICES):
            before, faults = time.thread_time(), _usage().ru_minflt
            cost, _ = self.take_slice()
            with_setup = (time.thread_time() - before) / (self.number + (self.number > 1))
            number = max(1, round(SLICE_SECONDS / max(cost, with_setup, 1e-8)))
            is_steady = _usage().ru_minflt - faults <= STRAY_FAULTS and number < 1.5 * self.number
            self.number = number
            if (done > 2 and is_steady) or time.perf_counter() - started > LONGEST_WARM_UP_SECONDS:
                return

    def take_slice(self) -> tuple[float, float]:
        """Cost and wall time per call."""
        subject, number = self._subject, self.number
        if subject.is_raw:
            seconds = subject.benchmark._get_timer(*subject.arguments).timeit(1)
            return seconds, seconds
        gc.collect(0)
        if self._fresh:
            readings = [self._fresh_call() for _ in range(number + (number > 1))][-number:]
            cost, wall = map(math.fsum, zip(*readings, strict=True))
        else:
            if number > 1:
                subject.call()  # The other side has just emptied the caches.
                synchronize()
            cost, wall = self._stopwatch.time(subject.call, number)
        return max(cost / number, 1e-12), wall / number

    def _fresh_call(self) -> tuple[float, float]:
        self._subject.set_up()
        return self._stopwatch.time(self._subject.call, 1)


_sampler: list[Sampler] = []


def start(fresh: bool) -> int:
    linux.keep_freed_memory()
    gc.disable()
    shuffle_heap()
    current().set_up()
    if ON_CUDA:  # This process is not primed, and its first call loads the kernels.
        current().call()
        current().set_up()
    sampler = Sampler(current(), fresh)
    _sampler[:] = [sampler]
    if not current().is_raw:
        sampler.warm_up()
    return sampler.number


def take_slice() -> tuple[float, float]:
    return _sampler[0].take_slice()
