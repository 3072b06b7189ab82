"""A lane measures one thing at a time, on cores of its own.

Its workers form a tree, in which each level pays a cost once for all below it: the stack's
interpreter, a fork per target, a primed fork per case, and short-lived forks that measure.
"""

import math
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import psutil
from filelock import FileLock

from torchrec_asv.core.cache_folder import cache_dir, scratch_dir
from torchrec_asv.core.records import Case, CountSite, Metric
from torchrec_asv.core.timings import spending
from torchrec_asv.pool import remote
from torchrec_asv.pool.faults import remedy_if_in_doubt, require_sound_machine
from torchrec_asv.pool.lane_options import Options
from torchrec_asv.pool.limits import MemoryLimit, kills_for_memory, read_limits
from torchrec_asv.pool.setup_cache import filled_cache
from torchrec_asv.pool.stack_server import load_stack, start_interpreter
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError, Interpreter, Worker, WorkerLost
from torchrec_asv.stacks.table import Stack
from torchrec_asv.worker.runtime.failures import OUT_OF_MEMORY_REASON, USED_UP

T = TypeVar("T")

# A commit, its parent, the reference and a few anchors. A stack costs far more than a target.
TARGETS_KEPT = 7
STACKS_KEPT = 3
PRIMED_BYTES_KEPT = 600 * 2**20
CALLGRIND_SLOWDOWN = 20


@dataclass
class Primed:
    """A case that has run once and passed its check. `worker` is None if it cannot be forked."""

    worker: Worker | None
    needs_own_setup: bool
    bytes: int = 0
    sites: list[CountSite] | None = None


@dataclass
class Loaded:
    """`cold` has the tree on its path, and has not imported it.

    `luck` names this import, whose layout in memory all its forks share.
    """

    tree: Path
    worker: Worker | CaseError
    cold: Worker | None = None
    primed: dict[tuple[str, str], Primed | CaseError] = field(default_factory=dict)
    luck: str = field(default_factory=lambda: uuid.uuid4().hex)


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
        # By source, stack and workload. They are exact, so they outlast the workers.
        self.profiled: dict[tuple[str, str, str], list[dict[Metric, int]]] = {}
        # By the same: those whose calls were seen to use up their `setup`.
        self.used_up: set[tuple[str, str, str]] = set()
        # The failures in doubt that this job has found to be a target's own.
        self.blamed: dict[tuple[Target, str], CaseError] = {}
        self._kills_for_memory = kills_for_memory()
        self._cleanup = ExitStack()
        self._is_interrupted = False
        self._stacks: dict[str, Interpreter] = {}
        self._versions: dict[str, dict[str, str]] = {}
        self._targets: dict[Target, Loaded] = {}

    @cached_property
    def folder(self) -> Path:
        return self._cleanup.enter_context(scratch_dir())

    @cached_property
    def shared(self) -> Path:
        return Path(self.options.shared or self.folder)

    @cached_property
    def suite(self) -> str:
        """One for all lanes, since a `setup_cache` may write beside its own file."""
        folder = self.shared / "suite"
        with FileLock(self.shared / "suite.lock"):
            if not folder.exists():
                self.options.suite.open().extractall(folder)
        return str(folder)

    @cached_property
    def under_callgrind(self) -> "Lane":
        timeout = self.options.timeout * CALLGRIND_SLOWDOWN
        options = replace(self.options, callgrind=True, timeout=timeout, shared=str(self.shared))
        lane = Lane(options, self.cores, self._all_cores)
        lane.blamed = self.blamed
        self._cleanup.callback(lane.close)
        return lane

    @cached_property
    def memory_limit(self) -> MemoryLimit:
        return read_limits().memory_of_a_process(self.options.memory_limit_gb)

    def begin_try(self) -> None:
        self._kills_for_memory = kills_for_memory()
        if "under_callgrind" in vars(self):
            self.under_callgrind.begin_try()

    def was_short_of_memory(self) -> bool:
        """Whether the kernel has killed a process for memory since the try began."""
        return kills_for_memory() > self._kills_for_memory

    def load(self) -> float:
        """The processes that ran or waited for each core of the machine, in the last minute."""
        return os.getloadavg()[0] / (os.cpu_count() or 1)

    def versions(self, stack: Stack) -> dict[str, str]:
        self._stack_server(stack)
        return self._versions[stack.key]

    def tree(self, target: Target) -> Path:
        return self._load(target).tree

    def luck(self, *targets: Target) -> str:
        """Names the imports of these targets. It differs once any of them was imported again."""
        return " ".join(self._load(target).luck for target in targets)

    def naming(self, target: Target, case: Case) -> dict[str, Any]:
        """The arguments by which a worker finds the case, and what its `setup_cache` gave."""
        benchmark = case.benchmark

        def fill(folder: Path) -> bool:
            with self.bare_worker(target, case) as worker:
                worker.timeout = benchmark.setup_cache_timeout or worker.timeout
                name = benchmark.method
                return bool(worker.call(remote.subject.fill_cache, name=name, folder=str(folder)))

        cache = benchmark.setup_cache and str(filled_cache(self.shared, target, benchmark, fill))
        return _naming(case) | {"cache": cache}

    @contextmanager
    def bare_worker(
        self, target: Target, case: Case | None = None, is_cold: bool = False
    ) -> Iterator[Worker]:
        """A short-lived process that has imported the target or, if it `is_cold`, not even that."""
        server = self._target_server(target, case, is_cold)
        with closing(self._fork(server, target, case)) as worker:
            yield worker

    @contextmanager
    def worker(self, target: Target, case: Case) -> Iterator[Worker]:
        """A short-lived process in which the case is selected, but not yet set up."""
        primed = self.primed(target, case).worker
        parent = primed or self._target_server(target, case)
        with closing(self._fork(parent, target, case)) as worker:
            if not primed:
                worker.call(remote.subject.select, **self.naming(target, case))
            yield worker
            worker.call(remote.subject.finish)
            worker.may_have_children = worker.call(remote.forks.has_children)

    def debug(self, target: Target, case: Case, with_pdb: bool) -> Any:
        """Runs the case once, with this process's standard streams and no timeout."""
        loading = self._loading(self._unpack(target), case.benchmark.is_one_shot)
        server = self._stack_server(target.stack)
        with closing(self._fork(server, target, case, in_foreground=True)) as worker:
            worker.timeout = math.inf
            naming = _naming(case)
            return worker.call(
                remote.debugging.run, loading=loading, naming=naming, with_pdb=with_pdb
            )

    def primed(self, target: Target, case: Case) -> Primed:
        known = self._load(target).primed
        # Commits share a tree, and a user's benchmark may read ASV_COMMIT.
        key = case.workload, target.commit * case.benchmark.is_own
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
            known = self._targets[target].primed if target in self._targets else {}
            if not (isinstance(primed := known.get(key), Primed) and primed.worker):
                del self._in_use[target, key]
            elif (budget := budget - primed.bytes) < 0:
                del known[key]
                with suppress(WorkerLost):  # The next job will notice.
                    primed.worker.close()

    def interrupt(self) -> None:
        self._is_interrupted = True
        for server in list(self._stacks.values()):
            server.interrupt()
        if "under_callgrind" in vars(self):
            self.under_callgrind.interrupt()

    def restart(self) -> None:
        """End every worker. The next job starts fresh interpreters."""
        for server in self._stacks.values():
            server.close()
        for loaded in self._targets.values():
            shutil.rmtree(loaded.tree, ignore_errors=True)
        self._in_use.clear()
        self._stacks.clear()
        self._targets.clear()
        if "under_callgrind" in vars(self):
            self.under_callgrind.restart()

    def close(self) -> None:
        self.restart()
        self._cleanup.close()

    def _fork(
        self, parent: Worker, target: Target, case: Case | None, in_foreground: bool = False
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

    def _prepared_fork(
        self, parent: Worker, target: Target, case: Case | None, prepare: Callable[[Worker], T]
    ) -> tuple[Worker, T]:
        """Returns a fork that `prepare` has run on, and what that gave.

        Compiling leaves a heap so fragmented that later calls run about 6% slower. So a fork
        that filled the bytecode cache is replaced by one that only reads it.
        """
        with ExitStack() as on_error:
            for is_last_try in (False, True):
                on_error.close()
                worker = self._fork(parent, target, case)
                on_error.callback(worker.close)
                value = prepare(worker)
                if not worker.call(remote.loading.has_compiled) or is_last_try:
                    break
            on_error.pop_all()
        return worker, value

    @spending("setup")
    def _prime(self, target: Target, case: Case) -> Primed:
        server, naming = self._target_server(target, case), self.naming(target, case)
        worker, (can_fork, needs_own_setup) = self._prepared_fork(
            server, target, case, lambda fork: fork.call(remote.subject.prime, **naming)
        )
        if not can_fork:
            worker.close()
            return Primed(None, needs_own_setup)
        with suppress(psutil.Error):
            size = psutil.Process(worker.pid).memory_full_info().uss
            return Primed(worker, needs_own_setup, size)
        return Primed(worker, needs_own_setup, PRIMED_BYTES_KEPT // 10)

    def _target_server(self, target: Target, case: Case | None, is_cold: bool = False) -> Worker:
        loaded = self._load(target)
        if isinstance(loaded.worker, CaseError):
            raise loaded.worker
        if not (is_cold or (case and case.benchmark.is_one_shot)):
            return loaded.worker
        loaded.cold = loaded.cold or self._fork_for(target, loaded.tree, is_cold=True)
        return loaded.cold

    def _load(self, target: Target) -> Loaded:
        loaded = self._targets.pop(target, None)
        if loaded is None:
            while (
                len(self._targets) >= TARGETS_KEPT
                or len({other.stack.key for other in (target, *self._targets)}) > STACKS_KEPT
            ):
                self._evict(next(iter(self._targets)))
            loaded = self._import(target)
        self._targets[target] = loaded
        return loaded

    @spending("importing")
    def _import(self, target: Target) -> Loaded:
        tree = self._unpack(target)
        try:
            return Loaded(tree, self._fork_for(target, tree, is_cold=False))
        except CaseError as error:
            if error.status != "needs_stack":
                error.status, error.reason = "failed", f"cannot be imported: {error.reason}"
            return Loaded(tree, error)
        except BaseException:
            shutil.rmtree(tree, ignore_errors=True)
            raise

    def _unpack(self, target: Target) -> Path:
        tree = Path(tempfile.mkdtemp(dir=self.folder))
        target.source.open().extractall(tree)
        return tree

    def _fork_for(self, target: Target, tree: Path, is_cold: bool) -> Worker:
        server, loading = self._stack_server(target.stack), self._loading(tree, is_cold)
        return self._prepared_fork(
            server, target, None, lambda fork: fork.call(remote.loading.load_target, **loading)
        )[0]

    def _loading(self, tree: Path, is_cold: bool) -> dict[str, Any]:
        folders = {"tree": str(tree), "suite": self.suite, "bytecode": str(cache_dir("bytecode"))}
        own = {"pythonpath": self.options.pythonpath, "alias": self.options.alias}
        return {**folders, **own, "is_cold": is_cold}

    def reimport(self, *targets: Target) -> None:
        """Has their next use import them again, on the stack that is loaded already."""
        for target in targets:
            self._forget(target)

    def _evict(self, target: Target) -> None:
        self._forget(target)
        if all(other.stack.key != target.stack.key for other in self._targets):
            self._stacks.pop(target.stack.key).close()

    def _forget(self, target: Target) -> None:
        if not (loaded := self._targets.pop(target, None)):
            return
        for primed in loaded.primed.values():
            if isinstance(primed, Primed) and primed.worker:
                primed.worker.close()
        for worker in (loaded.worker, loaded.cold):
            if isinstance(worker, Worker):
                worker.close()
        shutil.rmtree(loaded.tree)

    @spending("importing")
    def _stack_server(self, stack: Stack) -> Interpreter:
        if stack.key not in self._stacks:
            server = start_interpreter(stack, self.options, self.folder)
            self._stacks[stack.key] = server
            if self._is_interrupted:
                raise WorkerLost("interrupted")
            try:
                self._versions[stack.key] = load_stack(
                    server, stack, self.options, self.memory_limit, self.folder
                )
            except BaseException:
                self._stacks.pop(stack.key).close()
                raise
        return self._stacks[stack.key]


def workload_on(target: Target, case: Case) -> tuple[str, str, str]:
    return target.source.key, target.stack.key, case.workload


def _blame_key(target: Target, case: Case | None) -> tuple[Target, str]:
    return target, case.workload if case else ""


def _naming(case: Case) -> dict[str, Any]:
    return {"name": case.benchmark.method, "params": case.params, "is_own": case.benchmark.is_own}
