"""Which entries of accepted.toml hold for one `diff`.

An entry with no commit stands for one slowdown, and lapses once the base has that.
"""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy

from torchrec_asv.accept.entries import ACCEPTED_FILE, Accepted, pinned
from torchrec_asv.accept.toml_file import commit_when_written
from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.sequential import Policy
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.console import say, warn
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.core.records import Benchmark, Case
from torchrec_asv.diff.sides import compare_all
from torchrec_asv.findings.culprits import find_culprits, open_slowdowns
from torchrec_asv.pool.targets import Target
from torchrec_asv.sources.repository import Repository
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.workspace import Workspace


def excuse_accepted(
    workspace: Workspace,
    sides: tuple[Target, Target],
    comparisons: Sequence[Comparison],
    suite: Sequence[Benchmark],
) -> None:
    """Holds each comparison against the entries that are in force."""
    commits = _commits_between(workspace, sides)

    def excuses(entry: Accepted, item: Comparison) -> bool:
        trial = copy(item)
        trial.hold_against([entry], suite, commits)
        return bool(trial.acceptances)

    def has_lapsed(entry: Accepted) -> bool:
        if entry.commit or not any(excuses(entry, item) for item in comparisons):
            return False
        cases = [c.case for c in comparisons if entry.names(c.case) or excuses(entry, c)]
        if why := _why_lapsed(workspace, entry, sides[0], cases):
            remedy = "If this slowdown is intended too, run `torchrec-asv accept`."
            warn(f"In {ACCEPTED_FILE}, the entry for {entry.case!r} has lapsed: {why}. {remedy}")
        return bool(why)

    entries = [entry for entry in workspace.accepted if not has_lapsed(entry)]
    for item in comparisons:
        item.hold_against(entries, suite, commits)


def _commits_between(workspace: Workspace, sides: tuple[Target, Target]) -> list[str]:
    """Lists the head's commit and, where an entry names a commit, all that the base lacks."""
    base, head = (side.commit for side in sides)
    if not (base and any(entry.commit for entry in workspace.accepted)):
        return [head]
    history, tree = workspace.history, workspace.checkout
    if not head and tree and tree.clone and workspace.working_tree(tree).source == sides[1].source:
        history, head = tree.clone, tree.clone.resolve("HEAD")
    if not (head and history.find(base) and history.find(head)):
        return [head]
    return [sides[1].commit, *history.text("rev-list", f"{base}..{head}").split()]


def _why_lapsed(workspace: Workspace, entry: Accepted, base: Target, cases: Sequence[Case]) -> str:
    """Says why an entry has lapsed, or returns an empty string if it holds.

    It asks the stored results, and then measures what the base has gained since the entry.
    """
    clones = workspace.history, workspace.checkout and workspace.checkout.clone
    holder = next((clone for clone in clones if clone and clone.find(base.commit)), None)
    if not (base.commit and holder):
        return ""
    culprits = find_culprits(workspace.load_history(), workspace.threshold)
    slower = open_slowdowns(effect for culprit in culprits for effect in culprit.effects)
    for taken in pinned([entry], slower):
        if taken.commit and _leads_to(holder, taken.commit, base.commit):
            return f"its slowdown came with {taken.commit[:8]}, which the base has"
    written = commit_when_written(workspace.root, entry, holder, base.commit)
    # An entry is often written for the commit that has just landed.
    start = holder.commit(holder.find(f"{written}^") or written)
    then = workspace.target_in(holder, start, base.stack.name)
    if then.source == base.source:
        return ""
    say(f"Pairing the base with {start.label}, to see whether it has the accepted slowdown.")
    rule = Rule(workspace.threshold, gated=workspace.settings.gate_counts)
    with open_bench(workspace, (then, base)) as bench:
        found = compare_all(bench.pair(then, base), cases, rule, Policy.GATE)
    if any(item.is_regression or item.is_vague or not item.values for item in found):
        return f"the base may have grown worse since {start.label}, from just before the entry"
    return ""


def _leads_to(history: Repository, earlier: str, later: str) -> bool:
    with suppress(ProgramError):
        history.run("merge-base", "--is-ancestor", earlier, later)
        return True
    return False
