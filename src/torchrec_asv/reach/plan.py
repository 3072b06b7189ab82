"""Which cases a change alters the work of, and what timing some of them has then measured."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.edit_records import Edit, EditReach, Miss
from torchrec_asv.core.records import Case
from torchrec_asv.reach.contacts import Contact, Depth
from torchrec_asv.reach.import_effects import Ran
from torchrec_asv.reach.trace_records import Trace

_MISSED_BY = {
    Depth.IMPORT: Miss.IMPORT_ONLY,
    Depth.SETUP: Miss.SETUP_ONLY,
    Depth.ENTERED: Miss.OTHER_LINES,
}


@dataclass
class Plan:
    """The edits, and how the cases meet them.

    `contacts` has every case whose work the edits can change, by name. The base skips the `new`.
    `differences` says where their work differs beyond the edits. No other case can speak for the
    `untold`, since what has changed for them is not known.
    `broken` has the reason for each case whose trace broke off on the head alone. The `flaky`
    of them ran at the next try, so the trace was not to blame.
    """

    edits: list[Edit]
    contacts: dict[str, dict[Edit, Contact]] = field(default_factory=dict)
    differences: dict[str, dict[Hashable, float]] = field(default_factory=dict)
    untold: list[str] = field(default_factory=list)
    new: Collection[str] = ()
    broken: Mapping[str, str] = field(default_factory=dict)
    flaky: Collection[str] = ()
    on_base: Mapping[str, Trace] = field(default_factory=dict)
    on_head: Mapping[str, Trace] = field(default_factory=dict)

    @property
    def traces(self) -> list[Trace]:
        return [*self.on_base.values(), *self.on_head.values()]

    def runs(self, case: Case) -> list[Edit]:
        """Lists the edits that the case runs, by their share of its time."""
        met = self.contacts.get(case.name, {})
        return sorted((e for e in met if met[e].depth == Depth.RUN), key=lambda e: -met[e].share)

    def not_run(self, edit: Edit, cases: Iterable[str]) -> Ran:
        """Gives the statements of an edit that none of these cases runs."""
        met = (self.contacts[name].get(edit) for name in cases)
        return edit.work.difference(*(contact.ran for contact in met if contact))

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
            if (depth := self.contacts[case.name][edit].depth) != Depth.RUN:
                is_unread = depth == Depth.ENTERED and edit.kind != "function"
                return Miss.NOT_READ if is_unread else _MISSED_BY[depth]
            if needs_time and case.metric != "time":
                return Miss.NOT_TIMED
            if not (found := tried.get(case.name)):
                return Miss.NO_VALUE if case.name in self.new else Miss.OUT_OF_TIME
            if found.values:
                return Miss.TOO_NOISY if found.is_vague else None
            return Miss.NEEDS_STACK if "needs_stack" in found.statuses else Miss.NO_VALUE

        def reach(edit: Edit) -> EditReach:
            near = {c.name: miss(c, edit) for c in cases if edit in self.contacts.get(c.name, {})}
            unreached = Miss.UNREADABLE if edit.kind == "file" else absent
            nearest = min(near.values(), key=lambda m: m.value if m else 0, default=unreached)
            names = [name for name in near if near[name] is nearest]
            if nearest:
                return EditReach(edit, names, nearest)
            left = self.not_run(edit, names)
            removed, added = ({span[0] for at, span in left if at == side} for side in (0, 1))
            return EditReach(edit, names, None, (tuple(sorted(removed)), tuple(sorted(added))))

        return _without_measured_support(list(map(reach, self.edits)))


def _without_measured_support(reach: list[EditReach]) -> list[EditReach]:
    """Drops measured edits that only serve others, so they cannot pass for judging those."""
    asked = {name for item in reach for name in item.edit.conditions_call}

    def is_support(edit: Edit) -> bool:
        is_asked = edit.name.rpartition(".")[2] in asked and not edit.is_on_both_sides
        return edit.is_support or is_asked

    if all(is_support(item.edit) for item in reach):
        return reach
    return [item for item in reach if item.miss or not is_support(item.edit)]
