"""Both sides' calls as one tree, in which the sides differ by the causes alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from torchrec_asv.core.explanation_records import Frame
from torchrec_asv.explain.causes import BASE, HEAD, short
from torchrec_asv.explain.line_costs import spots_of
from torchrec_asv.explain.matching import Matching, Spot
from torchrec_asv.explain.profile_times import own_seconds
from torchrec_asv.worker.instruments.reports import Function, HookCosts, Profile

SMALLEST_FRAME = 0.004
DEEPEST_FRAME = 40


@dataclass(eq=False)
class Branch:
    """A frame while its own time is added up, as (base, head)."""

    name: str
    place: str = ""
    seconds: list[float] = field(default_factory=lambda: [0, 0])
    calls: list[float] = field(default_factory=lambda: [0, 0])
    children: dict[Function, "Branch"] = field(default_factory=dict)

    def child(self, function: Function) -> "Branch":
        return self.children.setdefault(function, Branch(function[1]))

    def as_tree(self) -> Frame:
        """Adds each branch's time to those above it, and leaves the smallest out."""
        below = [(self, child) for child in self.children.values()]
        for _, branch in below:
            below += [(branch, child) for child in branch.children.values()]
        for parent, branch in reversed(below):
            for side in (BASE, HEAD):
                parent.seconds[side] += branch.seconds[side]
        return self._frame(SMALLEST_FRAME * max(self.seconds), DEEPEST_FRAME)

    def _frame(self, smallest: float, depth: int) -> Frame:
        shown = [c for c in self.children.values() if depth and max(c.seconds) >= smallest]
        return Frame(
            name=self.name,
            place=self.place,
            seconds=short(self.seconds),
            calls=short(self.calls),
            children=[child._frame(smallest, depth - 1) for child in shown],
        )


def merged_tree(
    profiles: Sequence[Sequence[Profile]],
    matching: Matching,
    hook: HookCosts,
    scale: float,
    gains: Mapping[Spot, float],
) -> Frame:
    """Builds the tree. The profiles place each line's time, and `gains` say how it has changed."""
    root = Branch("one call", calls=[1, 1])
    own: dict[Spot, dict[Branch, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for side, (profile, *_) in enumerate(profiles):
        placed: list[Branch] = []
        spots, seconds = spots_of(profile, side, matching), own_seconds(profile, hook)
        for node, spot, spent in zip(profile.nodes, spots, seconds, strict=True):
            branch = placed[node.parent] if placed else root
            if placed and node.kind != "line" and node.name == node.function[1]:
                file, _ = function = matching.function(side, node.function)
                branch = branch.child(function)
                branch.place = f"{file}:{node.line}" if file else ""
                branch.calls[side] += node.hits
            placed.append(branch)
            own[spot][branch][side] += scale * spent
    for spot, places in own.items():
        _spread(places, gains.get(spot, 0))
    return root.as_tree()


def _spread(places: Mapping[Branch, Sequence[float]], gain: float) -> None:
    """Adds one line's time to the branches that it ran in. Its gain goes where it grew."""
    slower, faster = (HEAD, BASE) if gain > 0 else (BASE, HEAD)
    grown = {branch: max(0, pair[slower] - pair[faster]) for branch, pair in places.items()}
    weights = grown if any(grown.values()) else dict.fromkeys(places, 1.0)
    total = sum(weights.values())
    for branch, pair in places.items():
        # What only one side ran here, to no effect, has moved.
        common = min(pair) if gain else sum(pair) / 2
        branch.seconds[faster] += common
        branch.seconds[slower] += common + abs(gain) * weights[branch] / total
