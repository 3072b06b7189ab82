"""A lane measures one thing at a time, on cores of its own.

Its workers form a tree, in which each level pays a cost once for all below it: the stack's
interpreter, a fork per target, a primed fork per case, and short-lived forks that measure.
"""

import math
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import psutil

from torchrec_asv.core.records import Case, Metric
from torchrec_asv.core.timings import spending
from torchrec_asv.pool import remote
from torchrec_asv.pool.faults import remedy_if_in_doubt, require_sound_machine
from torchrec_asv.pool.lane_options import Options
from torchrec_asv.pool.limits import kills_for_memory, read_limits
from torchrec_asv.pool.servers import Primed, Servers, prepared_fork
from torchrec_asv.pool.setup_cache import filled_cache
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError, Worker, WorkerLost
from torchrec_asv.stacks.table import Stack
from torchrec_asv.stacks.testing_tools import testing_tools
from torchrec_asv.worker.runtime.arguments import Naming
from torchrec_asv.worker.runtime.failures import OUT_OF_MEMORY_REASON, USED_UP

PRIMED_BYTES_KEPT = 600 * 2**20
CALLGRIND_SLOWDOWN = 20


@dataclass(eq=False)
class InDoubt(Exception):
    """A failure that the machine or the commit could have caused. `run_job` settles which."""

    error: CaseError
    target: Target
    case: Case | None
    remedy: str

    @property
    def key(self) -> tuple[Target, str]:
        return _blame_key(self.target, self.case)


class UsedUp(Exception):
    """A loop has used up its `setup`. The lane has noted that, and the job must start again."""


class Lane:
    def __init__(self, options: Options, cores: set[int], all_cores: set[int]) -> None:
        self.options = options
        self.cores = cores
        self._all_cores = all_cores
        self.clock = time.monotonic
        # The primed cases that have a process, with the one that was used last at the end.
        self._in_use: dict[tuple[Target, tuple[str, str]], None] = {}
        # By target and workload. They are exact, so they outlast the workers.
        self.profiled: dict[tuple[str, str], list[dict[Metric, int]]] = {}
        # By the same: those whose calls were seen to use up their `setup`.
        self.used_up: set[tuple[str, str]] = set()
        # The failures in doubt that this job has found to be a target's own.
        self.blamed: dict[tuple[Target, str], CaseError] = {}
        self._kills_for_memory = kills_for_memory()
        self.memory_limit = read_limits().memory_of_a_process(options.memory_limit_gb)
        self._servers = Servers(options, self.memory_limit, self._fork)

    @property
    def folder(self) -> Path:
        return self._servers.folder

    @property
    def suite(self) -> str:
        return self._servers.suite

    @cached_property
    def under_callgrind(self) -> "Lane":
        timeout = self.options.timeout * CALLGRIND_SLOWDOWN
        shared = str(self._servers.shared)
        options = replace(self.options, callgrind=True, timeout=timeout, shared=shared)
        lane = Lane(options, self.cores, self._all_cores)
        lane.blamed = self.blamed
        return lane

    def begin_try(self) -> None:
        self._kills_for_memory = kills_for_memory()
        if "under_callgrind" in vars(self):
            self.under_callgrind.begin_try()

    def was_short_of_memory(self) -> bool:
        """Says whether the kernel has killed a process for memory since the try began."""
        return kills_for_memory() > self._kills_for_memory

    def load(self) -> float:
        """Returns the processes that ran or waited for each core, in the last minute."""
        return os.getloadavg()[0] / (os.cpu_count() or 1)

    def versions(self, stack: Stack) -> dict[str, str]:
        return self._servers.versions(stack)

    def tree(self, target: Target) -> Path:
        return self._servers.load(target).tree

    def luck(self, *targets: Target) -> str:
        """Names the imports of these targets. It differs once any of them was imported again."""
        return " ".join(self._servers.load(target).luck for target in targets)

    def naming(self, target: Target, case: Case) -> Naming:
        """Returns the arguments by which a worker finds the case. Runs its `setup_cache` first."""
        benchmark = case.benchmark

        def fill(folder: Path) -> bool:
            with self.bare_worker(target, case) as worker:
                worker.timeout = benchmark.setup_cache_timeout or worker.timeout
                name = benchmark.method
                return bool(worker.call(remote.subject.fill_cache, name=name, folder=str(folder)))

        cache = benchmark.setup_cache and str(
            filled_cache(self._servers.shared, target, benchmark, fill)
        )
        return _naming(case, cache)

    @contextmanager
    def bare_worker(
        self, target: Target, case: Case | None = None, is_cold: bool = False
    ) -> Iterator[Worker]:
        """Gives a short-lived process that has imported the target, unless it `is_cold`."""
        server = self._target_server(target, case, is_cold)
        with closing(self._fork(server, target, case)) as worker:
            yield worker

    @contextmanager
    def worker(self, target: Target, case: Case) -> Iterator[Worker]:
        """Gives a short-lived process in which the case is selected, but not yet set up."""
        primed = self.primed(target, case).worker
        parent = primed or self._target_server(target, case)
        with closing(self._fork(parent, target, case)) as worker:
            if not primed:
                worker.call(remote.subject.select, **self.naming(target, case))
            yield worker
            worker.call(remote.subject.finish)
            worker.may_have_children = worker.call(remote.forks.has_children)

    def debug(self, target: Target, case: Case, with_pdb: bool) -> tuple[str, bool]:
        """Runs the case once, with this process's standard streams and no timeout."""
        tree = self._servers.unpack(target)
        loading = self._servers.loading(target, tree, case.benchmark.is_one_shot)
        server = self._servers.of_stack(target.stack)
        with closing(self._fork(server, target, case, in_foreground=True)) as worker:
            worker.timeout = math.inf
            return worker.call(remote.debugging.run, loading, _naming(case), with_pdb)

    def primed(self, target: Target, case: Case) -> Primed:
        known = self._servers.load(target).primed
        # Commits share a tree, and a user's benchmark may read ASV_COMMIT.
        key = case.workload, target.commit if case.benchmark.is_own else ""
        if key not in known:
            try:
                known[key] = self._prime(target, case)
            except CaseError as error:
                known[key] = error
        if isinstance(primed := known[key], CaseError):
            raise primed
        self._in_use.pop((target, key), None)
        self._in_use[target, key] = None
        return primed

    def end_job(self) -> None:
        """Forgets whom it blamed, and drops the primed cases that were used least lately."""
        self.blamed.clear()
        budget = PRIMED_BYTES_KEPT
        for target, key in reversed(list(self._in_use)):
            loaded = self._servers.targets.get(target)
            known = loaded.primed if loaded else {}
            if not (isinstance(primed := known.get(key), Primed) and primed.worker):
                del self._in_use[target, key]
            elif (budget := budget - primed.bytes) < 0:
                del known[key]
                with suppress(WorkerLost):  # The next job will notice.
                    primed.worker.close()

    def reimport(self, *targets: Target) -> None:
        """Has their next use import them again, on the stack that is loaded already."""
        for target in targets:
            self._servers.forget(target)

    def interrupt(self) -> None:
        self._servers.interrupt()
        if "under_callgrind" in vars(self):
            self.under_callgrind.interrupt()

    def restart(self) -> None:
        """Ends every worker. The next job starts fresh interpreters."""
        self._servers.end_all()
        self._in_use.clear()
        if "under_callgrind" in vars(self):
            self.under_callgrind.restart()

    def close(self) -> None:
        if "under_callgrind" in vars(self):
            self.under_callgrind.close()
        self._servers.close()

    def _fork(
        self, parent: Worker, target: Target, case: Case | None = None, in_foreground: bool = False
    ) -> Worker:
        if failure := self.blamed.get(_blame_key(target, case)):
            raise replace(failure)
        own_timeout = (case and case.benchmark.timeout) or 0
        slowdown = CALLGRIND_SLOWDOWN if self.options.callgrind else 1
        variables = {"ASV_COMMIT": target.commit or target.label}
        worker = parent.fork(
            own_timeout * slowdown or self.options.timeout, variables, in_foreground
        )
        if not in_foreground:
            worker.examine = partial(self._examine, target, case)
        if case and case.benchmark.needs_every_core:
            os.sched_setaffinity(worker.pid, self._all_cores)
        return worker

    def _examine(self, target: Target, case: Case | None, error: CaseError) -> None:
        if case and error.reason == USED_UP:
            self.used_up.add(workload_on(target, case))
            raise UsedUp
        on_gpu = target.stack.device == "cuda"
        require_sound_machine(f"{error.reason}\n{error.output}", self.folder, on_gpu)
        limit, was_short = self.memory_limit, self.was_short_of_memory()
        if remedy := remedy_if_in_doubt(error.reason, limit, was_short):
            if error.reason.startswith(OUT_OF_MEMORY_REASON):
                error.reason = f"{OUT_OF_MEMORY_REASON} under {limit}"
            elif was_short:
                error.reason += " when the machine or its container ran out of memory"
            raise InDoubt(error, target, case, remedy)

    @spending("setup")
    def _prime(self, target: Target, case: Case) -> Primed:
        server, naming = self._target_server(target, case), self.naming(target, case)
        worker, (can_fork, needs_own_setup) = prepared_fork(
            partial(self._fork, server, target, case),
            lambda fork: fork.call(remote.subject.prime, **naming),
        )
        if not can_fork:
            worker.close()
            return Primed(None, needs_own_setup)
        with suppress(psutil.Error):
            size = psutil.Process(worker.pid).memory_full_info().uss
            return Primed(worker, needs_own_setup, size)
        return Primed(worker, needs_own_setup, PRIMED_BYTES_KEPT // 10)

    def _target_server(self, target: Target, case: Case | None, is_cold: bool = False) -> Worker:
        is_one_shot = bool(case and case.benchmark.is_one_shot)
        return self._servers.of_target(target, is_cold or is_one_shot)


def workload_on(target: Target, case: Case) -> tuple[str, str]:
    return target.key, case.workload


def _blame_key(target: Target, case: Case | None) -> tuple[Target, str]:
    return target, case.workload if case else ""


def _naming(case: Case, cache: str = "") -> Naming:
    benchmark = case.benchmark
    test = (benchmark.test, benchmark.timed, testing_tools()) if benchmark.test else None
    return Naming(
        name=benchmark.method, params=case.params, cache=cache, is_own=benchmark.is_own, test=test
    )
