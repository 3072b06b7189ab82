"""The engine's interface, and its lanes on this machine."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

import psutil

from torchrec_asv.core.cache_folder import scratch_dir
from torchrec_asv.core.records import Case, Machine
from torchrec_asv.pool.core_locks import claim_cpus
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.lane_options import Options
from torchrec_asv.pool.limits import cpus_in_order, read_limits
from torchrec_asv.pool.machine import this_machine
from torchrec_asv.pool.retries import run_job
from torchrec_asv.stacks.install import ensure_installed
from torchrec_asv.stacks.table import Device, Stack

T = TypeVar("T")
Job = Callable[[Lane], T]


class Engine(Hashable, Protocol):
    """Runs jobs on lanes that all have one kind of processor. Jobs and results can be pickled."""

    machine: Machine
    lanes: int
    # Otherwise its lanes may have installations that this process knows nothing of.
    is_local: bool

    def prepare(self, stack: Stack) -> None:
        """Installs the stack now, where that can be interrupted and disturbs no timing."""

    def submit(self, job: Job[T], case: Case | None = None) -> Future[T]:
        """Queues a job, if possible for the lane that last ran the case."""

    def close(self) -> None:
        """Ends the lanes. Waiting jobs fail: cancelled ones would wake no thread in `wait`."""


class LocalEngine:
    is_local = True

    def __init__(self, options: Options, device: Device, lanes: int | None = None) -> None:
        self.machine = this_machine(device)
        limits, width = read_limits(), options.threads
        self.lanes, _ = limits.lanes(width, 1 if device == "cuda" else lanes)
        self._cleanup = ExitStack()
        cores = _idlest_first(limits.cores)
        # Another command's lanes look idle until they have started. Its cores are the last resort.
        firsts = [core[0] for core in cores]
        free = claim_cpus(firsts, self.lanes * width, self._cleanup, among="lane")
        cpus = cpus_in_order(sorted(cores, key=lambda core: core[0] not in free))
        options = replace(options, shared=str(self._cleanup.enter_context(scratch_dir())))
        self._all = [
            Lane(options, set(cpus[index * width : (index + 1) * width]), limits.cpus)
            for index in range(self.lanes)
        ]
        for lane in self._all[1:]:  # Counts are exact, so one lane's hold for all.
            lane.profiled = self._all[0].profiled
        self._idle = dict.fromkeys(self._all, "")
        self._changed = threading.Condition()
        self._turnstile = threading.Lock()
        self._threads = ThreadPoolExecutor(self.lanes)
        self._is_closed = False

    def prepare(self, stack: Stack) -> None:
        ensure_installed(stack)

    def submit(self, job: Job[T], case: Case | None = None) -> Future[T]:
        return self._threads.submit(partial(self._run, job, case))

    def close(self) -> None:
        self._is_closed = True
        for lane in self._all:
            lane.interrupt()
        self._threads.shutdown()
        for lane in self._all:
            lane.close()
        self._cleanup.close()

    def _run(self, job: Job[T], case: Case | None) -> T:
        with self._lane_for(case) as lane:
            if self._is_closed:
                raise CancelledError
            # On the workers' core, a turn passes without waking another one. They inherit it.
            os.sched_setaffinity(0, lane.cores)
            return run_job(lane, job)

    @contextmanager
    def _lane_for(self, case: Case | None) -> Iterator[Lane]:
        """Holds an idle lane, or every lane for a case that times ranks."""
        workload = case.workload if case else ""
        needed = self.lanes if case and case.benchmark.needs_every_core else 1
        with self._turnstile, self._changed:
            self._changed.wait_for(lambda: len(self._idle) >= needed)
            ranked = sorted(self._idle, key=lambda lane: self._idle[lane] != workload)
            taken = ranked[:needed]
            for lane in taken:
                del self._idle[lane]
        try:
            yield taken[0]
        finally:
            with self._changed:
                self._idle |= {**dict.fromkeys(taken, ""), taken[0]: workload}
                self._changed.notify_all()


def _idlest_first(cores: list[list[int]]) -> list[list[int]]:
    load = dict(enumerate(psutil.cpu_percent(interval=0.05, percpu=True)))
    return sorted(cores, key=lambda core: sum(load.get(cpu, 0) for cpu in core))
