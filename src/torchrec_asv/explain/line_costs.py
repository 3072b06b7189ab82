"""Both sides' profiles, line by line, and what stands out from their noise."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import isclose
from typing import Literal

import numpy as np

from torchrec_asv.explain.matching import NOWHERE, Matching, Spot
from torchrec_asv.explain.profile_times import PYTHON_PART, is_alone, overheads, without_hook
from torchrec_asv.worker.instruments.reports import Function, HookCosts, Operators, Profile

# Between processes, the time of one line moves by this part of itself, and between calls by this.
PROCESS_NOISE, CALL_NOISE = 0.2, 0.4
# A line is light if it takes no longer than this many times the hook's cost.
LIGHT = 2.5
# The line's own code, as against the functions of other packages that it calls.
OWN: Function = ("", "")

Kind = Literal["busy", "waiting", "page_faults", "collector"]
KINDS: tuple[Kind, ...] = "busy", "waiting", "page_faults", "collector"


def _pair() -> np.ndarray:
    return np.zeros(2)


@dataclass
class LineCost:
    """What one line costs on both sides.

    `samples` has the seconds of each side, process and kind. All else is (base, head).
    `busy` and `overhead` are by function, and `operators` has calls, seconds and bytes. `callers`
    counts its runs under the nearest line above it that differs between the sides.
    """

    samples: np.ndarray
    busy: dict[Function, np.ndarray] = field(default_factory=lambda: defaultdict(_pair))
    overhead: dict[Function, np.ndarray] = field(default_factory=lambda: defaultdict(_pair))
    entries: tuple[Counter[object], ...] = field(default_factory=lambda: (Counter(), Counter()))
    callers: dict[Spot, np.ndarray] = field(default_factory=lambda: defaultdict(_pair))
    operators: dict[str, np.ndarray] = field(
        default_factory=lambda: defaultdict(lambda: np.zeros((3, 2)))
    )

    @property
    def runs(self) -> tuple[float, float]:
        """How often it runs. Each way in counts apart, since a long statement comes back to it."""
        base, head = (max(side.values(), default=0) for side in self.entries)
        return base, head

    @property
    def does_other_work(self) -> bool:
        """Whether it runs, or calls something, more or less often."""
        calls = [figures[0] for figures in self.operators.values()]
        return any(not isclose(*pair, rel_tol=0.02) for pair in (*self.overhead.values(), *calls))

    @property
    def is_light(self) -> bool:
        return all(map(self._is_light, self.busy))

    def _is_light(self, part: Function) -> bool:
        return bool((self.busy[part] <= LIGHT * self.overhead[part]).all())

    def parts(self, python_part: float = PYTHON_PART) -> dict[Function, np.ndarray]:
        """Returns each function's seconds. Light ones share one cost per event, with no noise."""
        parts = {}
        for part, busy in self.busy.items():
            overhead = self.overhead[part]
            if overhead.any() and self._is_light(part):
                busy = overhead * busy.sum() / overhead.sum()
            sides = zip(busy, overhead, strict=True)
            parts[part] = np.array([without_hook(*side, python_part) for side in sides])
        return parts

    def seconds(self, kind: Kind, python_part: float = PYTHON_PART) -> np.ndarray:
        if kind == "busy":
            return sum(self.parts(python_part).values(), _pair())
        return np.asarray(self.samples[:, :, KINDS.index(kind)].mean(axis=1))


class LineCosts:
    """The costs of all lines. `profiles` has each side's processes, which ran in pairs."""

    def __init__(
        self,
        profiles: Sequence[Sequence[Profile]],
        operators: Sequence[Operators],
        matching: Matching,
        hook: HookCosts,
    ) -> None:
        self.matching = matching
        self.pairs = len(profiles[0])
        self._calls = min(sum(profile.calls for profile in side) for side in profiles)
        self._is_alone = all(is_alone(profile) for side in profiles for profile in side)
        shape = 2, self.pairs, len(KINDS)
        self.lines: dict[Spot, LineCost] = defaultdict(lambda: LineCost(np.zeros(shape)))
        # How often each function is called, and where it starts.
        self.calls: dict[Function, np.ndarray] = defaultdict(_pair)
        self.starts: dict[Function, int] = {}
        for side, processes in enumerate(profiles):
            for process, profile in enumerate(processes):
                self._add(side, process, profile, hook)
            for row in operators[side].rows:
                cost = self.lines[matching.spot(side, row.file, row.line)]
                cost.operators[row.name][:, side] += row.calls, row.seconds, row.bytes

    def standing_out(self) -> Iterator[tuple[Spot, Kind, bool]]:
        """Yields what moved one way in every pair, and whether its code or work differs."""
        noise = PROCESS_NOISE / self.pairs**0.5 + CALL_NOISE / self._calls**0.5
        for spot, cost in self.lines.items():
            is_other = spot.change != "none" or cost.does_other_work
            base, head = cost.samples
            least = noise / (2 if is_other else 1) * np.minimum(base, head)
            # One side may lack the line. Then a stall in one process must not pass for its cost.
            rises, falls = (
                (gain >= least).all(0) & ((gain > 0).sum(0) >= min(2, self.pairs))
                for gain in (head - base, base - head)
            )
            for kind, is_out in zip(KINDS, rises | falls, strict=True):
                if is_out or (kind == "busy" and cost.does_other_work and cost.is_light):
                    # How long threads and ranks wait for each other is much a matter of chance.
                    is_for_peers = kind == "waiting" and not self._is_alone
                    yield spot, kind, spot.change != "none" if is_for_peers else is_other

    def _add(self, side: int, process: int, profile: Profile, hook: HookCosts) -> None:
        spots = spots_of(profile, side, self.matching)
        above = [NOWHERE] * len(spots)
        for index, (node, overhead) in enumerate(
            zip(profile.nodes, overheads(profile, hook), strict=True)
        ):
            if node.kind != "root":
                caller = spots[node.parent]
                is_other = node.kind != "line" and caller.change != "none"
                above[index] = caller if is_other else above[node.parent]
            hits, cost = node.hits / self.pairs, self.lines[spots[index]]
            cost.samples[side, process] += node.busy, node.waiting, node.faults, node.collector
            if node.kind == "line":
                cost.entries[side][node.name, node.entry] += hits  # type: ignore[assignment]
                cost.callers[above[index]][side] += hits
            elif node.kind != "root" and node.function[1] == node.name:
                function = self.matching.function(side, node.function)
                self.calls[function][side] += hits
                self.starts[function] = node.line
            if node.kind in ("line", "foreign"):
                part = OWN if node.kind == "line" else node.function
                cost.busy[part][side] += node.busy / self.pairs
                cost.overhead[part][side] += overhead / self.pairs


def spots_of(profile: Profile, side: int, matching: Matching) -> list[Spot]:
    """Returns the innermost line that is running in each node."""
    spots: list[Spot] = []
    for node in profile.nodes:
        if node.kind == "line":
            spots.append(matching.spot(side, node.file, node.line))
        else:
            spots.append(NOWHERE if node.kind == "root" else spots[node.parent])
    return spots
