"""Tracing both sides of a change, as far as it takes to find the cases that reach its edits."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from torchrec_asv.analysis.fingerprint import executed_code
from torchrec_asv.core.console import warn
from torchrec_asv.core.edits import Edit
from torchrec_asv.core.records import Case
from torchrec_asv.reach.contacts import Approach, Contact
from torchrec_asv.reach.edited import is_library_edit
from torchrec_asv.reach.import_effects import import_effects
from torchrec_asv.reach.plan import Plan
from torchrec_asv.reach.trace import Questions, Trace
from torchrec_asv.reach.traces import Traces
from torchrec_asv.worker.tracer import LAMBDA, MODULE, Place


def plan_reach(base: Traces, head: Traces, cases: Sequence[Case], edits: Sequence[Edit]) -> Plan:
    return _Planner(base, head, cases, edits).plan()


class _Planner:
    """The head is traced only where the base's trace may not hold for it."""

    def __init__(
        self, base: Traces, head: Traces, cases: Sequence[Case], edits: Sequence[Edit]
    ) -> None:
        self._sides = base, head
        self._cases = cases
        self._edits = edits
        self._functions = _called_places(edits)
        removed = _called_places(edit for edit in edits if edit.statements[0])
        self._questions = [Questions(removed)]
        self._before = base.of(cases, self._questions[0])
        self._after: dict[str, Trace] = {}
        loaded = frozenset().union(*(trace.loaded for trace in self._before.values()))
        near = [edit for edit in edits if edit.file in loaded or not edit.file.endswith(".py")]
        self._effects = import_effects(base, head, loaded, near)
        values = self._effects.changed.union(*map(self._effects.carriers, edits))
        names = frozenset(name.rpartition(".")[2] for _, name in values)
        self._questions.append(Questions(self._functions, names))

    def plan(self) -> Plan:
        (base, head), before = self._sides, self._before
        affected = {name for name, trace in before.items() if self._is_affected(trace)}
        retraced = [
            c for c in self._cases if c.name in affected or self._may_differ(before[c.name])
        ]
        self._after = after = head.of(retraced, self._questions[1])
        if base.stack == head.stack:
            head.inherit([case for case in self._cases if case.name not in after], before)
        plan = Plan([])
        self._note_breaks(plan, retraced)
        plan.traces = [*before.values(), *after.values()]
        for case in retraced:
            met = self._contacts(case.name)
            if case.name in affected or case.name in plan.broken or self._is_reached(case, met):
                plan.contacts[case.name] = met
        plan.new = {name for name in plan.contacts if before[name].status != "ok"}
        self._look_longer(plan)
        failed = (name for name, trace in after.items() if trace.status == "failed")
        if unknown := [name for name in failed if name not in plan.contacts]:
            warn(
                f"{len(unknown)} of the cases failed under the trace, so they may reach more than "
                f"is known. One is {unknown[0]}."
            )
        loaded = self._effects.loaded.union(*(trace.loaded for trace in plan.traces))
        library = [edit for edit in self._edits if is_library_edit(edit, loaded)]
        plan.edits = _worth_naming(library, {e for met in plan.contacts.values() for e in met})
        return plan

    def _note_breaks(self, plan: Plan, retraced: Sequence[Case]) -> None:
        before, after = self._before, self._after
        broken = [c for c in retraced if before[c.name].status == "ok" != after[c.name].status]
        plan.broken = {case.name: after[case.name].reason for case in broken}
        failed = [c for c in broken if after[c.name].status == "failed"]
        surely = [case for case in failed if not after[case.name].transient]
        after |= self._sides[1].of(surely, self._questions[1])
        plan.flaky = {case.name for case in surely if after[case.name].status == "ok"}

    def _look_longer(self, plan: Plan) -> None:
        """What a few calls did not run, every 100th may."""
        for side, traces in enumerate((self._before, self._after)):
            due = [case for case in plan.closest(self._cases) if _left_some_out(plan, case, side)]
            traces |= self._sides[side].of(due, self._questions[side]._replace(is_long=True))
            plan.contacts |= {case.name: self._contacts(case.name) for case in due}

    def _contacts(self, name: str) -> dict[Edit, Contact]:
        met: dict[Edit, Contact] = {}
        for side, trace in enumerate((self._before[name], self._after[name])):
            for edit, contact in self._approach(trace, side).contacts(self._edits).items():
                met[edit] = contact.joined(met.get(edit, contact))
        return met

    def _approach(self, trace: Trace, side: int) -> Approach:
        return Approach(trace, side, self._sides[side].tree, self._effects)

    def _is_reached(self, case: Case, met: Mapping[Edit, Contact]) -> bool:
        after = self._after[case.name]
        # Where an import may have set any state, the core tier and the user's own cases tell.
        is_witness = case.benchmark.is_own or case.benchmark.tier == "core"
        return (
            bool(met)
            # It may have failed through the trace alone, and then nothing is known of it.
            or (case.benchmark.is_own and after.status == "failed")
            or (is_witness and self._effects.may_be_felt_by(after))
            or any(map(self._approach(after, 1).reading, self._effects.changed))
            or self._is_affected(after)
        )

    def _may_differ(self, trace: Trace) -> bool:
        """Whether the head may fail, read another value, or run what the base does not lead to."""
        effects, ran = self._effects, {name.rpartition(".")[2] for _, name in trace.places}

        def may_take_over(edit: Edit) -> bool:
            owner, _, method = edit.name.rpartition(".")
            if edit.kind != "function":
                return edit.kind == "class" and edit.file in trace.files
            is_new_method = owner and not edit.is_on_both_sides
            is_near = edit.file in trace.files or (method in ran and edit.file in trace.loaded)
            return bool(is_new_method and is_near)

        return (
            trace.status != "ok"
            or not trace.loaded.isdisjoint(effects.broken)
            or effects.may_be_felt_by(trace)
            or all(e.kind == "imports" and (e.file, MODULE) in trace.timed for e in self._edits)
            or any(e.kind == "file" and e.file in trace.loaded for e in self._edits)
            or bool(trace.concerning(self._questions[1]).names)
            or any(map(self._approach(trace, 0).reading, effects.changed))
            or any(map(may_take_over, self._edits))
        )

    def _is_affected(self, trace: Trace) -> bool:
        if not trace.places.isdisjoint(self._functions):
            return True
        # Comparing fingerprints is slow, and they see no other function than those that are named.
        near = (edit for edit in self._edits if edit.file in trace.files)
        if all(
            e.kind == "function" and e.is_on_both_sides and e.place not in trace.names for e in near
        ):
            return False
        return len({executed_code(s.tree.read, trace.places).digest for s in self._sides}) > 1


def _called_places(edits: Iterable[Edit]) -> frozenset[Place]:
    """Gives the functions that hold the edits. Outside a function, only a lambda is called."""
    return frozenset(
        edit.place if edit.kind == "function" else (edit.file, LAMBDA) for edit in edits
    )


def _left_some_out(plan: Plan, case: Case, side: int) -> bool:
    """Whether the case enters an edited function, of which no case has run all on that side."""
    entered = (edit for edit, contact in plan.contacts[case.name].items() if contact.share)
    return any(at == side for edit in entered for at, _ in plan.not_run(edit, plan.contacts))


def _worth_naming(edits: Sequence[Edit], met: Collection[Edit]) -> list[Edit]:
    """Imports usually change for the sake of another edit in their file, which speaks for them."""
    explained = {edit.file for edit in edits if edit.kind != "imports"}
    return [e for e in edits if e.kind != "imports" or e in met or e.file not in explained]
