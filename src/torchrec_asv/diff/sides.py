"""From the arguments of `diff` and `explain` to the two targets, ready to be paired."""

import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.earning import earned
from torchrec_asv.compare.pair import Pair
from torchrec_asv.compare.sequential import Policy
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.numbers import format_interval, format_ratio
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case
from torchrec_asv.core.secrets import without_secrets
from torchrec_asv.diff.configurations import Configuration
from torchrec_asv.explain.explanation_text import describe_comparison
from torchrec_asv.pool.targets import Target
from torchrec_asv.sources.checkout import Checkout
from torchrec_asv.sources.own_code import with_scripts_of
from torchrec_asv.workspace.bench import Bench
from torchrec_asv.workspace.workspace import Workspace

# A case that takes longer than this shows its estimate so far, and again after each such time.
ESTIMATE_EVERY_SECONDS = 5


def resolve_sides(
    workspace: Workspace,
    base: str,
    head: str | None,
    stacks: Sequence[str | None],
    configurations: Sequence[Configuration] = (Configuration(), Configuration()),
) -> tuple[Target, Target]:
    if any(item.arguments for item in configurations) and not workspace.scripts:
        raise UserError("--base-args and --head-args are for a script. Name it with --script.")
    sides = _targets(workspace, base, head, stacks)
    own = [side.source.own for side in sides if side.source.own]
    if len(own) == 1 and not own[0].copy:
        raise UserError(
            "One side is your own repository, and the other is TorchRec alone. To compare two "
            "releases, name both as pypi:VERSION. To run your code on one, add --torchrec VERSION."
        )
    if len(own) == 1:
        workspace.hold_scripts_still()
        sides = _targets(workspace, base, head, stacks)
    for side in sides:
        if side.source.refusal:
            raise UserError(f"{side.label} cannot be measured: {side.source.refusal}.")
    if workspace.settings.torchrec and any(s.commit and not s.held_release for s in sides):
        raise UserError("This code has its own TorchRec. Leave out --torchrec, or that setting.")
    before, after = (side.source for side in sides)
    return (
        configurations[0].applied_to(
            replace(sides[0], source=with_scripts_of(before, after, "head"))
        ),
        configurations[1].applied_to(
            replace(sides[1], source=with_scripts_of(after, before, "base"))
        ),
    )


def _targets(
    workspace: Workspace, base: str, head: str | None, stacks: Sequence[str | None]
) -> tuple[Target, Target]:
    base_stack, head_stack = (stack or "" for stack in stacks)
    if head is None and ".." in base and not base.startswith((".", "/")):
        start, dots, head = base.partition("..." if "..." in base else "..")
        head = head or "HEAD"
        base = workspace.history.merge_base(start, head) if dots == "..." else start
    if head is None:
        tree = _working_tree(workspace)
        first = _beside(workspace, tree, base, base_stack, is_implied=True)
        return first, workspace.working_tree(tree, head_stack)
    return _side(workspace, base, base_stack, head), _side(workspace, head, head_stack, base)


def _side(workspace: Workspace, spec: str, stack: str, other: str) -> Target:
    folder = workspace.folder_named(other)
    if folder and (tree := workspace.checkout) and folder.is_relative_to(tree.top):
        return _beside(workspace, tree, spec, stack, is_implied=False)
    return workspace.target(spec, stack)


def _beside(
    workspace: Workspace, tree: Checkout, spec: str, stack: str, is_implied: bool
) -> Target:
    """Resolves what a working tree is compared with. A revision is first of all its clone's."""
    if spec.startswith(("pypi:", "stack:", ".", "/", "~")):
        return workspace.target(spec, stack)
    if tree.clone and tree.clone.find(spec):
        return workspace.target_in(tree.clone, tree.clone.commit(spec), stack)
    target, history = workspace.target(spec, stack), workspace.history
    if is_implied and target.commit and history.path != tree.top and not history.is_fixed(spec):
        raise UserError(
            f"The working tree in {tree.top} has no revision {spec!r}, and {history.name} is "
            f"another repository. To compare across them, name both: {spec} {tree.top}"
        )
    return target


def _working_tree(workspace: Workspace) -> Checkout:
    if workspace.checkout:
        return workspace.checkout
    if (workspace.history.path / ".git").exists():
        return Checkout(workspace.project, workspace.history.path, workspace.history)
    raise UserError("There is no working tree here. Name a second target, or run this in a clone.")


def describe(target: Target) -> str:
    release = [f"TorchRec {target.held_release}"] if target.held_release else []
    variables = without_secrets(map("=".join, target.stack.variables))
    arguments = [shlex.join(without_secrets(target.arguments))] if target.arguments else []
    extras = ", ".join([*release, *variables, *arguments])
    return f"{target.label} on stack {target.stack}" + (f", with {extras}" if extras else "")


def announce_sides(sides: tuple[Target, Target]) -> None:
    for name, side in zip(("Base", "Head"), sides, strict=True):
        say(f"{name}: {describe(side)}")
        say(f"      {side.source.origin}")


def cases_to_pair(
    bench: Bench, sides: tuple[Target, Target], patterns: Sequence[str], tier: str = ""
) -> list[Case]:
    if sides[0].held_release != sides[1].held_release:
        bench.runs_the_suite = True
    selected = bench.select(patterns, sides[0].stack.key != sides[1].stack.key, tier)
    cases = [case for case in selected if case.decides or case.metric == "instructions"]
    if not cases:
        raise UserError("-b matches only counts. They come with a change: select its time.")
    return cases


@dataclass
class Tally:
    """What is known of each case by name, for a caller that may be interrupted."""

    estimates: dict[str, Comparison] = field(default_factory=dict)
    verdicts: dict[str, Comparison] = field(default_factory=dict)


def compare_all(
    pair: Pair,
    cases: Sequence[Case],
    rule: Rule,
    policy: Policy,
    tally: Tally | None = None,
    checks_outputs: bool = False,
) -> list[Comparison]:
    """Compares the cases, and gives them in their order."""
    tally, shown_at = tally or Tally(), dict[str, float]()

    def note(estimate: Comparison) -> None:
        name, now = estimate.case.name, time.monotonic()
        tally.estimates[name] = estimate
        ratio = estimate.ratio
        if ratio and now - shown_at.setdefault(name, now) > ESTIMATE_EVERY_SECONDS:
            shown_at[name] = now
            interval = format_interval(ratio.low, ratio.high)
            say(f"{name}: so far {format_ratio(ratio.value)} ({interval})")

    def keep_until_checked(timed: Comparison) -> None:
        tally.estimates[timed.case.name] = timed if timed.is_regression else rule.cut_short(timed)

    rule = replace(rule, comparisons=len(tally.verdicts) + len(cases))
    found = pair.compare(cases, rule, policy, note)
    if checks_outputs:
        found = earned(pair, found, keep_until_checked)
    with progress("Measuring", len(cases), is_shown=bool(cases)) as advance:
        for number, comparison in enumerate(found, 1):
            tally.verdicts[comparison.case.name] = comparison
            say(f"[{number}/{len(cases)}] {describe_comparison(comparison)}")
            advance(1)
    return [tally.verdicts[case.name] for case in cases]
