"""Edited lines that a switch keeps from running. TorchRec's own are turned on, and others named."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from torchrec_asv.code.guards import guards_of, text_behind
from torchrec_asv.core.edit_records import Edit
from torchrec_asv.core.records import Case
from torchrec_asv.pool.targets import Target
from torchrec_asv.reach.contacts import Contact, contacts_in
from torchrec_asv.reach.plan import Plan
from torchrec_asv.reach.target_files import Tree
from torchrec_asv.reach.trace_records import Questions
from torchrec_asv.reach.traces import Traces
from torchrec_asv.worker.runtime.inputs import FEATURE_VARIABLE
from torchrec_asv.workspace.bench import Bench

# A variable is a switch if its default is off, or if it is compared with 1.
_VARIABLE = re.compile(r"'(TORCHREC_(?!ASV_)\w+)'(?:, (?:0|False|'(?:0|[Ff]alse)?')\)|\) == '1')")
_FEATURE = re.compile(r"'(pytorch/torchrec:\w+)', (?:default=)?False\)")
# So many of the cases that enter the edits are traced with a switch on, and so many are timed.
CASES_TRACED, CASES_TIMED = 4, 2


class Behind(NamedTuple):
    """What may keep edited lines from running: TorchRec's `switches`, and `other` variables."""

    switches: dict[str, list[Edit]]
    others: dict[str, list[Edit]]


class Switched(NamedTuple):
    """Both sides with a switch on, and the cases that then run more of the edits.

    If it `is_new`, the base has no such path, so a cost there is no regression.
    """

    sides: tuple[Target, Target]
    cases: list[Case]
    contacts: dict[str, dict[Edit, Contact]]
    is_new: bool


def behind_switches(plan: Plan, head: Tree) -> Behind:
    found = Behind({}, {})
    for edit in plan.edits:
        entering = _entering(plan, edit)
        lines = [span[0] for side, span in plan.not_run(edit, entering) if side == 1]
        if not (entering and lines):
            continue
        guards = [guard for line in lines for guard in guards_of(head.read(edit.file) or b"", line)]
        text = text_behind(head.read, edit.file, guards)
        read = {name for case in entering for name in plan.on_head[case].variables}
        variables = read.intersection(_VARIABLE.findall(text))
        # A feature that a variable turns on too needs no row of its own.
        for name in sorted(variables or set(_FEATURE.findall(text))):
            found.switches.setdefault(name, []).append(edit)
        for name in sorted(name for name in read - variables if repr(name) in text):
            found.others.setdefault(name, []).append(edit)
    return found


def _entering(plan: Plan, edit: Edit) -> dict[str, float]:
    """Gives the names of the cases that enter an edit, each with its share of time there."""
    traced = (name for name in plan.contacts if name in plan.on_head)
    shares = {
        name: plan.contacts[name][edit].share for name in traced if edit in plan.contacts[name]
    }
    return {name: share for name, share in shares.items() if share}


def turn_on(
    bench: Bench,
    sides: tuple[Target, Target],
    plan: Plan,
    offered: Sequence[Case],
    switch: str,
    edits: Sequence[Edit],
) -> Switched:
    shares: dict[str, float] = {}
    for entering in (_entering(plan, edit) for edit in edits):
        shares |= {name: shares.get(name, 0) + share for name, share in entering.items()}
    able = (c for c in offered if c.name in shares and c.metric == "time")
    cases = sorted(able, key=lambda c: (c.benchmark.all_cores, -shares[c.name]))[:CASES_TRACED]
    on = _with_switch(sides[0], switch), _with_switch(sides[1], switch)
    traces = [Traces(bench, side) for side in on]
    questions = Questions(frozenset(edit.place for edit in plan.edits if edit.kind == "function"))
    before, after = (side.of(cases, questions) for side in traces)
    waiting = {(edit, part) for edit in edits for part in plan.not_run(edit, _entering(plan, edit))}
    chosen: dict[str, dict[Edit, Contact]] = {}
    renamed: list[Case] = []
    for case in cases:
        own = before[case.name], after[case.name]
        met = contacts_in(own, [side.tree for side in traces], plan.edits)
        runs_more = any((edit, part) in waiting for edit in met for part in met[edit].ran)
        if runs_more and {trace.status for trace in own} == {"ok"} and len(renamed) < CASES_TIMED:
            renamed.append(_named_after(case, switch))
            chosen[renamed[-1].name] = met
    is_on_base = any(
        switch.encode() in (traces[0].tree.read(file) or b"")
        for trace in before.values()
        for file in {file for file, _ in trace.places} | trace.files
    )
    return Switched(on, renamed, chosen, not is_on_base)


def _with_switch(target: Target, switch: str) -> Target:
    variable = (FEATURE_VARIABLE, switch) if ":" in switch else (switch, "1")
    variables = tuple(sorted({*target.stack.variables, variable}))
    return replace(target, stack=structs.replace(target.stack, variables=variables))


def _named_after(case: Case, switch: str) -> Case:
    how = f"{switch} on" if ":" in switch else f"{switch}=1"
    return Case(structs.replace(case.benchmark, name=f"[{how}] {case.benchmark.name}"), case.params)


def variables_in_words(others: Mapping[str, Sequence[Edit]]) -> Iterator[str]:
    for name, edits in others.items():
        functions = ", ".join(edit.name for edit in edits)
        yield f"{name}, in {functions}. To set it, add --env {name}=VALUE"
