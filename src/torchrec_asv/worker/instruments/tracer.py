"""Noting what a tree's code does, in every thread and in every process that we start."""

import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from dis import Instruction
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, Literal

from torchrec_asv.worker.instruments.instruction_watch import (
    InstructionWatch,
    module_read_by,
    name_read_by,
    span_of,
    words_in,
)
from torchrec_asv.worker.instruments.places import ANYWHERE, MODULE, Enter, Place, place_in_tree
from torchrec_asv.worker.runtime import inputs, roots
from torchrec_asv.worker.runtime.instrument import SETUP, Instrument

if TYPE_CHECKING:
    from torchrec_asv.worker.instruments.ledger import Ledger

# Objects lie at least this far apart, so an object's id plus a phase is unique.
PHASES = 8

Fact = Literal["place", "span", "read", "module", "word", "variable", "file", "import"]
Facts = dict[tuple[int, Fact], set[Any]]


class Tracer(Instrument[Facts]):
    """Notes each function, each instruction of the `watched` ones, and reads of the `names`.

    What an import runs is left out of the last two, unless the trace is `of_import`.
    """

    def __init__(
        self, folder: str, watched: list[Place], names: list[str], of_import: bool
    ) -> None:
        super().__init__(folder, spare_bytes=8 * PHASES * len(watched))
        self._of_import = of_import
        self._names = set(names)
        self._watched = {(path, name): index for index, (path, name) in enumerate(watched)}
        self._seconds = self.log.spare.cast("d")
        self._known: dict[int, Enter | None] = {}
        self._kept_alive: list[CodeType] = []
        self._noted: set[tuple[object, ...]] = set()
        self._depths = [0] * len(watched)
        self._hooks = ExitStack()
        self.ledger: Ledger | None = None

    def enter(self) -> None:
        known, shared = self._known, self.log.page

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            try:
                enter = known[id(frame.f_code) + shared[0]]
            except KeyError:
                enter = self._first_sight(frame, shared[0])
            return enter and enter(frame)

        variables = inputs.watching_variables(lambda read: self._note(SETUP, "variable", *read))
        self._hooks.enter_context(variables)
        inputs.watch_files(lambda *opened: self._note(SETUP, "file", *opened))
        # Python 3.12 reports no instruction unless some frame has asked before the hook is set.
        sys._getframe().f_trace_opcodes = True
        threading.settrace(on_call)
        sys.settrace(on_call)

    def enter_new_interpreter(self) -> None:
        """Waits for our own code, since the hook would triple the time of importing torch."""
        is_started = False

        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            nonlocal is_started
            if event == "import":
                self._note(self.phase, "import", arguments[0])
            file = getattr(arguments[0], "co_filename", "") if event == "exec" else ""
            if file and not is_started and roots.rank_of(file) is not None:
                is_started = True
                self.enter()

        sys.addaudithook(on_event)

    def exit(self) -> None:
        threading.settrace(None)
        sys.settrace(None)
        self._hooks.close()

    def report(self) -> Facts:
        """Gives what was noted, by phase and kind. What belongs to no phase is under `SETUP`."""
        found = defaultdict(set)
        for (phase, kind, *fact), _ in self.log.rows():
            found[phase, kind].add(tuple(fact))
        return found

    def seconds(self, phase: int, place: Place) -> float:
        """Gives the time in a watched function, with all that it calls."""
        return self._seconds[self._watched[place] * PHASES + phase]

    def _first_sight(self, frame: FrameType, phase: int) -> Enter | None:
        code, enter = frame.f_code, None
        if roots.rank_of(code.co_filename) is not None:
            if self.ledger:  # This is where a rank learns that the phase has changed.
                self.ledger.follow(phase)
            place = place_in_tree(code)
            if place and place[1] == MODULE:
                self._note(SETUP, "module", place[0])
            if place and phase == SETUP and is_importing(frame):
                return None  # Which case happens to import a module says nothing about it.
            if place:
                self._note(phase, "place", *place)
            words = words_in(code)
            self._note(SETUP, "word", *sorted(words))
            if place in self._watched or not words.isdisjoint(self._names):
                enter = self._watcher(code, phase, place)
            if place and self.ledger:
                enter = self.ledger.counting(phase, place, enter)
        self._kept_alive.append(code)
        self._known[id(code) + phase] = enter
        return enter

    def _watcher(self, code: CodeType, phase: int, place: Place | None) -> Enter:
        """Makes the hook for one function. Its `place` is None if it lies outside the tree."""
        index, depths = self._watched.get(place) if place else None, self._depths
        started = 0.0

        def note(instruction: Instruction, frame: FrameType) -> None:
            if place and index is not None:
                self._note(phase, "span", *place, *span_of(instruction))
            if (name := name_read_by(instruction)) in self._names:
                self._note(phase, "read", _file_of(module_read_by(instruction, frame)), name)

        watch = InstructionWatch(
            code, lambda item: index is not None or name_read_by(item) in self._names, note
        )

        def on_event(frame: FrameType, event: str, argument: object) -> Any:
            if event != "return":
                watch.see(frame, event)
            elif index is not None:
                depths[index] -= 1
                if not depths[index] and started:
                    self._seconds[index * PHASES + phase] += time.perf_counter() - started
            return on_event

        def enter(frame: FrameType) -> Any:
            nonlocal started
            if place and not self._of_import and is_importing(frame):
                return None
            if index is not None:
                if not depths[index]:
                    started = time.perf_counter()
                depths[index] += 1
            frame.f_trace = on_event  # Python 3.13 wants the hook before it is asked for more.
            watch.see(frame, "call")
            return on_event

        return enter

    def _note(self, phase: int, kind: Fact, *fact: object) -> None:
        if (row := (phase, kind, *fact)) not in self._noted:
            self._noted.add(row)
            self.log.append(*row)


def _file_of(module: dict[str, Any] | None) -> str:
    """Names the file that a value is read from. A user's module may have it from any file."""
    file = str(module.get("__file__")) if module else ANYWHERE
    return ANYWHERE if roots.rank_of(file) else file.removeprefix(f"{roots.tree()}/")


def is_importing(frame: FrameType | None) -> bool:
    """Says whether a library is being imported. A benchmark's own module counts as `setup`."""
    module = ""
    while frame and frame.f_code.co_name != "_find_and_load":
        module = frame.f_code.co_filename if frame.f_code.co_name == MODULE else module
        frame = frame.f_back
    return frame is not None and not roots.rank_of(module)
