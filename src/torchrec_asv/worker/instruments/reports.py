"""What instruments report to the controller. Figures are per call of the case.

Both ends import these records, so they need neither torch nor msgspec.
"""

import re
from typing import Literal, NamedTuple

from torchrec_asv.worker.instruments.count_table import CountName

_INLINE = re.compile(r"(\.<locals>\.<\w+>)+$")

# A file and a function in it.
Function = tuple[str, str]
# The path of each source file, by the name that it is shown under.
Files = dict[str, str]


class CountSite(NamedTuple):
    """How much one line adds to a count."""

    name: CountName
    amount: int
    file: str
    function: str
    line: int
    text: str


class Node(NamedTuple):
    """A place in the call tree. `entry` tells apart the ways into a line.

    A function of other code is `foreign`: it has no lines, and counts its calls as `nested`.
    The seconds are the node's own, and `busy` has the hook's cost in it.
    """

    parent: int
    kind: Literal["root", "function", "foreign", "line"]
    name: str
    file: str
    line: int
    entry: int = 0
    hits: float = 1
    nested: float = 0
    busy: float = 0
    waiting: float = 0
    faults: float = 0
    collector: float = 0

    @property
    def function(self) -> Function:
        return self.file, outer_name(self.name)


class HookCosts(NamedTuple):
    """The seconds that the hook leaves in a line, a call, and a call inside other code."""

    line: float
    call: float
    nested: float


class Profile(NamedTuple):
    """The line times of one process's `calls`. `plain` is a call's time without the hook, or 0.

    The first node is the call, and the second holds all other threads and ranks. Parents come
    before their children.
    """

    nodes: list[Node]
    files: Files
    calls: int
    plain: float
    hook: HookCosts


class OperatorRow(NamedTuple):
    file: str
    function: str
    line: int
    name: str
    calls: float
    seconds: float
    bytes: float


class Operators(NamedTuple):
    rows: list[OperatorRow]
    files: Files


class AllocationRow(NamedTuple):
    """Tensors of one kind from one line.

    `number` is negative for those that were alive before the call, and are no longer.
    """

    file: str
    function: str
    line: int
    operator: str
    shape: tuple[int, ...] | None
    dtype: str
    number: float
    bytes: float


class Allocations(NamedTuple):
    rows: list[AllocationRow]
    files: Files


class StoredPart(NamedTuple):
    """One part of an output. A tensor's or a float's numbers lie in a file, from `start` to `end`.

    `stored_as` is numpy's type for them, and they are every `step`-th of the `shape`.
    """

    path: str
    description: str
    optional: str = ""
    stored_as: str = ""
    start: int = 0
    end: int = 0
    shape: tuple[int, ...] = ()
    step: int = 1


class Outputs(NamedTuple):
    """What some calls returned. `reading_calls` are those that it takes to read the first output.

    `faults` says by the name of an input why its check failed. A case `is_warmed` if `setup` makes
    the call itself, and `has_drawn` if it draws random numbers.
    """

    parts: list[StoredPart]
    reading_calls: int
    faults: dict[str, str]
    is_warmed: bool = False
    has_drawn: bool = False


def outer_name(name: str) -> str:
    """Gives a comprehension or a lambda the name of the function that it stands in."""
    return _INLINE.sub("", name) if name.endswith(">") else name
