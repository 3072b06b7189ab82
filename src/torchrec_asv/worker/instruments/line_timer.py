"""Timing each line of TorchRec, the suite and the user's code, in every thread and process.

A process adds up its figures in a file of its own, so a rank can be killed at any moment. Other
code, such as torch's, is one node from where it is entered until it returns.
"""

import gc
import mmap
import os
import sys
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.clocks import RunQueue, usage, work_clock
from torchrec_asv.worker.runtime.instrument import Instrument

# A node's figures. `NESTED` counts the calls that other code makes among itself.
HITS, BUSY, NESTED, WAITING, FAULTS, COLLECTOR = range(FIELDS := 6)
MOST_NODES = 2**22
# The roots: the call itself, and all other threads and processes.
CALL, OTHERS = 0, FIELDS
# In a longer stretch, the thread may have been off its core. Asking the kernel takes microseconds.
LONG_SECONDS = 2e-5
SCRIPTED = "TorchScript's interpreter"

_Hook = Callable[[FrameType, str, Any], Any]


class _Collections(threading.local):
    """This thread's time in the collector."""

    finished, started = 0.0, 0.0

    def seconds(self, now: float) -> float:
        return self.finished + (now - self.started if self.started else 0)


class _Meter:
    """Says what a long stretch of one thread was spent on."""

    def __init__(self, collections: _Collections) -> None:
        self._collections, self._clock, self._queue = collections, work_clock(), RunQueue()
        self._last = self._read()

    def split(self, stretch: float) -> tuple[float, float, float]:
        """Returns the seconds of computing outside the collector, of blocking, and the faults."""
        before, self._last = self._last, self._read()
        absent, queued, blocks, collecting, faults = map(float.__sub__, self._last, before)
        absent = min(max(absent, 0), stretch)
        waited = max(0, absent - queued) if blocks else 0
        return max(0, stretch - absent - collecting), waited, faults

    def _read(self) -> tuple[float, ...]:
        wall, cpu, used = time.perf_counter(), self._clock(), usage()
        blocks, faults = float(used.ru_nvcsw), float(used.ru_minflt)
        return wall - cpu, self._queue.seconds(), blocks, self._collections.seconds(cpu), faults


class LineTimer(Instrument[dict[Path, list[Any]]]):
    """Times the lines that run between `start` and `stop`.

    The phase says whether to add up, and the page's second byte whether to follow. If the case
    `is_raw`, its new interpreter calls `start` and `stop` itself.
    """

    def __init__(
        self, folder: str, is_raw: bool = False, is_ours: Callable[[str], bool] | None = None
    ) -> None:
        super().__init__(folder)
        self._is_raw = is_raw
        self._folder = folder
        self._is_ours = is_ours or (lambda path: roots.rank_of(path) is not None)
        self._collections = _Collections()
        self._clock = work_clock()
        self._open_figures()

    def enter(self) -> None:
        """Follows the collector, and the threads and forks that start from now on."""

        def in_thread(frame: FrameType, event: str, argument: object) -> Any:
            # A thread's loop may begin long before the call.
            sys.settrace(hook := self._hook(OTHERS, is_always_on=True))
            return hook(frame, event, argument)

        def in_fork() -> None:
            sys.settrace(None)
            frame: FrameType | None = sys._getframe()
            while frame:
                frame.f_trace, frame = None, frame.f_back
            self._open_figures()
            sys.settrace(self._hook(OTHERS))

        threading.settrace(in_thread)
        os.register_at_fork(after_in_child=in_fork)
        gc.callbacks.append(self._note_collection)

    def enter_new_interpreter(self) -> None:
        self.enter()
        if not self._is_raw:
            sys.settrace(self._hook(OTHERS))

    def report(self) -> dict[Path, list[Any]]:
        """Returns the nodes of each process, by the file that holds their figures."""
        by_process = defaultdict(list)
        for process, *row in self.log.in_order():
            by_process[process].append(row)
        return {Path(self._folder, process): rows for process, rows in by_process.items()}

    def start(self, adds_up: bool = True) -> None:
        """Follows this thread. A first call should not add up, since building nodes slows it."""
        self.log.page[0], self.log.page[1] = adds_up, True
        sys.settrace(self._call_hook)

    def stop(self) -> None:
        sys.settrace(None)
        self.log.page[0] = self.log.page[1] = False

    def add_wait(self, seconds: float) -> None:
        self.figures[CALL + WAITING] += seconds

    def _open_figures(self) -> None:
        self._name = uuid.uuid4().hex
        with Path(self._folder, self._name).open("w+b") as file:
            file.truncate(8 * FIELDS * MOST_NODES)
            self.figures = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
        # Only numbers, which give the collector nothing to do.
        self._nodes: dict[int, int] = {}
        self._slots = iter(range(2 * FIELDS, FIELDS * MOST_NODES, FIELDS))
        self._kept_alive: list[CodeType] = []
        self._ours: dict[str, bool] = {}
        self._call_hook = self._hook(CALL)

    def _add_node(self, key: int, parent: int, kind: str, frame: FrameType, name: str = "") -> int:
        code = frame.f_code
        self._kept_alive.append(code)
        self._nodes[key] = slot = next(self._slots)
        line = (frame.f_lineno or 0) if kind == "line" else code.co_firstlineno
        place = name or code.co_qualname, code.co_filename, line, frame.f_lasti
        self.log.append(self._name, slot, parent, kind, *place)
        return slot

    def _note_collection(self, phase: str, _: object) -> None:
        collections, now = self._collections, self._clock()
        if phase == "stop" and collections.started:
            collections.finished += now - collections.started
            if self.log.page[0]:
                self.figures[CALL + COLLECTOR] += now - collections.started
        collections.started = now if phase == "start" else 0

    def _hook(self, root: int, is_always_on: bool = False) -> _Hook:
        """Makes one thread's hook. Its own time, between its two readings, goes to no node."""
        figures, nodes, ours, phase = self.figures, self._nodes, self._ours, self.log.page
        clock, meter, add_node = time.perf_counter, _Meter(self._collections), self._add_node
        callers: list[tuple[int, int, FrameType | None, bool]] = []
        here = function = root
        current: FrameType | None = None
        is_foreign, left_at = True, 0.0

        def charge_long(stretch: float) -> None:
            busy, waited, faults = meter.split(stretch)
            if phase[0] and here != root:
                figures[here + BUSY] += busy
                figures[here + WAITING] += waited
                figures[here + FAULTS] += faults

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal here, function, current, is_foreign, left_at
            if not (phase[1] or is_always_on):
                return None
            code = frame.f_code
            if (is_ours := ours.get(code.co_filename)) is None:
                is_ours = ours[code.co_filename] = self._is_ours(code.co_filename)
            if is_foreign and not is_ours:
                figures[here + NESTED] += phase[0]
                return None
            now = clock()
            if now - left_at > LONG_SECONDS:
                charge_long(now - left_at)
            elif phase[0]:
                figures[here + BUSY] += now - left_at
            callers.append((here, function, current, is_foreign))
            current, is_foreign = frame, not is_ours
            if is_foreign and _calls_a_scripted_module(frame):
                key, name = (id(code) + 1 << 32) + here, SCRIPTED
            else:
                key, name = (id(code) << 32) + here, ""
            function = nodes.get(key) or add_node(
                key, here, "function" if is_ours else "foreign", frame, name
            )
            figures[function + HITS] += phase[0]
            if is_foreign:
                here, frame.f_trace_lines = function, False
            if (left_at := clock()) - now > LONG_SECONDS:
                meter.split(0)
                left_at = clock()
            return on_event

        def on_event(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal here, function, current, is_foreign, left_at
            now = clock()
            if frame is not current:  # A generator keeps the hook of its first run.
                return None
            if now - left_at > LONG_SECONDS:
                charge_long(now - left_at)
            elif phase[0]:
                figures[here + BUSY] += now - left_at
            if event == "line":
                key = -(frame.f_lasti << 32) - function
                here = nodes.get(key) or add_node(key, function, "line", frame)
                figures[here + HITS] += phase[0]
            elif event == "return":
                here, function, current, is_foreign = callers.pop()
            if (left_at := clock()) - now > LONG_SECONDS:
                meter.split(0)
                left_at = clock()
            return None

        return on_call


def _calls_a_scripted_module(frame: FrameType) -> bool:
    """Spots a scripted module. No hook sees into one, so its time would pass for the call's."""
    if frame.f_code.co_name != "_wrapped_call_impl":
        return False
    return isinstance(frame.f_locals["self"], sys.modules["torch"].jit.ScriptModule)
