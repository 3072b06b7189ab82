"""Answering a search's questions by measuring."""

from collections.abc import Collection, Sequence
from functools import partial

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.earning import note_output
from torchrec_asv.compare.jobs import check_side
from torchrec_asv.compare.pair import Pair
from torchrec_asv.compare.sequential import Policy
from torchrec_asv.compare.verdict_rule import PAIRINGS_IN_A_SEARCH, Rule
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import Case, Commit, Reading, Side
from torchrec_asv.timeline.recorder import Recorder


class MeasuringProbe:
    """Measures one case for a search. A walk takes a reading at each commit id in `stops`."""

    def __init__(self, recorder: Recorder, case: Case, stops: Collection[str] = ()) -> None:
        self._recorder = recorder
        self._workspace = recorder.workspace
        self.case = case
        self._stops = stops
        self.readings: dict[str, Reading] = {}
        self.rule = Rule(recorder.workspace.threshold, PAIRINGS_IN_A_SEARCH).for_case(case)

    def reading(self, commit: Commit) -> Reading:
        if commit.id not in self.readings:
            self.readings[commit.id] = self._recorder.reading(commit, self.case)
        return self.readings[commit.id]

    def obstacle(self, commit: Commit) -> Side | None:
        job = partial(check_side, case=self.case, target=self._workspace.target_at(commit))
        side = self._recorder.bench.engine.submit(job, self.case).result()
        return None if side.status == "ok" else side

    def compare(self, base: Commit, head: Commit, policy: Policy) -> Comparison:
        pair = self._pair(base, head)
        if pair.base == pair.head:
            comparison = Comparison(self.case, "same", ratio=Interval(1, 1, 1))
        else:
            (comparison,) = pair.compare([self.case], self.rule, policy)
        stored = self.readings.get(head.id)
        if stored and stored.status != "ok" and comparison.statuses[1] == "ok":
            self._recorder.doubt(head, self.case, stored)
        return comparison

    def explain(self, base: Commit, head: Commit, comparison: Comparison) -> None:
        before, after = map(self._workspace.target_at, (base, head))
        explainer = self._recorder.bench.explainer(before, after, self.rule.threshold)
        job = partial(note_output, case=self.case, base=before, head=after)
        output = self._recorder.bench.engine.submit(job, self.case)
        explainer.explain([comparison], is_shown=False)
        comparison.output = output.result()

    def merged_lines(self, merge: Commit) -> list[list[Commit]]:
        history = self._workspace.history
        lines = (history.log(f"{merge.parents[0]}..{tip}") for tip in merge.parents[1:])
        return [history.with_baseline(line) for line in lines if line]

    def is_brought_in(self, commit: str, merge: Commit) -> bool:
        return bool(self._workspace.history.log("-1", f"{merge.parents[0]}..{commit}"))

    def next_candidate(self, commits: Sequence[Commit], start: int, end: int) -> int:
        return next((at for at in range(start + 1, end) if commits[at].id in self._stops), end)

    def _pair(self, base: Commit, head: Commit) -> Pair:
        pair = self._recorder.bench.pair(*map(self._workspace.target_at, (base, head)))
        pair.shares_lanes = True
        if (head.id, self.case.name) in self._recorder.closest:
            pair.closest = [self.case.name]
        return pair
