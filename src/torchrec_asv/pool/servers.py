"""The workers that a lane keeps and forks from: one for each stack, and one for each target."""

import shutil
import tempfile
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from torchrec_asv.core.cache_folder import cache_dir, scratch_dir
from torchrec_asv.core.timings import spending
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane_options import Options
from torchrec_asv.pool.limits import MemoryLimit
from torchrec_asv.pool.stack_server import load_stack, start_interpreter
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.unpacking import side_of, unpack
from torchrec_asv.pool.workers import CaseError, Interpreter, Worker, WorkerLost
from torchrec_asv.stacks.table import Stack
from torchrec_asv.worker.instruments.reports import CountSite
from torchrec_asv.worker.runtime.arguments import Loading

T = TypeVar("T")

# A commit, its parent, the reference and a few anchors. A stack costs far more than a target.
TARGETS_KEPT = 7
STACKS_KEPT = 3


@dataclass
class Primed:
    """A case that has run once and passed its check. `worker` is None if it cannot be forked."""

    worker: Worker | None
    needs_own_setup: bool
    bytes: int = 0
    sites: list[CountSite] | None = None


@dataclass
class Loaded:
    """A target that a worker has imported, or failed to.

    `cold` has the tree on its path, and has not imported it. `luck` names this import, whose
    layout in memory all its forks share.
    """

    tree: Path
    worker: Worker | CaseError
    cold: Worker | None = None
    primed: dict[tuple[str, str], Primed | CaseError] = field(default_factory=dict)
    luck: str = field(default_factory=lambda: uuid.uuid4().hex)


class Servers:
    """Starts them when they are needed, and ends those that were used least lately.

    `fork` makes a target's worker from its stack's.
    """

    def __init__(
        self, options: Options, memory: MemoryLimit, fork: Callable[[Worker, Target], Worker]
    ) -> None:
        self._options = options
        self._memory = memory
        self._fork = fork
        self._cleanup = ExitStack()
        self._is_interrupted = False
        self._stacks: dict[object, Interpreter] = {}
        self._versions: dict[object, dict[str, str]] = {}
        self.targets: dict[Target, Loaded] = {}

    @cached_property
    def folder(self) -> Path:
        return self._cleanup.enter_context(scratch_dir())

    @cached_property
    def shared(self) -> Path:
        return Path(self._options.shared or self.folder)

    @cached_property
    def suite(self) -> str:
        """The suite's folder. All lanes share it, since a `setup_cache` may write there."""
        folder = self.shared / "suite"
        with FileLock(self.shared / "suite.lock"):
            if not folder.exists():
                self._options.suite.open().extractall(folder)
        return str(folder)

    def versions(self, stack: Stack) -> dict[str, str]:
        self.of_stack(stack)
        return self._versions[stack.interpreter]

    @spending("importing")
    def of_stack(self, stack: Stack) -> Interpreter:
        if stack.interpreter not in self._stacks:
            server = start_interpreter(stack, self._options, self.folder)
            self._stacks[stack.interpreter] = server
            if self._is_interrupted:
                raise WorkerLost("interrupted")
            try:
                self._versions[stack.interpreter] = load_stack(
                    server, stack, self._options, self._memory, self.folder
                )
            except BaseException:
                self._stacks.pop(stack.interpreter).close()
                raise
        return self._stacks[stack.interpreter]

    def of_target(self, target: Target, is_cold: bool) -> Worker:
        loaded = self.load(target)
        if isinstance(loaded.worker, CaseError):
            raise loaded.worker
        if not is_cold:
            return loaded.worker
        loaded.cold = loaded.cold or self._fork_for(target, loaded.tree, is_cold=True)
        return loaded.cold

    def load(self, target: Target) -> Loaded:
        loaded = self.targets.pop(target, None)
        if loaded is None:
            while (
                len(self.targets) >= TARGETS_KEPT
                or len({other.stack.interpreter for other in (target, *self.targets)}) > STACKS_KEPT
            ):
                self._evict(next(iter(self.targets)))
            loaded = self._import(target)
        self.targets[target] = loaded
        return loaded

    def unpack(self, target: Target) -> Path:
        return unpack(target, Path(tempfile.mkdtemp(dir=self.folder)))

    def loading(self, target: Target, tree: Path, is_cold: bool) -> Loading:
        return Loading(
            side=side_of(target, tree, self.folder),
            suite=self.suite,
            bytecode=str(cache_dir("bytecode")),
            pythonpath=self._options.pythonpath,
            alias=self._options.alias,
            is_cold=is_cold,
        )

    def forget(self, target: Target) -> None:
        if not (loaded := self.targets.pop(target, None)):
            return
        for primed in loaded.primed.values():
            if isinstance(primed, Primed) and primed.worker:
                primed.worker.close()
        for worker in (loaded.worker, loaded.cold):
            if isinstance(worker, Worker):
                worker.close()
        shutil.rmtree(loaded.tree.parent)

    def interrupt(self) -> None:
        self._is_interrupted = True
        for server in list(self._stacks.values()):
            server.interrupt()

    def end_all(self) -> None:
        for server in self._stacks.values():
            server.close()
        for loaded in self.targets.values():
            shutil.rmtree(loaded.tree.parent, ignore_errors=True)
        self._stacks.clear()
        self.targets.clear()

    def close(self) -> None:
        self.end_all()
        self._cleanup.close()

    @spending("importing")
    def _import(self, target: Target) -> Loaded:
        tree = self.unpack(target)
        try:
            return Loaded(tree, self._fork_for(target, tree, is_cold=False))
        except CaseError as error:
            if error.status != "needs_stack":
                error.status, error.reason = "failed", f"cannot be imported: {error.reason}"
            return Loaded(tree, error)
        except BaseException:
            shutil.rmtree(tree.parent, ignore_errors=True)
            raise

    def _fork_for(self, target: Target, tree: Path, is_cold: bool) -> Worker:
        server, loading = self.of_stack(target.stack), self.loading(target, tree, is_cold)
        return prepared_fork(
            partial(self._fork, server, target),
            lambda fork: fork.call(remote.loading.load_target, loading),
        )[0]

    def _evict(self, target: Target) -> None:
        self.forget(target)
        if all(other.stack.interpreter != target.stack.interpreter for other in self.targets):
            self._stacks.pop(target.stack.interpreter).close()


def prepared_fork(fork: Callable[[], Worker], prepare: Callable[[Worker], T]) -> tuple[Worker, T]:
    """Returns a fork that `prepare` has run on, and what that gave.

    Compiling leaves a heap so fragmented that later calls run about 6% slower. So a fork
    that filled the bytecode cache is replaced by one that only reads it.
    """
    with ExitStack() as on_error:
        for is_last_try in (False, True):
            on_error.close()
            worker = fork()
            on_error.callback(worker.close)
            value = prepare(worker)
            if not worker.call(remote.loading.has_compiled) or is_last_try:
                break
        on_error.pop_all()
    return worker, value
