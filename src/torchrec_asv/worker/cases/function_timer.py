"""Timing some functions alone, in every thread and process, with no hook on any other code.

Each gets a `with` around its body when its file is imported. The source stays as it is, so
TorchScript compiles the original.
"""

import ast
import builtins
import gc
import os
import sys
import threading
import time
from collections.abc import Collection, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType
from typing import Any, NamedTuple

from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.clocks import RunQueue, usage
from torchrec_asv.worker.runtime.instrument import Instrument

# A file of the tree, and the name of a function in it.
Place = tuple[str, str]
_BUILTIN = "_torchrec_asv_timer"


class Timed(NamedTuple):
    """The time in the outermost calls, their number, and the most numbers in one argument."""

    seconds: float
    calls: float
    largest: float


class _Entry(threading.local):
    depth = 0


class FunctionTimer(Instrument[Timed]):
    """The first byte of `inside` says whether this process is in one of the functions now."""

    def __init__(self, folder: str, places: Sequence[Place]) -> None:
        super().__init__(folder, spare_bytes=8 * len(Timed._fields))
        self._places = [(f"{roots.tree()}/{file}", name) for file, name in places]
        self._sums, self._entry = self.log.spare.cast("d"), _Entry()
        self.inside = bytearray(1)
        self.reads_sizes = False
        self._waiting: tuple[int, int, RunQueue] | None = None

    def enter(self) -> None:
        setattr(builtins, _BUILTIN, self)
        sys.meta_path.insert(0, _Finder(self._places))

    def restart(self) -> None:
        """Clears the sums. Only this thread's waits count, since ranks wait for each other."""
        for index in range(len(self._sums)):
            self._sums[index] = 0
        self._waiting = self._waiting or (os.getpid(), threading.get_ident(), RunQueue())

    def report(self) -> Timed:
        return Timed(*self._sums)

    def __enter__(self) -> None:
        entry: Any = self._entry
        entry.depth += 1
        if entry.depth > 1:
            return
        if self.reads_sizes:
            sizes = map(_size_of, sys._getframe(1).f_locals.values())
            self._sums[2] = max(self._sums[2], 0, *sizes)
        # A collection would be of the garbage that the test around it has made.
        entry.was_collecting = gc.isenabled()
        gc.disable()
        self.inside[0] = 1
        entry.blocks, entry.unqueued = usage().ru_nvcsw, self._unqueued()
        entry.cpu = time.thread_time()

    def __exit__(self, *_: object) -> None:
        entry: Any = self._entry
        entry.depth -= 1
        if entry.depth:
            return
        seconds = time.thread_time() - entry.cpu
        if usage().ru_nvcsw != entry.blocks:
            seconds = max(seconds, self._unqueued() - entry.unqueued)
        self._sums[0] += seconds
        self._sums[1] += 1
        self.inside[0] = 0
        if entry.was_collecting:
            gc.enable()

    def _unqueued(self) -> float:
        """Reads the wall clock less the waits for a core, in the thread whose waits count."""
        if not self._waiting or self._waiting[:2] != (os.getpid(), threading.get_ident()):
            return 0
        return time.perf_counter() - self._waiting[2].seconds()


def _size_of(value: Any) -> int:
    if type(value) in (list, tuple):
        return max(len(value), 0, *map(_size_of, value))
    if type(value) is dict:
        return _size_of(list(value.values()))
    tensor = getattr(value, "__dict__", {}).get("_values", value)
    return int(tensor.numel()) if type(tensor).__name__ in ("Tensor", "Parameter") else 0


class _Finder:
    def __init__(self, places: Sequence[Place]) -> None:
        self._places = places

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and (names := [own for file, own in self._places if file == spec.origin]):
            spec.loader = _Loader(name, str(spec.origin), names)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, module: str, path: str, names: Collection[str]) -> None:
        super().__init__(module, path)
        self._names = names

    def get_code(self, fullname: str) -> CodeType:
        tree = ast.parse(self.get_data(self.path))
        self._add_timers(tree, "")
        return compile(ast.fix_missing_locations(tree), self.path, "exec", dont_inherit=True)

    def _add_timers(self, parent: ast.AST, owner: str) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.ClassDef):
                self._add_timers(node, f"{owner}{node.name}.")
            elif not isinstance(node, ast.FunctionDef | ast.expr):
                self._add_timers(node, owner)
            elif isinstance(node, ast.FunctionDef) and owner + node.name in self._names:
                _time_body(node)


def _time_body(function: ast.FunctionDef) -> None:
    """Leaves a generator as it is, since its caller's time would pass for its own."""
    start = 1 if ast.get_docstring(function) is not None else 0
    is_generator = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in ast.walk(function))
    if (body := function.body[start:]) and not is_generator:
        timed = ast.With([ast.withitem(ast.Name(_BUILTIN, ast.Load()))], body)
        function.body[start:] = [ast.copy_location(timed, body[0])]
