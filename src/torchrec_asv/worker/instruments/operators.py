"""The operators that each line calls, and the tensors that they make, in threads and ranks too."""

import gc
import os
import sys
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torchrec_asv.worker.cases.subject import ON_CUDA, current
from torchrec_asv.worker.instruments import memory
from torchrec_asv.worker.instruments.reports import (
    AllocationRow,
    Allocations,
    Files,
    OperatorRow,
    Operators,
)
from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.clocks import work_clock
from torchrec_asv.worker.runtime.instrument import Instrument, watching

TIMED_CALLS, LEAKING_CALLS = 2, 8
# The kernel counts a process's pages only roughly.
LEAST_INNER_BYTES = 2**19

# A path, a function and a line.
_Place = tuple[str, str, int]


class OperatorLog(Instrument[list[Any]]):
    """Logs each operator of a call. If it `weighs`, it logs tensors instead, from `setup` on."""

    def __init__(self, folder: str, weighs: bool) -> None:
        super().__init__(folder)
        self._clock, self._weighs = work_clock(), weighs
        self._sizes: dict[int, int] = {}
        self._ours: dict[str, bool] = {}

    def enter(self) -> None:
        """Follows this thread, the forks that inherit its mode, and new threads."""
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

    def report(self) -> list[Any]:
        return self.log.in_order()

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
        """Finds the running line. Autograd's threads have none, and work for the main one.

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


def _watching(weighs: bool) -> AbstractContextManager[OperatorLog]:
    subject = current()
    return watching(
        OperatorLog,
        weighs,
        new_interpreters=bool(subject.script or subject.attribute("all_cores")),
        roots_program=subject.roots_as_program(),
    )


def _files(paths: Iterable[str]) -> Files:
    return {roots.shown(path): path for path in set(paths) if path}


def by_line(fresh: bool) -> Operators:
    """Returns the operators that each line calls. Their time is that of the quicker call."""
    subject = current()
    calls = 1 if subject.is_one_shot else TIMED_CALLS
    totals: dict[Any, list[Counter[str]]] = defaultdict(lambda: [Counter() for _ in range(calls)])
    with _watching(weighs=False) as operators:
        for call in range(1, calls + 1):
            if fresh or call == 1:
                subject.set_up()
            subject.observe(partial(operators.watch, phase=call))
        for call, *key, seconds, made in operators.report():
            totals[tuple(key)][call - 1].update(calls=1, seconds=seconds, bytes=made)
    rows = []
    for (path, function, line, name), each in totals.items():
        quicker = min(each, key=lambda one: one["seconds"])
        figures = quicker["calls"], quicker["seconds"], quicker["bytes"]
        rows.append(OperatorRow(roots.shown(path), function, line, name, *figures))
    return Operators(rows, _files(path for path, *_ in totals))


def at_peak() -> Allocations:
    """Returns the tensors that a call has added when it holds the most."""
    memory.make_resident_follow_live()
    subject = current()
    with _watching(weighs=True) as operators:
        subject.set_up()
        gc.collect()
        gc.disable()
        subject.observe(operators.watch)
        return _added(operators.report(), at_end=False, calls=1)


def leaked(fresh: bool) -> Allocations:
    """Returns the tensors that each call leaves behind."""
    subject = current()
    with _watching(weighs=True) as operators:
        subject.set_up()
        for phase, calls in enumerate((2, LEAKING_CALLS)):
            operators.phase = phase
            for _ in range(calls):
                if fresh:
                    subject.set_up()
                subject.call()
            gc.collect()
        return _added(operators.report(), at_end=True, calls=LEAKING_CALLS)


def _added(events: list[Any], at_end: bool, calls: int) -> Allocations:
    """Returns the tensors of the process that adds the most."""
    by_process = defaultdict(list)
    for process, *event in events:
        by_process[process].append(event)
    options = [_added_in_process(own, at_end) for own in by_process.values()]
    added = max(
        options, key=lambda kinds: sum(size * n for (size, *_), n in kinds.items()), default={}
    )
    rows = [
        AllocationRow(
            roots.shown(path), function, line, name, shape, dtype, n / calls, size * n / calls
        )
        for (size, path, function, line, name, shape, dtype), n in added.items()
    ]
    return Allocations(rows, _files(path for _, path, *_ in added))


def _added_in_process(events: list[Any], at_end: bool) -> dict[Any, int]:
    """Counts the tensors that were gained, by size and origin."""
    alive: dict[int, tuple[Any, ...]] = {}
    changes = []
    for phase, key, size, *origin in events:
        gone = alive.pop(key, None)
        if size:
            alive[key] = size, *(tuple(part) if isinstance(part, list) else part for part in origin)
        if phase and gone:
            changes.append((gone, -1))
        if phase and size:
            changes.append((alive[key], 1))
    total = most = end = 0
    for done, (kind, sign) in enumerate(changes, 1):
        total += sign * kind[0]
        if at_end or total >= most:
            most, end = total, done
    added: Counter[Any] = Counter()
    for kind, sign in changes[:end]:
        added[kind] += sign
    return {kind: number for kind, number in added.items() if number}
