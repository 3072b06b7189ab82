"""The record of what one case, or an import, ran and read."""

import hashlib
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from torchrec_asv.core.edit_records import encloses
from torchrec_asv.core.records import Status
from torchrec_asv.worker.instruments.instruction_watch import Span
from torchrec_asv.worker.instruments.places import Place


class Questions(NamedTuple):
    """Asks what runs inside the `watched` functions, and which of the `names` are read.

    A trace that `is_long` follows enough calls to see what only some of them run.
    """

    watched: frozenset[Place] = frozenset()
    names: frozenset[str] = frozenset()
    is_long: bool = False


class Watched(msgspec.Struct, frozen=True, dict=True, array_like=True):
    """The instructions of a function that the timed calls run, and its share of their time."""

    place: Place
    spans: frozenset[Span]
    share: float

    def ran(self, statement: Span) -> bool:
        lines = range(statement[0], statement[2] + 1)
        return any(encloses(statement, span) for line in lines for span in self._by_line[line])

    @cached_property
    def _by_line(self) -> dict[int, list[Span]]:
        by_line = defaultdict(list)
        for span in self.spans:
            by_line[span[0]].append(span)
        return by_line


class Work(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What one function does in a case's first calls, with the operators that it leads to.

    `form` sums up their names and their inputs' shapes, types and strides, and `data` the values.
    """

    place: Place
    calls: int = 0
    operators: int = 0
    form: int = 0
    data: int = 0
    nanoseconds: int = 0


class Trace(msgspec.Struct, frozen=True, dict=True, kw_only=True):
    status: Status = "failed"
    reason: str = ""
    transient: bool = False
    # The functions that the timed calls run, and those that run only before them.
    timed: frozenset[Place] = frozenset()
    setup: frozenset[Place] = frozenset()
    # The functions that only later calls of a loop run.
    rare: frozenset[Place] = frozenset()
    # The top-level names that all these use, the files that can affect them, and a hash of it all.
    code: str = ""
    names: frozenset[Place] = frozenset()
    files: frozenset[str] = frozenset()
    # The files of the tree that were imported or opened.
    loaded: frozenset[str] = frozenset()
    # Every name in the code that ran, with spaces between. As a set it would load slowly.
    words: str = ""
    # What was asked, and the answers.
    asked: Questions = Questions()
    watched: tuple[Watched, ...] = ()
    reads: frozenset[Place] = frozenset()
    earlier_reads: frozenset[Place] = frozenset()
    # Empty for a case whose operators cannot be watched, such as a whole program.
    work: tuple[Work, ...] = ()
    peak_bytes: int = 0
    # A call's time under the trace, and whether it would run scripted or compiled.
    seconds: float = 0
    is_compiled: bool = False
    # Whether it ran as it would be timed, on this very tree, and its output was right.
    is_checked: bool = False
    # The variables that were read, and whether each is a library's. Then the user's own files.
    variables: dict[str, bool] = {}
    inputs: tuple[str, ...] = ()
    # A digest of how those stood. The trace holds while it is the same.
    surroundings: str = ""
    # The files of data that even the shortest trace reads.
    data: tuple[str, ...] = ()
    # For an import, a digest of each value that it left behind, by file and name.
    state: dict[str, dict[str, str]] = {}

    @cached_property
    def places(self) -> frozenset[Place]:
        return self.timed | self.setup | self.rare

    @cached_property
    def mentions(self) -> frozenset[str]:
        return frozenset(self.words.split())

    @cached_property
    def by_place(self) -> dict[Place, Watched]:
        return {item.place: item for item in self.watched}

    @cached_property
    def work_at(self) -> dict[Place, Work]:
        return {item.place: item for item in self.work}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.msgpack.encode(self, order="deterministic")).hexdigest()[:24]

    def concerning(self, questions: Questions) -> Questions:
        """Leaves out what this code never comes near."""
        names = questions.names and questions.names & self.mentions
        watched = questions.watched & self.timed | questions.watched & self.rare
        return Questions(watched, names, questions.is_long)

    def on_other_lines(self) -> "Trace":
        """Gives what still holds where the same code stands elsewhere in its files."""
        if not (self.asked.watched or self.is_checked):
            return self
        asked = self.asked._replace(watched=frozenset())
        return replace(self, watched=(), asked=asked, is_checked=False)

    def answers(self, questions: Questions) -> bool:
        new, old = self.concerning(questions), self.asked
        return new.watched <= old.watched and new.names <= old.names and new.is_long <= old.is_long
