"""Whether the head is right, in the cases that no pairing checks."""

from collections.abc import Sequence
from functools import partial

from torchrec_asv.compare.comparison import Comparison, NewInputs
from torchrec_asv.compare.jobs import check_side
from torchrec_asv.compare.output_jobs import fault_on_other_inputs
from torchrec_asv.compare.pair import Pair
from torchrec_asv.core.console import say
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Status
from torchrec_asv.reach.plan import Plan


def check_head(pair: Pair, plan: Plan, cases: Sequence[Case]) -> dict[str, Status]:
    """Says by name how each case ends on the head, and on the inputs that a fast path forgets.

    A trace has checked most of them already, though not those that must compile.
    """
    submit = pair.engine.submit
    ended: dict[str, Status] = {c.name: "ok" for c in cases if plan.on_head[c.name].is_checked}
    unchecked = (case for case in cases if case.name not in ended)
    runs = {c.name: submit(partial(check_side, case=c, target=pair.head)) for c in unchecked}
    # The closest case speaks for all that share its checks.
    by_checks = {c.benchmark.other_inputs: c for c in cases[::-1] if c.benchmark.other_inputs}
    check = partial(fault_on_other_inputs, base=pair.base, head=pair.head)
    others = {case.name: submit(partial(check, case=case)) for case in by_checks.values()}
    count = len(runs) + len(others)
    with progress("Running them once on the head", count, bool(count)) as advance:
        for name, run in runs.items():
            ended[name] = (side := run.result()).status
            if side.status == "failed":
                say(f"{name} fails on the head: {side.reason}")
            advance(1)
        for name, job in others.items():
            if (reason := job.result()) and ended[name] == "ok":
                ended[name] = "failed"
                say(f"{name} fails on the head: {reason}")
            advance(1)
    return ended


def doubt_unchecked_gains(comparisons: Sequence[Comparison], plan: Plan) -> None:
    """Takes "faster" from a case that met no new inputs, if the same edit lost it in another."""
    lost = [c for c in comparisons if c.verdict in ("repeated inputs only", "work put off")]
    for item in comparisons:
        is_checked = item.new_inputs and not item.new_inputs.caveat
        edits = set(plan.runs(item.case))
        witness = next((other for other in lost if edits & set(plan.runs(other.case))), None)
        if item.verdict == "faster" and witness and not is_checked:
            item.verdict = witness.verdict
            item.new_inputs = NewInputs(caveat=f"{witness.case.name} speaks for it")
