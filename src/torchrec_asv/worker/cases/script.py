"""A user's script as asv benchmarks. The controller writes their subclasses into the suite."""

import atexit
import multiprocessing
import os
import sys
import threading
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from torchrec_asv.worker.cases.seeds import seed_all
from torchrec_asv.worker.runtime import imports, roots
from torchrec_asv.worker.runtime.failures import refusal
from torchrec_asv.worker.runtime.shared_log import run_in_new_interpreters
from torchrec_asv.worker.runtime.torchrun import Ranks

_IN_A_NEW_INTERPRETER = """\
from torchrec_asv.project import Project
from torchrec_asv.worker.runtime.imports import keep_to_side
from torchrec_asv.worker.runtime.side import Side

keep_to_side({project!a}, {side!a})
"""
_IMPORT, _AS_MAIN = "<import>", "<main>"


class Job(NamedTuple):
    """A script and how it is started. `folder` is where it runs."""

    path: str
    folder: str
    arguments: list[str]
    world_size: int

    def on_this_side(self) -> "Job":
        """Points what lies in the working tree at the side's own files, and adds its arguments."""
        side = roots.SIDE
        words = list(map(side.own_value, [*self.arguments, *side.arguments]))
        return Job(side.own(self.path), side.own(self.folder), words, self.world_size)


class Script:
    job: Job

    def __init__(self) -> None:
        self._ranks: Ranks | None = None
        self._module: ModuleType | None = None
        self._cleanup = ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    def _do(self, request: str) -> object:
        if not self._ranks:
            self._enter()
            self._ranks = Ranks(self.job.world_size, self._work)
            self._cleanup.callback(self._ranks.close)
        return self._ranks.do(request)

    def _enter(self) -> None:
        path, folder, arguments, _ = self.job.on_this_side()
        hooks = self._cleanup.enter_context(roots.temporary_folder())
        program = _IN_A_NEW_INTERPRETER.format(project=roots.project(), side=roots.SIDE)
        run_in_new_interpreters(Path(hooks), program)
        os.makedirs(folder, exist_ok=True)  # An older commit may lack it.
        os.chdir(folder)
        sys.argv = [path, *arguments]
        roots.ALL[2:2] = sys.path[:0] = [os.path.dirname(path), folder]

    def _function(self, name: str) -> Any:
        try:
            return attrgetter(name)(self._module)
        except AttributeError:
            raise refusal(
                f"{os.path.basename(self.job.path)} has no `{name}` on this side. To measure "
                "older commits, put the function into a new file, which they then borrow"
            ) from None

    def _work(self, request: str) -> object:
        """Does a request in one rank: imports the script, runs it, or calls the named function."""
        if request not in (_IMPORT, _AS_MAIN):
            return self._function(request)()
        # Both sides then draw the same inputs, also where the script sets no seed.
        seed_all(int(os.environ["RANK"]))
        path = Path(roots.SIDE.own(self.job.path))
        self._module = ModuleType("__main__" if request == _AS_MAIN else path.stem)
        self._module.__file__ = str(path)
        sys.modules[self._module.__name__] = self._module
        code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
        atexit._clear()  # Those of the worker, which lives on.
        try:
            exec(code, vars(self._module))
        except SystemExit as error:
            if error.code or request == _IMPORT:
                raise
        if request == _AS_MAIN:
            _end_as_python_does()
        imports.require_own_side(roots.project(), roots.SIDE)
        return None


class Function(Script):
    """A script's function. Each process imports the file, to have buffers and ranks of its own."""

    def setup(self) -> None:
        if not self._ranks:
            self._do(_IMPORT)

    def call(self, function: str) -> object:
        return self._do(function)

    def teardown(self) -> None:
        imports.require_own_side(roots.project(), roots.SIDE)


class OneShot(Script):
    """A script's start. Each call needs a process that has not imported the code under test."""

    number = 1
    counts = False

    def run(self, as_main: bool) -> None:
        try:
            self._do(_AS_MAIN if as_main else _IMPORT)
        finally:
            for child in multiprocessing.active_children():
                child.kill()
                child.join()
            self.close()


def _end_as_python_does() -> None:
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for child in multiprocessing.active_children():
        if not child.daemon:
            child.join()
