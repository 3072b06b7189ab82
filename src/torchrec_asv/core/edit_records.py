"""The records of what a change edits, and of how far the cases reach it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

from msgspec import Struct

from torchrec_asv.worker.instruments.instruction_watch import Span
from torchrec_asv.worker.instruments.places import Place

# "module" is what a file runs on import, and "file" one that cannot be read as Python.
Kind = Literal["function", "class", "value", "module", "imports", "file"]


class Role(Enum):
    """What it says of an edit that one of its statements ran."""

    WORKS = auto()
    # A new branch's condition, or an import. It does not stand for the work that follows it.
    PREPARES = auto()
    # It only raises, warns or logs, or has nothing to run.
    SILENT = auto()


class Statement(NamedTuple):
    span: Span
    role: Role


def encloses(outer: Span, inner: Span) -> bool:
    return outer[:2] <= inner[:2] and inner[2:] <= outer[2:]


class Edit(Struct, frozen=True):
    """A definition that differs between two versions of a file.

    `statements` are the removed and the added ones. `line` is on the head, if it is there.
    `conditions_call` has the names that the conditions of its new branches call, and `calls` those
    that any of the statements call.
    """

    kind: Kind
    name: str
    file: str
    line: int
    statements: tuple[frozenset[Statement], frozenset[Statement]] = (frozenset(), frozenset())
    is_on_both_sides: bool = True
    conditions_call: frozenset[str] = frozenset()
    calls: frozenset[str] = frozenset()

    @property
    def place(self) -> Place:
        return self.file, self.name

    @property
    def is_support(self) -> bool:
        """Whether it is an import or a new constant, which only serves other edits."""
        return self.kind == "imports" or (self.kind == "value" and not self.is_on_both_sides)

    @property
    def work(self) -> frozenset[tuple[int, Span]]:
        """The statements that must run for it to be measured, each with its side, 0 or 1."""
        sides = enumerate(self.statements)
        return frozenset((at, s.span) for at, side in sides for s in side if s.role is Role.WORKS)


class Miss(Enum):
    """Why an edit was not measured, from the nearest miss to the farthest."""

    TOO_NOISY = auto()
    OUT_OF_TIME = auto()
    NEEDS_STACK = auto()
    TEST_FAILS = auto()
    NO_VALUE = auto()
    NOT_TIMED = auto()
    OTHER_LINES = auto()
    NOT_READ = auto()
    SETUP_ONLY = auto()
    IMPORT_ONLY = auto()
    NOT_SELECTED = auto()
    NOT_IN_SCRIPT = auto()
    NO_CASE = auto()
    NO_CASE_OF_YOURS = auto()
    NEEDS_GPU = auto()
    UNREADABLE = auto()

    @property
    def leaves_open(self) -> bool:
        """Whether a case could have measured the edit."""
        return self in (Miss.TOO_NOISY, Miss.OUT_OF_TIME, Miss.NEEDS_STACK, Miss.TEST_FAILS)

    @property
    def lacks_a_case(self) -> bool:
        """Whether no case could have, though a test might."""
        return Miss.NOT_TIMED.value <= self.value < Miss.NEEDS_GPU.value


@dataclass(frozen=True)
class EditReach:
    """An edit, and the `cases` that measured it or, with a `miss`, came nearest to it.

    Of an edit that was measured in part, `lines_not_run` has the removed and the added lines.
    """

    edit: Edit
    cases: list[str]
    miss: Miss | None = None
    lines_not_run: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())


class CommitReach(Struct, frozen=True):
    """The existing library functions that a commit edits, and those that no timed call enters.

    With none, the commit edits only other code, of which no case runs any. The code of those that
    `need_gpu` shows that no CPU can run their edits.
    """

    commit: str
    edited: frozenset[Place]
    not_run: frozenset[Place]
    need_gpu: frozenset[Place] = frozenset()

    @property
    def is_reached(self) -> bool:
        return self.not_run != self.edited

    @property
    def is_for_gpus(self) -> bool:
        return not self.is_reached and self.need_gpu >= self.edited > frozenset()


def join_reach(records: Iterable[CommitReach]) -> dict[str, CommitReach]:
    """Joins the records of each commit. A function counts as run if any sweep has run it."""
    joined: dict[str, CommitReach] = {}
    for item in records:
        not_run = item.not_run & joined.get(item.commit, item).not_run
        joined[item.commit] = CommitReach(item.commit, item.edited, not_run, item.need_gpu)
    return joined


class Functions(Struct, frozen=True):
    """By file, the functions that a `case`'s timed calls enter at a commit of that `date`.

    With no case, they are all that the library defines there.
    """

    case: str
    date: int
    by_file: dict[str, list[str]]

    @classmethod
    def of(cls, case: str, date: int, places: Iterable[Place]) -> "Functions":
        by_file: dict[str, list[str]] = {}
        for file, name in sorted(places):
            by_file.setdefault(file, []).append(name)
        return cls(case, date, by_file)

    @property
    def places(self) -> frozenset[Place]:
        return frozenset((file, name) for file, names in self.by_file.items() for name in names)


def latest_functions(records: Iterable[Functions]) -> dict[str, Functions]:
    return {item.case: item for item in sorted(records, key=lambda item: item.date)}


@dataclass
class Coverage:
    """How far cases reach a range of so many `commits`. Those in `editing` edit a function."""

    commits: int
    editing: list[CommitReach]
    # The commits that edit only other code, of which no case runs any.
    unseen: list[CommitReach] = field(default_factory=list)
    # Where each function was when it was last edited.
    lines: dict[Place, int] = field(default_factory=dict)
    # If tests were looked for: how many were tried, and the commits that only they reach.
    tests_tried: int | None = None
    by_tests: int = 0

    @property
    def reached(self) -> int:
        return sum(item.is_reached for item in self.editing)
