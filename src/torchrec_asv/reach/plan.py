"""Which cases reach the edits between two targets, how closely, and which to measure first."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from torchrec_asv.analysis.comparison import Comparison
from torchrec_asv.analysis.fingerprint import executed_code
from torchrec_asv.core.console import warn
from torchrec_asv.core.edits import Edit, EditReach, Miss
from torchrec_asv.core.records import Case
from torchrec_asv.reach.traces import Trace, Traces
from torchrec_asv.reach.tree import Tree
from torchrec_asv.worker.tracer import MODULE


class Depth(IntEnum):
    SETUP = 1
    ENTERED = 2
    RUN = 3


class Contact(NamedTuple):
    """How close a case comes to an edit, and the share of its time that it spends there."""

    depth: Depth
    share: float = 0


@dataclass
class Plan:
    """The edits, and how the cases meet them.

    `contacts` has every case that the edits can affect, by name. The base skips the `new`.
    `broken` has the reason for each case whose trace failed on the head alone.
    """

    edits: list[Edit]
    contacts: dict[str, dict[Edit, Contact]] = field(default_factory=dict)
    new: Collection[str] = ()
    broken: Mapping[str, str] = field(default_factory=dict)

    def runs(self, case: Case) -> list[Edit]:
        """Lists the edits whose lines the case runs, by their share of its time."""
        met = self.contacts.get(case.name, {})
        return sorted((e for e in met if met[e].depth == Depth.RUN), key=lambda e: -met[e].share)

    def closest(self, cases: Sequence[Case]) -> list[Case]:
        """Picks the timed case that comes closest to each edit, the closest of them first."""
        timed = (c for c in cases if c.metric == "time" and c.name not in self.new)
        offers = [(met, case) for case in timed for met in self.contacts.get(case.name, {}).items()]
        best: dict[Edit, Case] = {}
        for (edit, contact), case in sorted(offers, key=lambda offer: offer[0][1], reverse=True):
            if contact.depth > Depth.SETUP:
                best.setdefault(edit, case)
        return list({case.name: case for case in best.values()}.values())

    def in_order(self, cases: Sequence[Case]) -> list[Case]:
        """Orders the reached cases. First come enough of them to time every edit."""

        def closeness(case: Case) -> tuple[bool, Contact]:
            nearest = max(self.contacts[case.name].values(), default=Contact(Depth.SETUP))
            return case.name not in self.new, nearest

        reached = sorted((c for c in cases if c.name in self.contacts), key=closeness, reverse=True)
        return list({case.name: case for case in [*self.closest(cases), *reached]}.values())

    def reach(
        self, cases: Sequence[Case], comparisons: Sequence[Comparison], absent: Miss
    ) -> list[EditReach]:
        """Says of each edit whether it was measured, or why not.

        `absent` is for an edit that no case reaches.
        """
        tried = {item.case.name: item for item in comparisons}
        # Whoever selects no time has asked about memory or a score alone.
        needs_time = any(case.metric == "time" for case in cases)

        def miss(case: Case, edit: Edit) -> Miss | None:
            depth = self.contacts[case.name][edit].depth
            if depth != Depth.RUN:
                return Miss.OTHER_LINES if depth == Depth.ENTERED else Miss.SETUP_ONLY
            if needs_time and case.metric != "time":
                return Miss.NOT_TIMED
            if not (found := tried.get(case.name)):
                return Miss.NO_VALUE if case.name in self.new else Miss.OUT_OF_TIME
            if found.values:
                return Miss.TOO_NOISY if found.is_vague else None
            return Miss.NEEDS_STACK if "needs_stack" in found.statuses else Miss.NO_VALUE

        def reach(edit: Edit) -> EditReach:
            if edit.kind == "file":
                return EditReach(edit, [], Miss.UNREADABLE)
            near = {c.name: miss(c, edit) for c in cases if edit in self.contacts.get(c.name, {})}
            nearest = min(near.values(), key=lambda m: m.value if m else 0, default=absent)
            return EditReach(edit, [name for name in near if near[name] is nearest], nearest)

        return list(map(reach, self.edits))


def plan_reach(base: Traces, head: Traces, cases: Sequence[Case], edits: Sequence[Edit]) -> Plan:
    """Finds the cases that reach each edit.

    The head is traced only where the base's trace may not hold for it.
    """
    watched = {edit.place for edit in edits if edit.kind == "function"}
    trees = base.tree, head.tree
    before = base.of(
        cases, {edit.place for edit in edits if edit.kind == "function" and edit.lines[0]}
    )
    affected = {name for name, trace in before.items() if _is_affected(trace, edits, trees)}
    retraced = [c for c in cases if c.name in affected or _may_run_more(before[c.name], edits)]
    after = head.of(retraced, watched)
    if base.stack == head.stack:
        head.inherit([case for case in cases if case.name not in after], before)
    contacts: dict[str, dict[Edit, Contact]] = {}
    for name, trace in after.items():
        is_newly_broken = before[name].status == "ok" != trace.status
        if name in affected or is_newly_broken or _is_affected(trace, edits, trees):
            contacts[name] = {}
            for side, seen in enumerate((before[name], trace)):
                for edit, contact in _contacts(seen, edits, side, trees[side]).items():
                    contacts[name][edit] = max(contact, contacts[name].get(edit, contact))
    if failing := [
        n for n, trace in after.items() if trace.status == "failed" and n not in contacts
    ]:
        warn(
            f"{len(failing)} of the cases failed under the trace, so they may reach more than "
            f"is known. One is {failing[0]}."
        )
    named = _worth_naming(edits, {edit for met in contacts.values() for edit in met})
    new = {name for name in contacts if before[name].status != "ok"}
    broken = {n: after[n].reason for n in contacts.keys() - new if after[n].status == "failed"}
    return Plan(named, contacts, new, broken)


def _may_run_more(trace: Trace, edits: Sequence[Edit]) -> bool:
    """Whether the head may run code that nothing on the base leads to, such as an override."""
    ran = {name.rpartition(".")[2] for _, name in trace.places}

    def may_take_over(edit: Edit) -> bool:
        owner, _, method = edit.name.rpartition(".")
        if edit.kind != "function":
            return edit.kind != "imports" and edit.file in trace.files
        is_new_method = owner and not edit.is_on_both_sides
        return bool(is_new_method and (method in ran or edit.file in trace.files))

    return trace.status != "ok" or any(map(may_take_over, edits))


def _is_affected(trace: Trace, edits: Sequence[Edit], trees: tuple[Tree, Tree]) -> bool:
    if not trace.places.isdisjoint(edit.place for edit in edits if edit.kind == "function"):
        return True
    # Comparing fingerprints is slow, and they see no other function than those that are named.
    near = (edit for edit in edits if edit.file in trace.files)
    if all(
        e.kind == "function" and e.is_on_both_sides and e.place not in trace.names for e in near
    ):
        return False
    return len({executed_code(tree.read, trace.places).digest for tree in trees}) > 1


def _contacts(trace: Trace, edits: Sequence[Edit], side: int, tree: Tree) -> dict[Edit, Contact]:
    watched = {item.place: item for item in trace.watched}
    edits_values = any(edit.kind in ("class", "value") for edit in edits)
    timed_names = executed_code(tree.read, trace.timed).names if edits_values else frozenset()

    def contact(edit: Edit) -> Contact | None:
        if edit.kind != "function":
            used = edit.file, edit.name.partition(".")[0]
            if used in (trace.timed if edit.name == MODULE else timed_names):
                return Contact(Depth.RUN)
            return Contact(Depth.SETUP) if used in trace.names else None
        if edit.place in trace.timed:
            _, lines, share = watched.get(edit.place, (None, frozenset[int](), 0))
            return Contact(Depth.RUN if lines & edit.lines[side] else Depth.ENTERED, share)
        return (
            Contact(Depth.SETUP) if edit.place in trace.setup or edit.place in trace.names else None
        )

    return {edit: found for edit in edits if (found := contact(edit))}


def _worth_naming(edits: Sequence[Edit], met: Collection[Edit]) -> list[Edit]:
    """Imports usually change for the sake of another edit in their file, which speaks for them."""
    explained = {edit.file for edit in edits if edit.kind != "imports"}
    return [e for e in edits if e.kind != "imports" or e in met or e.file not in explained]
