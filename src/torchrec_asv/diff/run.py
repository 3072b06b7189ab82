"""One run of `diff`: from two targets to their verdicts."""

from collections.abc import Sequence
from dataclasses import replace

from torchrec_asv.analysis.accepted import find_accepted
from torchrec_asv.analysis.comparison import Comparison
from torchrec_asv.analysis.rules import Policy
from torchrec_asv.core.console import warn
from torchrec_asv.diff.sides import compare_all, describe, open_pair
from torchrec_asv.engine.options import Target
from torchrec_asv.engine.pair import Pair
from torchrec_asv.report.diff import Diff, Shares
from torchrec_asv.workspace.workspace import Workspace


def run_diff(workspace: Workspace, sides: tuple[Target, Target], patterns: Sequence[str]) -> Diff:
    accepted = workspace.accepted
    with open_pair(workspace, sides, patterns) as (pair, cases):
        comparisons = compare_all(pair, cases, workspace.threshold, Policy.GATE)
        changed = [item for item in comparisons if item.has_changed]
        pair.explain(changed)
        shares = split_shares(pair, changed, workspace.threshold)
    for item in comparisons:
        if item.verdict == "slower" and item.ratio:
            item.accepted = find_accepted(
                accepted, item.case.name, item.ratio.value, sides[1].commit
            )
    if both := [
        item for item in comparisons if item.verdict == "failed" and "ok" not in item.statuses
    ]:
        warn(f"{len(both)} of the cases ran on neither side.")
    labels = describe(sides[0]), describe(sides[1])
    return Diff(*labels, workspace.settings.threshold, comparisons, shares)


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
            for part in compare_all(on_one_stack, cases, threshold, Policy.ONCE):
                if part.ratio and (whole := waiting[part.case.name].ratio):
                    shares[part.case.name] = Shares(
                        part.ratio.value, whole.value / part.ratio.value
                    )
    return shares
