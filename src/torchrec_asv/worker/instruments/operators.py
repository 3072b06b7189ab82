"""The operators that each line calls, and the tensors that they make, in threads and ranks too."""

import gc
import os
import sys
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torchrec_asv.worker.cases.subject import ON_CUDA, Call, current
from torchrec_asv.worker.instruments import memory
from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.clocks import work_clock
from torchrec_asv.worker.runtime.shared_log import SharedLog, run_in_new_interpreters

TIMED_CALLS, LEAKING_CALLS = 2, 8
# The kernel counts a process's pages only roughly.
LEAST_INNER_BYTES = 2**19

_IN_A_NEW_INTERPRETER = """\
from torchrec_asv.worker.instruments.operators import Watcher

Watcher({folder!a}, {weighs}).follow()
"""

# A path, a function and a line.
_Place = tuple[str, str, int]


class Watcher:
    """Logs each operator of a call. If it `weighs`, it logs tensors instead, from `setup` on."""

    def __init__(self, folder: str, weighs: bool) -> None:
        self.log = SharedLog(folder)
        self._clock, self._weighs = work_clock(), weighs
        self._sizes: dict[int, int] = {}
        self._ours: dict[str, bool] = {}

    def follow(self) -> None:
        """This thread, the forks that inherit its mode, and new threads."""
        around = self._weigh if self._weighs else self._time

        class Mode(TorchDispatchMode):
            def __torch_dispatch__(
                self, operator: Any, _: Any, given: Any = (), named: Any = None
            ) -> Any:
                return around(operator, given, named or {})

        def in_thread(*_: object) -> None:
            sys.settrace(None)
            Mode().__enter__()

        threading.settrace(in_thread)
        Mode().__enter__()

    def _time(self, operator: Any, given: Any, named: Any) -> Any:
        started = self._clock()
        output = operator(*given, **named)
        seconds = self._clock() - started
        if call := self.log.page[0]:
            made = sum(t.untyped_storage().nbytes() for t in _new_tensors(output, given, named))
            self.log.append(call, *self._place(), operator._schema.name, seconds, made)
        return output

    def _weigh(self, operator: Any, given: Any, named: Any) -> Any:
        name, place = operator._schema.name, self._place()
        if self.log.page[0] and not operator.is_view:
            output, inside = memory.with_passing_bytes(lambda: operator(*given, **named))
        else:
            output, inside = operator(*given, **named), 0
        # An operator may also resize its input.
        grown = (t for t in _tensors(output) if self._sizes.get(t.untyped_storage()._cdata) == 0)
        for tensor in (*_new_tensors(output, given, named), *grown):
            storage = tensor.untyped_storage()
            if tensor.is_cuda == ON_CUDA and self._sizes.get(storage._cdata) != storage.nbytes():
                self._sizes[storage._cdata] = storage.nbytes()
                kind = list(tensor.shape), str(tensor.dtype).removeprefix("torch.")
                self._note(storage._cdata, storage.nbytes(), *place, name, *kind)
                weakref.finalize(storage, self._free, storage._cdata).atexit = False
        if inside >= LEAST_INNER_BYTES:
            self._note(0, inside, *place, name, None, "")
            self._note(0, 0)
        return output

    def _free(self, key: int) -> None:
        if self._sizes.pop(key, 0):
            self._note(key, 0)

    def _note(self, key: int, size: int, *origin: object) -> None:
        self.log.append(os.getpid(), self.log.page[0], key, size, *origin)

    def _place(self) -> _Place:
        """Autograd's threads have no lines, and work for the main one.

        No frame may be a variable of its own: that cycle would keep the operator's tensors alive.
        """
        return (
            self._innermost(sys._getframe())
            or self._innermost(sys._current_frames()[threading.main_thread().ident or 0])
            or ("", "", 0)
        )

    def _innermost(self, frame: FrameType | None) -> _Place | None:
        while frame:
            path = frame.f_code.co_filename
            if (is_ours := self._ours.get(path)) is None:
                is_ours = self._ours[path] = roots.rank_of(path) is not None
            if is_ours:
                return path, frame.f_code.co_qualname, frame.f_lineno or 0
            frame = frame.f_back
        return None


def _tensors(*values: object) -> Iterator[torch.Tensor]:
    for leaf in tree_leaves(values):
        is_plain = type(leaf) in (torch.Tensor, torch.nn.Parameter) and leaf.layout == torch.strided
        if is_plain and not (leaf.is_meta or is_fake(leaf)):
            yield leaf


def _new_tensors(output: object, *inputs: object) -> list[torch.Tensor]:
    old = {tensor.untyped_storage()._cdata for tensor in _tensors(inputs)}
    return [tensor for tensor in _tensors(output) if tensor.untyped_storage()._cdata not in old]


@contextmanager
def _watching(weighs: bool) -> Iterator[SharedLog]:
    subject = current()
    with roots.temporary_folder() as folder:
        watcher = Watcher(folder, weighs)
        if subject.script or subject.attribute("all_cores"):
            program = _IN_A_NEW_INTERPRETER.format(folder=folder, weighs=weighs)
            run_in_new_interpreters(Path(folder), subject.roots_as_program() + program)
        watcher.follow()
        subject.set_up()
        yield watcher.log


def _in_phase(log: SharedLog, phase: int) -> Callable[[Call], None]:
    def look(call: Call) -> None:
        log.page[0] = phase
        output = call()  # noqa: F841 (it counts as alive)
        log.page[0] = 0

    return look


def _report(rows: list[tuple[Any, ...]]) -> dict[str, Any]:
    """Each row starts with a path."""
    shown = {path: roots.shown(path) for path in {row[0] for row in rows}}
    files = {file: path for path, file in shown.items() if path}
    return {"rows": [(shown[path], *rest) for path, *rest in rows], "files": files}


def by_line(fresh: bool) -> dict[str, Any]:
    """The fields of `Operators`. The time is that of the quicker call."""
    subject = current()
    calls = 1 if subject.is_one_shot else TIMED_CALLS
    totals: dict[Any, list[Counter[str]]] = defaultdict(lambda: [Counter() for _ in range(calls)])
    with _watching(weighs=False) as log:
        for call in range(1, calls + 1):
            if fresh and call > 1:
                subject.set_up()
            subject.observe(_in_phase(log, call))
        for call, *key, seconds, made in log.in_order():
            totals[tuple(key)][call - 1].update(calls=1, seconds=seconds, bytes=made)
    quicker = {key: min(each, key=lambda one: one["seconds"]) for key, each in totals.items()}
    return _report([(*key, t["calls"], t["seconds"], t["bytes"]) for key, t in quicker.items()])


def at_peak() -> dict[str, Any]:
    """The fields of `Allocations`: what the call has added when it holds the most."""
    memory.make_resident_follow_live()
    subject = current()
    with _watching(weighs=True) as log:
        gc.collect()
        gc.disable()
        subject.observe(_in_phase(log, 1))
        return _added(log.in_order(), at_end=False, calls=1)


def leaked(fresh: bool) -> dict[str, Any]:
    """The same, for what each call leaves behind."""
    subject = current()
    with _watching(weighs=True) as log:
        for phase, calls in enumerate((2, LEAKING_CALLS)):
            log.page[0] = phase
            for _ in range(calls):
                if fresh:
                    subject.set_up()
                subject.call()
            gc.collect()
        return _added(log.in_order(), at_end=True, calls=LEAKING_CALLS)


def _added(events: list[Any], at_end: bool, calls: int) -> dict[str, Any]:
    """In the process that adds the most."""
    by_process = defaultdict(list)
    for process, *event in events:
        by_process[process].append(event)
    options = [_added_in_process(own, at_end) for own in by_process.values()]
    added = max(
        options, key=lambda kinds: sum(size * n for (size, *_), n in kinds.items()), default={}
    )
    return _report(
        [(*origin, n / calls, size * n / calls) for (size, *origin), n in added.items() if n]
    )


def _added_in_process(events: list[Any], at_end: bool) -> dict[Any, int]:
    """By how many the tensors of each size and origin have become more."""
    alive: dict[int, tuple[Any, ...]] = {}
    changes = []
    for phase, key, size, *origin in events:
        gone = alive.pop(key, None)
        if size:
            alive[key] = size, *(tuple(part) if isinstance(part, list) else part for part in origin)
        if phase:
            changes += [(gone, -1)] * bool(gone) + [(alive.get(key), 1)] * bool(size)
    total = most = end = 0
    for done, (kind, sign) in enumerate(changes, 1):
        total += sign * kind[0]  # type: ignore[index]
        if at_end or total >= most:
            most, end = total, done
    added: Counter[Any] = Counter()
    for kind, sign in changes[:end]:
        added[kind] += sign
    return added
