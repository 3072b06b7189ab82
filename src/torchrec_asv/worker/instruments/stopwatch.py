"""A clock that a rival for the core cannot stretch."""

import marshal
import os
import resource
import tempfile
import time
from collections.abc import Callable
from itertools import repeat
from typing import NamedTuple

import torch

from torchrec_asv.worker.cases.subject import ON_CUDA, Subject, synchronize
from torchrec_asv.worker.runtime.clocks import (
    CoreTimes,
    RunQueue,
    core_times,
    undelayed,
    usage,
    work_clock,
)
from torchrec_asv.worker.runtime.collector import Collector

MOST_WAITING = 0.05
# The kernel's ticks are too coarse to tell what was stolen from a shorter lap.
LONG_LAP_SECONDS = 0.1

# Goes into asv's program for a `timeraw_` benchmark, and notes more clocks beside its own.
_RAW_CLOCKS = """\
import marshal, os, time, timeit
def noting_clock(readings=[], stats=os.open("/proc/self/schedstat", os.O_RDONLY)):
    ended, cpu = time.perf_counter(), time.thread_time()
    with open("/proc/stat") as file:
        cores, queued = file.read(), int(os.pread(stats, 128, 0).split()[1]) / 1e9
    if not readings:
        readings.append((time.thread_time(), queued, cores))
        return time.perf_counter()
    with open(os.environ["RAW_CLOCKS_FILE"], "wb") as file:
        marshal.dump([readings[0], (cpu, queued, cores)], file)
    return ended
timeit.default_timer = noting_clock
"""


class Lap(NamedTuple):
    """One reading of the stopwatch. The collector's and the kernel's seconds are in the cost."""

    cost: float
    wall: float
    collector: float = 0
    kernel: float = 0
    faults: int = 0
    spared_visits: int = 0


class Stopwatch:
    """Adds up CPU time. Where the thread blocked, it adds wall time less the wait for a core.

    `is_own_work` says whether the last reading was all this thread's computing.
    """

    def __init__(self, subject: Subject) -> None:
        self._own_timer: Callable[[], float] | None = subject.attribute("timer")
        self.work_clock = work_clock()
        is_parallel = ON_CUDA or subject.attribute("all_cores") or torch.get_num_threads() > 1
        self._reads_wall = is_parallel or self.work_clock is time.perf_counter
        queue = RunQueue()
        self._queued, self._knows_queue = queue.seconds, queue.is_known
        self._collector = Collector(self.work_clock)
        self._are_laps_long = False
        self.is_own_work = False

    def time(self, call: Callable[[], object], number: int) -> Lap:
        """Times that many calls together."""
        wall_clock = self._own_timer or time.perf_counter
        read_cores = core_times if self._are_laps_long else CoreTimes
        cores = read_cores()
        queued, before, calls = self._queued(), usage(), repeat(None, number)
        collector = self._collector
        collecting, spared = collector.seconds, collector.spared_visits
        cpu, wall = time.thread_time(), wall_clock()
        for _ in calls:
            call()
        synchronize()
        wall, cpu = wall_clock() - wall, time.thread_time() - cpu
        collecting, spared = collector.seconds - collecting, collector.spared_visits - spared
        after = usage()
        if self._own_timer or self._reads_wall:
            cost = wall
        elif after.ru_nvcsw == before.ru_nvcsw:
            cost, self.is_own_work = min(cpu, wall), self._knows_queue
        else:
            queued, cores = self._queued() - queued, read_cores().since(cores)
            cost = self._with_waiting(cpu, undelayed(wall, cpu, queued, cores))
        self._are_laps_long = wall > LONG_LAP_SECONDS
        faults = after.ru_minflt - before.ru_minflt
        return Lap(cost, wall, collecting, after.ru_stime - before.ru_stime, faults, spared)

    def time_apart(self, subject: Subject) -> Lap:
        """Times one call whose work is done by other processes."""
        if subject.is_raw:
            return self._time_raw(subject)
        if test := subject.test:
            return Lap(*subject.observe(lambda _: test.lap()))
        lap, self.is_own_work = subject.observe(lambda call: Stopwatch(subject)._time_job(call))
        return Lap(*lap)

    def _time_job(self, call: Callable[[], object]) -> tuple[Lap, bool]:
        """Times a whole job with all its threads and ranks, which share the core."""
        queued, cores, before = self._queued(), core_times(), _job_usage()
        wall = time.perf_counter()
        call()
        synchronize()
        wall = time.perf_counter() - wall
        cpu, kernel, faults = (end - start for start, end in zip(before, _job_usage(), strict=True))
        queued, cores = self._queued() - queued, core_times().since(cores)
        # The first misses a sleep while other ranks compute, and the second one beside a rival.
        waited = max(undelayed(wall, cpu, queued, cores), cpu + cores.idle)
        cost = wall if self._reads_wall else self._with_waiting(cpu, min(wall, waited))
        return Lap(cost, wall, self._collector.seconds, kernel, int(faults)), self.is_own_work

    def _time_raw(self, subject: Subject) -> Lap:
        """Times a `timeraw_` benchmark, which asv's timer runs in a new interpreter."""
        timer = subject.benchmark._get_timer(*subject.arguments)
        if self._reads_wall or not self._knows_queue:
            wall = timer.timeit(1)
            return Lap(wall, wall)
        future, program = timer.subprocess_tmpl.split("\n", 1)
        timer.subprocess_tmpl = f"{future}\n{_RAW_CLOCKS}{program}"
        with tempfile.NamedTemporaryFile(dir=".") as file:
            os.environ["RAW_CLOCKS_FILE"] = file.name
            wall = timer.timeit(1)
            (*before, earlier), (*after, later) = marshal.loads(file.read())
        cpu, queued = (end - start for start, end in zip(before, after, strict=True))
        cores = core_times(later).since(core_times(earlier))
        return Lap(self._with_waiting(cpu, undelayed(wall, cpu, queued, cores)), wall)

    def _with_waiting(self, cpu: float, unqueued: float) -> float:
        self.is_own_work = self._knows_queue and unqueued < (1 + MOST_WAITING) * cpu
        return max(cpu, unqueued)


def _job_usage() -> tuple[float, float, float]:
    """Returns CPU time, the kernel's part of it, and page faults, with finished children's."""
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    kernel = sum(item.ru_stime for item in both)
    return kernel + sum(item.ru_utime for item in both), kernel, sum(i.ru_minflt for i in both)
