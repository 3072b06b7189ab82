"""Does a change matter? What it would cost in a whole job that runs the same lines."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.explanation_records import Impact
from torchrec_asv.explain.matching import Matching, Position, Spot
from torchrec_asv.explain.profile_times import calibrated_hook, inclusive, own_seconds
from torchrec_asv.project import Project
from torchrec_asv.worker.instruments.reports import Function, HookCosts, Node, Profile

TRAINING_STEP = "dlrm_training.Step.time_step"
# The jobs, by the names of their cases.
REFERENCE_JOBS = {
    f"{TRAINING_STEP}(8, 1000, 32, 64, 5, 4, 'sparse_dist')": "a DLRM training step",
    "dlrm_serving.Scores.time_scores(26, 1000, 64, 64, 5, 'int8', 'eager')": "a DLRM serving call",
}


class Footprint(NamedTuple):
    """TorchRec's changed lines on the slower side, each with the change as a part of its time."""

    lines: dict[Position, float]
    functions: frozenset[Function]


def footprint_of(
    profile: Profile,
    side: int,
    matching: Matching,
    hook: HookCosts,
    scale: float,
    gains: Mapping[Spot, float],
    project: Project,
) -> Footprint:
    """Finds the changed lines of one side. Those that it lacks are spread over the others."""
    positions = {spot: (spot.base, spot.head)[side] for spot in gains}
    ours = {spot: p for spot, p in positions.items() if p and project.has_file(p[0])}
    elsewhere = sum(gains[spot] for spot, p in positions.items() if not p and spot.change != "none")
    here = sum(gains[spot] for spot in ours)
    net = max(0, (here + elsewhere) / here) if here else 0
    wanted = set(ours.values())
    lines = [n for n in profile.nodes if n.kind == "line" and (n.file, n.line) in wanted]
    seconds = _seconds_below(profile, hook, _position, wanted)
    parts = {
        p: net * gains[spot] / max(scale * seconds.get(p, 0), abs(gains[spot]))
        for spot, p in ours.items()
        if gains[spot]
    }
    return Footprint(parts, frozenset(node.function for node in lines))


def impact_on(case: str, job: Profile, footprint: Footprint) -> Impact:
    """Estimates what a change costs a reference job, from its profile on the footprint's side."""
    hook = calibrated_hook([job])
    total = sum(own_seconds(job, hook))

    def is_changed(node: Node) -> bool:
        return node.kind == "function" and node.function in footprint.functions

    if not (lines := _seconds_below(job, hook, _position, footprint.lines)):
        return Impact(job=REFERENCE_JOBS[case], case=case)
    inside = _seconds_below(job, hook, is_changed, [True])
    gain = sum(part * lines.get(position, 0) for position, part in footprint.lines.items()) / total
    # The base is the job without what the head has added.
    cost = gain / max(1 - gain, 0.01) if gain > 0 else gain
    return Impact(
        job=REFERENCE_JOBS[case], case=case, share=sum(inside.values()) / total, cost=cost
    )


def note_paired_jobs(comparisons: Sequence[Comparison]) -> None:
    """Replaces the estimates with a job's own ratio, where that job was itself paired."""
    costs = {
        item.case.name: item.ratio.value - 1
        for item in comparisons
        if item.ratio and item.is_decided and not item.is_unearned
    }
    for found in filter(None, (item.explanation for item in comparisons)):
        found.impacts = [
            replace(impact, cost=costs[impact.case], is_paired=True)
            if impact.case in costs and impact.share
            else impact
            for impact in found.impacts
        ]


def _position(node: Node) -> Position | None:
    return (node.file, node.line) if node.kind == "line" else None


def _seconds_below(
    profile: Profile, hook: HookCosts, key: Callable[[Node], Hashable], wanted: Collection[Hashable]
) -> dict[Hashable, float]:
    """Adds up the time in and below the nodes of each wanted key. Recursion counts once."""
    totals = inclusive(profile, own_seconds(profile, hook))
    found: dict[Hashable, float] = {}
    above: list[frozenset[Hashable]] = []
    for node, seconds in zip(profile.nodes, totals, strict=True):
        open_keys = above[node.parent] if above else frozenset()
        if (own := key(node)) in wanted and own not in open_keys and node.hits:
            found[own] = found.get(own, 0) + seconds
            open_keys |= {own}
        above.append(open_keys)
    return found
