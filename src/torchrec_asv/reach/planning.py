"""Tracing both sides of a change, as far as it takes to find the cases that reach its edits."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from torchrec_asv.code.edited import is_library_edit
from torchrec_asv.code.outline import outline
from torchrec_asv.core.console import warn
from torchrec_asv.core.edit_records import Edit
from torchrec_asv.core.records import Case
from torchrec_asv.reach.contacts import Approach, Contact, contacts_in
from torchrec_asv.reach.import_effects import Ran, import_effects, is_inside_a_function
from torchrec_asv.reach.plan import Plan
from torchrec_asv.reach.telling import closest
from torchrec_asv.reach.trace_records import Questions, Trace, Work
from torchrec_asv.reach.traces import Traces
from torchrec_asv.reach.work_changes import OWN_OPERATORS, differences
from torchrec_asv.worker.instruments.places import LAMBDA, MODULE, Place

# So many of the cases that take one path through the edits are watched on the base too.
CASES_FOR_A_PATH = 3


def plan_reach(base: Traces, head: Traces, cases: Sequence[Case], edits: Sequence[Edit]) -> Plan:
    return _Planner(base, head, cases, edits).plan()


class _Planner:
    """Makes a plan. It traces the head only where the base's trace may not hold for it."""

    def __init__(
        self, base: Traces, head: Traces, cases: Sequence[Case], edits: Sequence[Edit]
    ) -> None:
        self._sides = base, head
        self._cases = cases
        self._edits = edits
        self._new_files = {edit.file for edit in edits if base.tree.read(edit.file) is None}
        self._functions = _called_places(edits)
        removed = _called_places(edit for edit in edits if edit.statements[0])
        self._questions = [Questions(removed)]
        # A script nearly always meets the edits, so one trace answers for the removed lines too.
        base.of([case for case in cases if case.benchmark.script], self._questions[0])
        self._before = base.of(cases)
        self._after: dict[str, Trace] = {}
        loaded = frozenset().union(*(trace.loaded for trace in self._before.values()))
        self._effects = import_effects(base, head, base.imports_of(cases, loaded), edits)
        values = self._effects.changed.union(*map(self._effects.carriers, edits))
        names = frozenset(name.rpartition(".")[2] for _, name in values)
        self._questions.append(Questions(self._functions, names))

    def plan(self) -> Plan:
        (base, head), before = self._sides, self._before
        affected = {name for name, trace in before.items() if self._is_affected(trace, head)}
        retraced = [
            case
            for case in self._cases
            if case.name in affected
            or self._may_differ(before[case.name])
            or self._is_hidden(case)
            or self._has_other_input(case, before[case.name])
            # It may look into a folder, and take what it finds there.
            or (case.benchmark.is_own and base.tree.is_own and self._new_files)
        ]
        # One that hung or ran out of memory under the trace would only take as long again.
        after = {case.name: before[case.name] for case in retraced if before[case.name].transient}
        due = [case for case in retraced if case.name not in after]
        self._after = after = after | head.of(due, self._questions[1], before)
        if base.conditions == head.conditions:
            traced = {case.name for case in due}
            head.inherit([case for case in self._cases if case.name not in traced], before)
        plan = Plan([], on_base=before, on_head=after)
        self._note_breaks(plan, retraced)
        self._watch_removed_lines(retraced)
        for case in retraced:
            self._note_change(plan, case, case.name in affected)
        plan.new = {name for name in plan.contacts if before[name].status not in ("ok", "failed")}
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
        self._sides[1].forget_failures()
        after |= self._sides[1].of(surely, self._questions[1], before)
        plan.flaky = {case.name for case in surely if after[case.name].status == "ok"}

    def _watch_removed_lines(self, retraced: Sequence[Case]) -> None:
        """Watches the edits on the base, in a few of the cases that take each path on the head."""
        alike: dict[object, list[Case]] = defaultdict(list)
        for case in retraced:
            before, after = self._before[case.name], self._after[case.name]
            if entered := before.concerning(self._questions[0]).watched:
                moved = [at for at in entered if _steps(before, at) != _steps(after, at)]
                path = frozenset(item.spans for item in after.watched)
                others = differences(before, after, self._functions)
                alike[entered, frozenset(moved), path, frozenset(others), case.metric].append(case)

        def share(case: Case) -> float:
            return max((item.share for item in self._after[case.name].watched), default=0)

        due = (sorted(cases, key=share)[-CASES_FOR_A_PATH:] for cases in alike.values())
        self._before |= self._sides[0].of([c for cases in due for c in cases], self._questions[0])

    def _note_change(self, plan: Plan, case: Case, is_affected: bool) -> None:
        """Puts a case into the plan, unless its work is the same."""
        name, benchmark = case.name, case.benchmark
        before, after, met = self._before[name], self._after[name], self._contacts(name)
        found = differences(before, after, self._functions)
        reading = self._approach(after, 1).reading
        found |= {value: 1.0 for value in sorted(self._effects.changed) if reading(value)}
        if before.work and found.keys() <= {OWN_OPERATORS}:
            # An import that loads no other module costs nothing.
            served = {edit.file for edit in self._edits if edit.kind != "imports"}
            met = {e: c for e, c in met.items() if e.kind != "imports" or e.file not in served}
        is_affected = is_affected or self._is_affected(after, self._sides[0])
        is_unseen = not (before.work and after.work)
        is_untold = (
            self._is_hidden(case)
            or (is_affected and is_unseen and not (met and case.metric == "time"))
            or self._has_other_input(case, before)
            or self._has_other_input(case, after)
            # It may have failed through the trace alone, and then nothing is known of it.
            or (benchmark.is_own and after.status == "failed")
            # A user's own figure can be anything, and their peak may lie in any process.
            or (benchmark.is_own and case.metric != "time" and bool(met or found))
            # Where an import may have set any state, the core tier and the user's own cases tell.
            or (
                self._effects.may_be_felt_by(after)
                and (benchmark.is_own or benchmark.tier == "core")
            )
        )
        if met or found or is_untold or name in plan.broken or before.status != after.status:
            plan.contacts[name], plan.differences[name] = met, found
        if is_untold:
            plan.untold.append(name)

    def _look_longer(self, plan: Plan) -> None:
        """Traces more calls where edited lines have not run, since every 100th may run them."""
        due = [case for case in closest(plan, self._cases) if not case.benchmark.runs_once]
        for side, traces in ((1, self._after), (0, self._before)):
            asked = [case for case in due if _left_some_out(plan, case, side)]
            known = {case.name: plan.contacts[case.name] for case in asked}
            traces |= self._sides[side].of(asked, self._questions[side]._replace(is_long=True), {})
            plan.contacts |= {name: self._contacts(name) for name in known}
            # Where the head does nothing more in many calls, neither did the base.
            due = [
                c
                for c in due
                if c.name not in known or _ran(known[c.name]) != _ran(plan.contacts[c.name])
            ]

    def _contacts(self, name: str) -> dict[Edit, Contact]:
        traces, trees = (self._before[name], self._after[name]), [s.tree for s in self._sides]
        return contacts_in(traces, trees, self._edits, self._effects)

    def _approach(self, trace: Trace, side: int) -> Approach:
        return Approach(trace, side, self._sides[side].tree, self._effects)

    def _is_hidden(self, case: Case) -> bool:
        """Says whether an edit may act in a `setup_cache`, whose process is not traced."""
        loaded = self._before[case.name].loaded
        return bool(case.benchmark.setup_cache) and any(
            is_library_edit(e, loaded) for e in self._edits
        )

    def _has_other_input(self, case: Case, trace: Trace) -> bool:
        """Says whether a user's case reads an edited file, or its script an edited value."""
        is_own = self._sides[0].tree.is_own
        kinds = (
            ("file", "value", "class", "module") if is_own and case.benchmark.script else ("file",)
        )
        files = {edit.file for edit in self._edits if edit.kind in kinds}
        files |= self._new_files if is_own else set()
        return case.benchmark.is_own and not files.isdisjoint(trace.loaded)

    def _may_differ(self, trace: Trace) -> bool:
        """Says whether the head may fail, read another value, or run code unseen on the base."""
        effects, ran = self._effects, {name.rpartition(".")[2] for _, name in trace.places}

        def may_take_over(edit: Edit) -> bool:
            # A class that is new as a whole can only be reached through another edit.
            if edit.kind != "function":
                return edit.kind == "class" and edit.is_on_both_sides and edit.file in trace.files
            top, method = edit.name.partition(".")[0], edit.name.rpartition(".")[2]
            is_new_method = not edit.is_on_both_sides and self._base_has_class(edit.file, top)
            is_used = (edit.file, top) in trace.names or top in trace.mentions or method in ran
            return is_new_method and is_used and edit.file in trace.loaded

        return (
            trace.status == "failed"
            # What a case lacks can only come with a new definition.
            or (trace.status != "ok" and not all(map(is_inside_a_function, self._edits)))
            or not trace.loaded.isdisjoint(effects.broken)
            or effects.may_be_felt_by(trace)
            or {e.kind == "imports" and (e.file, MODULE) in trace.timed for e in self._edits}
            == {True}
            or any(e.kind == "file" and e.file in trace.loaded for e in self._edits)
            or bool(trace.concerning(self._questions[1]).names)
            or any(map(self._approach(trace, 0).reading, effects.changed))
            or any(map(may_take_over, self._edits))
        )

    def _base_has_class(self, file: str, name: str) -> bool:
        return name in outline(self._sides[0].tree.read(file) or b"").classes

    def _is_affected(self, trace: Trace, other: Traces) -> bool:
        """Says whether the code that a trace ran differs on the other side."""
        if not trace.places.isdisjoint(self._functions):
            return True
        # Comparing fingerprints is slow, and they see no other function than those that are named.
        near = (edit for edit in self._edits if edit.file in trace.files)
        if all(
            e.kind == "function" and e.is_on_both_sides and e.place not in trace.names for e in near
        ):
            return False
        return trace.code != other.tree.code_of(trace)


def _called_places(edits: Iterable[Edit]) -> frozenset[Place]:
    """Gives the functions that hold the edits. Outside a function, only a lambda is called."""
    return frozenset(
        edit.place if edit.kind == "function" else (edit.file, LAMBDA) for edit in edits
    )


def _ran(met: Mapping[Edit, Contact]) -> list[Ran]:
    return [contact.ran for contact in met.values()]


def _steps(trace: Trace, place: Place) -> tuple[int, int]:
    work = trace.work_at.get(place, Work(place))
    return work.calls, work.operators


def _left_some_out(plan: Plan, case: Case, side: int) -> bool:
    """Says whether the case enters an edited function that no case runs whole on that side."""
    entered = (edit for edit, contact in plan.contacts[case.name].items() if contact.share)
    return any(at == side for edit in entered for at, _ in plan.not_run(edit, plan.contacts))


def _worth_naming(edits: Sequence[Edit], met: Collection[Edit]) -> list[Edit]:
    """Leaves out edited imports where another edit in their file speaks for them."""
    explained = {edit.file for edit in edits if edit.kind != "imports"}
    return [e for e in edits if e.kind != "imports" or e in met or e.file not in explained]
