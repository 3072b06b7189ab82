"""The one shape of whatever watches calls through hooks, and the function that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar, TypeVarTuple

from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.shared_log import SharedLog, run_in_new_interpreters

Report = TypeVar("Report")
Kind = TypeVar("Kind", bound="Instrument[Any]")
Options = TypeVarTuple("Options")

# The phase between the watched calls.
SETUP = 0
# An expression that gives a new interpreter's own instrument.
INSTRUMENT_THERE = "__import__('sitecustomize').instrument"

_IN_A_NEW_INTERPRETER = """\
from {kind.__module__} import {kind.__name__}

instrument = {kind.__name__}(*{arguments!a})
instrument.enter_new_interpreter()
"""


class Instrument(ABC, Generic[Report]):
    """Watches this process and those that it starts, which share its `log` and its `phase`.

    A hook that runs often reads the phase from `log.page[0]`, which takes no call.
    """

    def __init__(self, folder: str, spare_bytes: int = 0) -> None:
        self.log = SharedLog(folder, spare_bytes)

    @abstractmethod
    def enter(self) -> None:
        """Sets the hooks in this process, for its threads and forks too."""

    def enter_new_interpreter(self) -> None:
        """Sets the hooks in an interpreter that the case has started, before it runs anything."""
        self.enter()

    def exit(self) -> None:
        """Removes the hooks that would disturb the report. The others end with the process."""

    @abstractmethod
    def report(self) -> Report:
        """Returns what all the processes have seen so far."""

    @property
    def phase(self) -> int:
        return self.log.page[0]

    @phase.setter
    def phase(self, phase: int) -> None:
        self.log.page[0] = phase

    def watch(self, call: Callable[[], object], phase: int = 1) -> object:
        """Makes one call in that phase, and returns its output."""
        self.phase = phase
        try:
            return call()
        finally:
            self.phase = SETUP


@contextmanager
def watching(
    kind: Callable[[str, *Options], Kind],
    *options: *Options,
    new_interpreters: bool = True,
    roots_program: str = "",
) -> Iterator[Kind]:
    """Makes an instrument from a new folder and the options, and enters it for the block.

    Each new interpreter makes its own, so the options must be literals. It gets this process's
    roots, or those of `roots_program`. An instrument that imports torch would slow the start of
    every interpreter, and so leaves out `new_interpreters` where it can.
    """
    with roots.temporary_folder() as folder:
        instrument = kind(folder, *options)
        if new_interpreters:
            program = _IN_A_NEW_INTERPRETER.format(kind=kind, arguments=(folder, *options))
            run_in_new_interpreters(Path(folder), (roots_program or roots.as_program()) + program)
        instrument.enter()
        try:
            yield instrument
        finally:
            instrument.exit()
