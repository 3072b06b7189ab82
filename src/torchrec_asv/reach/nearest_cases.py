"""Picking a few cases that come near each edit, from traces of other commits of a range."""

from collections import defaultdict
from collections.abc import Sequence

from torchrec_asv.core.edit_records import Edit
from torchrec_asv.core.records import Case
from torchrec_asv.reach.contacts import Approach, Depth
from torchrec_asv.reach.import_effects import ImportEffects
from torchrec_asv.reach.telling import handicap
from torchrec_asv.reach.traces import Traces
from torchrec_asv.reach.work_changes import kinship

# For each edit, as many as `telling` picks.
CASES_BY_METRIC = {"time": 2, "memory": 1}


class NearestCases:
    """Knows what the `cases` run at the `ends` of a range."""

    def __init__(self, ends: Sequence[Traces], cases: Sequence[Case]) -> None:
        self.cases = cases
        self._known = [
            (case, trace, Approach(trace, 0, end.tree, ImportEffects()))
            for end in ends
            for case, trace in zip(cases, end.of(cases).values(), strict=True)
            if trace.status == "ok"
        ]

    def of(self, edits: Sequence[Edit]) -> list[Case]:
        """Picks the cases. One that is picked already is preferred for the other edits."""
        near: dict[tuple[Edit, str], dict[str, tuple[Depth, float]]] = defaultdict(dict)
        for case, trace, approach in self._known:
            for edit, contact in approach.contacts(edits).items():
                is_entered = edit.place in trace.timed or edit.place in trace.rare
                depth = Depth.RUN if is_entered else contact.depth
                weight = handicap(case, trace) * kinship(trace, edit.place)
                near[edit, case.metric][case.name] = depth, weight
        picked: set[str] = set()
        for (_, metric), cases in sorted(near.items(), key=lambda item: len(item[1])):
            ranked = sorted(cases, key=lambda n: (cases[n][0], n in picked, cases[n]), reverse=True)
            picked.update(ranked[: CASES_BY_METRIC.get(metric, 1)])
        return [case for case in self.cases if case.name in picked]
