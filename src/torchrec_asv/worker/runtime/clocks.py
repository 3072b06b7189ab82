"""What the kernel knows of a thread's time: computing, waiting for a core, and blocking."""

import os
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_SCHEDULER_STATS = "/proc/thread-self/schedstat"


def work_clock() -> Callable[[], float]:
    """Returns the thread's CPU clock, or the wall clock where the kernel counts only ticks."""
    is_coarse = len({time.thread_time() for _ in range(16)}) < 3
    return time.perf_counter if is_coarse else time.thread_time


def usage() -> resource.struct_rusage:
    return resource.getrusage(resource.RUSAGE_THREAD)


class CoreTimes(NamedTuple):
    """Seconds of some cores, in ticks of 10 ms. `stolen` is what a virtual host gave to others."""

    idle: float = 0
    stolen: float = 0

    def since(self, earlier: "CoreTimes") -> "CoreTimes":
        return CoreTimes(self.idle - earlier.idle, self.stolen - earlier.stolen)


def core_times(proc_stat: str = "") -> CoreTimes:
    """Adds up the times of the cores that this process may use, since the machine started."""
    cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    lines = (proc_stat or Path("/proc/stat").read_text()).splitlines()
    rows = [list(map(int, row[1:])) for row in map(str.split, lines) if row[0] in cores]
    ticks = sum(row[3] + row[4] for row in rows), sum(row[7] for row in rows)
    return CoreTimes(*(count / os.sysconf("SC_CLK_TCK") for count in ticks))


def undelayed(wall: float, cpu: float, queued: float, core: CoreTimes) -> float:
    """Returns wall time less the waits for a core. All that ran on it shares what was stolen."""
    ran = wall - core.idle - core.stolen
    return wall - queued - core.stolen * (cpu / ran if ran > cpu else 1)


class RunQueue:
    """The seconds that the thread which made this has waited for a core."""

    def __init__(self) -> None:
        self.is_known = os.path.exists(_SCHEDULER_STATS)
        self._stats = open(_SCHEDULER_STATS if self.is_known else os.devnull, "rb", 0)  # noqa: SIM115

    def seconds(self) -> float:
        fields = os.pread(self._stats.fileno(), 128, 0).split()
        return int(fields[1]) / 1e9 if fields else 0.0
