"""What workers report of one target, for an explanation. Figures are per call of the case."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct

# A plain line of Python takes about this part of what the hook adds to it. Its own time cannot be
# read beside that, so only what exceeds the hook's cost by the margin comes on top.
PYTHON_PART, HOOK_MARGIN = 0.1, 1.25
# The hook costs more in real code than in the loop that it was timed in.
HOOK_FACTORS = 0.6, 2.5

_INLINE = re.compile(r"(\.<locals>\.<\w+>)+$")

# A file and a function in it.
Function = tuple[str, str]


class Node(Struct, array_like=True):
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
    line: float
    call: float
    nested: float


class Profile(Struct, dict=True):
    """One process's `calls`. `plain` is a call's time without the hook, or 0 if unknown.

    The first node is the call, and the second holds all other threads and ranks. Parents come
    before their children. `files` has the paths of the sources.
    """

    nodes: list[Node]
    files: dict[str, str]
    calls: int
    plain: float
    hook: HookCosts

    @cached_property
    def is_alone(self) -> bool:
        """Whether no other thread or rank took part."""
        return inclusive(self, [node.hits * (node.kind == "line") for node in self.nodes])[1] == 0

    def overheads(self, hook: HookCosts) -> list[float]:
        """The hook's cost in each node."""
        costs = [0.0] * len(self.nodes)
        for index, node in enumerate(self.nodes):
            if node.kind == "line":
                costs[index] += node.hits * hook.line
            elif node.kind == "foreign":
                costs[index] += node.hits * hook.call / 2 + node.nested * hook.nested
            if node.kind in ("function", "foreign") and self.nodes[node.parent].kind != "root":
                costs[node.parent] += node.hits * hook.call / (2 if node.kind == "foreign" else 1)
        return costs


class OperatorRow(NamedTuple):
    file: str
    function: str
    line: int
    name: str
    calls: float
    seconds: float
    bytes: float


class Operators(Struct):
    rows: list[OperatorRow] = []
    files: dict[str, str] = {}


class AllocationRow(NamedTuple):
    """`number` is negative for tensors that were alive before the call, and are no longer."""

    file: str
    function: str
    line: int
    operator: str
    shape: tuple[int, ...] | None
    dtype: str
    number: float
    bytes: float


class Allocations(Struct):
    rows: list[AllocationRow]
    files: dict[str, str]


def outer_name(name: str) -> str:
    """A comprehension or a lambda counts as the function that it stands in."""
    return _INLINE.sub("", name) if name.endswith(">") else name


def without_hook(busy: float, overhead: float, python_part: float = PYTHON_PART) -> float:
    return max(0, busy - HOOK_MARGIN * overhead) + python_part * overhead


def calibrated_hook(profiles: Sequence[Profile]) -> HookCosts:
    """The costs with which these profiles add up to their plain calls."""
    hook = HookCosts(*(sum(p.hook[field] for p in profiles) / len(profiles) for field in range(3)))
    if not all(profile.plain and profile.is_alone for profile in profiles):
        return hook
    nodes = [node for profile in profiles for node in profile.nodes]
    excess = sum(n.busy + n.waiting + n.faults for n in nodes) - sum(p.plain for p in profiles)
    factor = excess / (sum(sum(profile.overheads(hook)) for profile in profiles) or 1)
    factor = min(max(factor, HOOK_FACTORS[0]), HOOK_FACTORS[1])
    return HookCosts(*(factor * cost for cost in hook))


def inclusive(profile: Profile, own: Sequence[float]) -> list[float]:
    """Each node's figure with those of all below it."""
    totals = list(own)
    for index in range(len(totals) - 1, 0, -1):
        totals[profile.nodes[index].parent] += totals[index]
    return totals


def own_seconds(profile: Profile, hook: HookCosts) -> list[float]:
    """Where threads or ranks wait for each other, the waits are left out."""
    waits = profile.is_alone
    return [
        without_hook(node.busy, overhead) + node.faults + node.waiting * waits
        for node, overhead in zip(profile.nodes, profile.overheads(hook), strict=True)
    ]
