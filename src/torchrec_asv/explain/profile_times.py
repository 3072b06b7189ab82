"""The seconds in a profile, apart from what the hook that took it has cost."""

from collections.abc import Sequence
from operator import add

from torchrec_asv.worker.instruments.reports import HookCosts, Profile

# A plain line of Python takes about this part of what the hook adds to it. Its own time cannot be
# read beside that, so only what exceeds the hook's cost by the margin comes on top.
PYTHON_PART, HOOK_MARGIN = 0.1, 1.25
# The hook costs more in real code than in the loop that it was timed in.
HOOK_FACTORS = 0.6, 2.5


def is_alone(profile: Profile) -> bool:
    """Says whether no other thread or rank took part."""
    hits = [node.hits if node.kind == "line" else 0 for node in profile.nodes]
    return inclusive(profile, hits)[1] == 0


def overheads(profile: Profile, hook: HookCosts) -> list[float]:
    """Returns the hook's cost in each node."""
    nodes = profile.nodes
    costs = [0.0] * len(nodes)
    for index, node in enumerate(nodes):
        if node.kind == "line":
            costs[index] += node.hits * hook.line
        elif node.kind == "foreign":
            costs[index] += node.hits * hook.call / 2 + node.nested * hook.nested
        if node.kind in ("function", "foreign") and nodes[node.parent].kind != "root":
            costs[node.parent] += node.hits * hook.call / (2 if node.kind == "foreign" else 1)
    return costs


def without_hook(busy: float, overhead: float, python_part: float = PYTHON_PART) -> float:
    return max(0, busy - HOOK_MARGIN * overhead) + python_part * overhead


def calibrated_hook(profiles: Sequence[Profile]) -> HookCosts:
    """Returns the hook's costs with which these profiles add up to their plain calls."""
    hook = HookCosts(*(sum(p.hook[field] for p in profiles) / len(profiles) for field in range(3)))
    if not all(profile.plain and is_alone(profile) for profile in profiles):
        return hook
    nodes = [node for profile in profiles for node in profile.nodes]
    excess = sum(n.busy + n.waiting + n.faults for n in nodes) - sum(p.plain for p in profiles)
    factor = excess / (sum(sum(overheads(profile, hook)) for profile in profiles) or 1)
    factor = min(max(factor, HOOK_FACTORS[0]), HOOK_FACTORS[1])
    return HookCosts(*(factor * cost for cost in hook))


def inclusive(profile: Profile, own: Sequence[float]) -> list[float]:
    """Returns each node's figure with those of all below it."""
    totals = list(own)
    for index in range(len(totals) - 1, 0, -1):
        totals[profile.nodes[index].parent] += totals[index]
    return totals


def own_seconds(profile: Profile, hook: HookCosts) -> list[float]:
    """Returns each node's own time. Waits are left out where threads or ranks take part."""
    working, counts_waits = working_seconds(profile, hook), is_alone(profile)
    waits = (node.waiting if counts_waits else 0 for node in profile.nodes)
    return list(map(add, working, waits))


def working_seconds(profile: Profile, hook: HookCosts) -> list[float]:
    """Returns each node's own time on a core."""
    return [
        without_hook(node.busy, overhead) + node.faults
        for node, overhead in zip(profile.nodes, overheads(profile, hook), strict=True)
    ]
