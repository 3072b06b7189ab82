"""Where on a line of commits each case is measured. Elsewhere its work is known to be the same."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from torchrec_asv.core.console import plural, say
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.reach.nearest_cases import NearestCases
from torchrec_asv.reach.survey import survey
from torchrec_asv.reach.traces import traces_on
from torchrec_asv.timeline.recorder import Recorder


class Itinerary:
    """Says at which commits of a `line` each case is measured.

    The first commit is there to compare with. Without `reads_first`, it is read only where needed.
    The `selected` cases are measured at both ends, and where they tell the most about a commit.
    Those of the core tier, or all if `every_commit` is to have their values, are measured wherever
    their work changes. The `others` are measured only where they tell the most.
    """

    def __init__(
        self,
        recorder: Recorder,
        line: Sequence[Commit],
        selected: Sequence[Case],
        others: Sequence[Case] = (),
        every_commit: bool = False,
        reads_first: bool = True,
    ) -> None:
        self._recorder = recorder
        self._reads_first = reads_first
        self.line = line
        self.every_commit = every_commit
        self.selected = list(selected)
        self.others = list(others)
        self.dense = [c for c in selected if every_commit or c.benchmark.tier != "full"]
        # The ids of commits, by workload: a timed case and its counts are measured together.
        self.changed: dict[str, set[str]] = defaultdict(set)
        self.stops: dict[str, set[str]] = defaultdict(set)
        workspace = recorder.workspace
        # Each release and each stack changes everything.
        self.carries = workspace.settings.carry and not workspace.is_built_in
        if not self.carries:
            for case in selected:
                self.stops[case.workload] = {commit.id for commit in line[1:]}
        if self.carries or others:
            self._survey([*selected, *others])

    @property
    def reached(self) -> list[Case]:
        """Lists the other cases that are measured somewhere."""
        return [case for case in self.others if self.stops[case.workload]]

    @property
    def has_steps(self) -> bool:
        """Whether any case is read at two of its commits."""
        starts = (self.first_of(case) for case in self.selected)
        return bool(self.reached) or any(start != self.line[-1] for start in starts)

    def first_of(self, case: Case) -> Commit:
        """Gives the commit from which a selected case is followed."""
        first, stops = self.line[0], self.stops[case.workload]
        is_read = self._reads_first or first.id in stops or self._recorder.stored(first, [case])
        return first if is_read else self.line[1]

    def due(self, commit: Commit) -> list[Case]:
        """Lists the cases that need a reading there. The last commit's are an audit."""

        def is_due(case: Case) -> bool:
            if commit == self.line[-1] or commit.id in self.stops[case.workload]:
                return True
            return commit in self.line[:2] and commit == self.first_of(case)

        selected = filter(is_due, self.selected)
        reached = (c for c in self.reached if commit.id in self.stops[c.workload])
        return [*selected, *self._recorder.with_companions(list(reached))]

    def _survey(self, cases: Sequence[Case]) -> None:
        bench, line = self._recorder.bench, self.line
        # A count that was selected alone changes with the calls that it counts.
        traced = list({c.workload: self._recorder.deciding(c) for c in cases}.values())
        if not (traced and line[1:]):
            return
        dense = {case.workload for case in self.dense}
        # A case that is read at both ends shows any lasting change by itself, wherever its cost
        # lands. In between it is traced only where it is among the nearest to an edit.
        at_ends = {case.workload for case in self.selected} - dense
        always = [case for case in traced if case.workload not in at_ends]
        spare = [case for case in traced if case.workload in at_ends]
        ends = (bench.workspace.target_at(line[end]) for end in (0, -1) if spare)
        nearest = NearestCases([traces_on(bench, end) for end in ends], spare)
        with progress("Finding whose work each commit changes", len(line) - 1) as advance:
            for parent, commit in pairwise(line):
                base, head = map(bench.workspace.target_at, (parent, commit))
                found = survey(bench, base, head, always, nearest)
                for name in found.changed:
                    self.changed[name].add(commit.id)
                for name in {*found.telling, *dense.intersection(found.changed)}:
                    self.stops[name].add(commit.id)
                # With no selection, `asv compare` is to show both sides of what an edit reaches.
                if self.others:
                    for name in found.telling:
                        self.stops[name].add(parent.id)
                self._recorder.closest |= {(commit.id, name) for name in found.closest}
                if changed := len(found.changed) - len(found.failing):
                    say(f"{commit.label} changes the work of {plural(changed, 'case')}.")
                advance(1)
