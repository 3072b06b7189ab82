"""One run of `diff`: from two targets to their verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torchrec_asv.analysis.comparison import Comparison, Failure
from torchrec_asv.analysis.impact import note_paired_jobs
from torchrec_asv.analysis.rules import Policy, Rule
from torchrec_asv.core.console import plural, say, warn
from torchrec_asv.core.edits import Edit, Miss
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case
from torchrec_asv.diff.excuses import excuse_accepted
from torchrec_asv.diff.sides import announce_sides, cases_to_pair, compare_all, describe
from torchrec_asv.engine.options import Target
from torchrec_asv.engine.pair import Extras, Pair
from torchrec_asv.reach.plan import Plan
from torchrec_asv.reach.planning import plan_reach
from torchrec_asv.reach.surroundings import surroundings_of
from torchrec_asv.reach.traces import Traces
from torchrec_asv.reach.tree import Tree
from torchrec_asv.report.diff import Diff, Shares
from torchrec_asv.workspace.accepted_file import warn_of_cases
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.workspace import Workspace

DEFAULT_MINUTES = 5


@dataclass(frozen=True)
class Choice:
    """Which cases to measure. With no pattern and no tier, the edits choose."""

    patterns: Sequence[str]
    only_reached: bool
    minutes: float
    requires_coverage: bool = False


def run_diff(workspace: Workspace, sides: tuple[Target, Target], choice: Choice) -> Diff:
    accepted, threshold = workspace.accepted, workspace.threshold
    rule = Rule(threshold, gated=workspace.settings.gate_counts)
    announce_sides(sides)
    trees = Tree(sides[0].source), Tree(sides[1].source)
    with progress("Reading the edits"):
        edits = trees[0].edits_to(trees[1])
    has_tier = "tier" in workspace.settings.model_fields_set
    follows_edits = choice.only_reached or not (choice.patterns or has_tier)
    found = Diff(describe(sides[0]), describe(sides[1]), workspace.settings.threshold)
    found.shows_all = bool(choice.patterns)
    found.gates_counts = bool(rule.gated)
    found.requires_coverage = choice.requires_coverage
    found.stacks_differ = sides[0].stack != sides[1].stack
    if choice.only_reached and not edits:
        return found
    tier = "full" if follows_edits else workspace.settings.tier
    with open_bench(workspace, sides) as bench:
        warn_of_cases(accepted, bench.benchmarks)
        pair, offered = bench.pair(*sides), cases_to_pair(bench, sides, choice.patterns, tier)
        plan = Plan([])
        if edits:
            traces = [Traces(bench, side, tree) for side, tree in zip(sides, trees, strict=True)]
            plan = _plan(traces, offered, edits)
        optional = {c.name for c in offered if follows_edits and c.benchmark.tier == "full"}
        cases = plan.in_order(offered)
        pair.closest = {case.name for case in plan.closest(offered)}
        if not choice.only_reached:
            cases += [c for c in offered if c.name not in plan.contacts and c.name not in optional]
        # A case that may no longer run is tried whatever the time.
        names = optional.intersection(plan.contacts).difference(plan.broken)
        extras = Extras(names, replace(rule, comparisons=len(names)), 60 * choice.minutes)
        found.comparisons = compare_all(pair, cases, rule, Policy.GATE, extras)
        changed = [item for item in found.comparisons if item.has_changed]
        odd = (c for c in found.comparisons if rule.for_case(c.case).is_uneven(c) or c.has_new_leak)
        pair.explain([*changed, *(item for item in odd if not item.has_changed)], threshold)
        note_paired_jobs(found.comparisons)
        found.variables = surroundings_of(bench).set_and_read(plan.traces, sides)
        found.shares = split_shares(pair, changed, threshold)
    absent = Miss.NO_CASE if tier == "full" and not choice.patterns else Miss.NOT_SELECTED
    if all(case.benchmark.script for case in offered):
        absent = Miss.NOT_IN_SCRIPT
    tried = {item.case.name for item in found.comparisons}
    found.runs = {case.name: plan.runs(case) for case in cases}
    found.left_out = [case.name for case in cases if case.name not in tried]
    for item in found.comparisons:
        if item.values and (reason := plan.broken.get(item.case.name)):
            failure = Failure(1, debug=sides[1].debug_command(item.case))
            item.note_break(f"it broke while it was traced, only on the head: {reason}", failure)
            item.breaks_at_times |= item.case.name in plan.flaky
    excuse_accepted(workspace, sides, found.comparisons, bench.benchmarks)
    found.reach = plan.reach(offered, found.comparisons, absent)
    if both := sum(c.verdict == "failed" and "ok" not in c.statuses for c in found.comparisons):
        warn(f"{both} of the cases ran on neither side.")
    return found


def _plan(traces: Sequence[Traces], cases: Sequence[Case], edits: Sequence[Edit]) -> Plan:
    traced = [case for case in cases if case.benchmark.tier != "stack"]
    with progress("Finding the cases that reach the edits"):
        plan = plan_reach(traces[0], traces[1], traced, edits)
    reaching = f"{len(plan.contacts)} of {plural(len(cases), 'case')}"
    say(f"Definitions edited: {len(plan.edits)}. They are reached by {reaching}.")
    return plan


def split_shares(pair: Pair, changed: Sequence[Comparison], threshold: float) -> dict[str, Shares]:
    """Through the base's TorchRec on the head's stack or, where that fails, the reverse."""
    base, head = pair.base, pair.head
    shares = {}
    if base.stack.key != head.stack.key and base.source != head.source:
        for stack in (head.stack, base.stack):
            waiting = {c.case.name: c for c in changed if c.case.name not in shares}
            on_one_stack = replace(
                pair, base=Target(base.source, stack), head=Target(head.source, stack)
            )
            cases = [item.case for item in waiting.values()]
            for part in compare_all(on_one_stack, cases, Rule(threshold), Policy.ONCE):
                if part.ratio and (whole := waiting[part.case.name].ratio):
                    shares[part.case.name] = Shares(
                        part.ratio.value, whole.value / part.ratio.value
                    )
    return shares
