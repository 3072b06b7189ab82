"""Splitting a change between the code and the stack, where both differ."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.pair import Pair
from torchrec_asv.compare.sequential import Policy
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.diff.sides import compare_all
from torchrec_asv.diff.summary import Shares
from torchrec_asv.pool.targets import Target
from torchrec_asv.stacks.table import Stack


def split_shares(pair: Pair, changed: Sequence[Comparison], threshold: float) -> dict[str, Shares]:
    """Splits each change between TorchRec and the stack.

    It pairs both sources on the head's stack or, where that fails, on the base's.
    """
    base, head = pair.base, pair.head
    shares = {}
    if base.stack.key != head.stack.key and base.source != head.source:
        for stack in (head.stack, base.stack):
            waiting = {c.case.name: c for c in changed if c.case.name not in shares}
            on_one_stack = replace(pair, base=_moved(base, stack), head=_moved(head, stack))
            cases = [item.case for item in waiting.values()]
            for part in compare_all(on_one_stack, cases, Rule(threshold), Policy.ONCE):
                if part.ratio and (whole := waiting[part.case.name].ratio):
                    shares[part.case.name] = Shares(
                        part.ratio.value, whole.value / part.ratio.value
                    )
    return shares


def _moved(target: Target, stack: Stack) -> Target:
    """Puts a target on another stack, with its own variables and release of TorchRec."""
    own = {"variables": target.stack.variables, "torchrec": target.stack.torchrec}
    return replace(target, stack=structs.replace(stack, **own))
