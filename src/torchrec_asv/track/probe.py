"""Answering a search's questions by measuring."""

from collections.abc import Sequence
from functools import partial

from torchrec_asv.analysis.comparison import Comparison
from torchrec_asv.analysis.fingerprint import executed_code
from torchrec_asv.analysis.rules import PAIRINGS_IN_A_SEARCH, Policy, Rule
from torchrec_asv.core.records import Case, Commit, Reading, Side
from torchrec_asv.engine.jobs import check_side
from torchrec_asv.engine.pair import Pair
from torchrec_asv.engine.profiles import reach
from torchrec_asv.history.edits import Edits
from torchrec_asv.track.recorder import Recorder


class MeasuringProbe:
    """Without `edits`, every commit counts as one that can have changed the case."""

    def __init__(self, recorder: Recorder, case: Case, edits: Edits | None = None) -> None:
        self._recorder = recorder
        self._workspace = recorder.workspace
        self.case = case
        self._edits = edits
        self.readings: dict[str, Reading] = {}
        self.rule = Rule(recorder.workspace.threshold, PAIRINGS_IN_A_SEARCH)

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
            return Comparison(self.case, "same")
        (comparison,) = pair.compare([self.case], self.rule, policy)
        return comparison

    def explain(self, base: Commit, head: Commit, comparison: Comparison) -> None:
        self._pair(base, head).explain([comparison])

    def merged_line(self, merge: Commit) -> list[Commit]:
        history = self._workspace.history
        line = history.log(f"{merge.parents[0]}..{merge.parents[1]}")
        return history.with_baseline(line) if line else []

    def is_brought_in(self, commit: str, merge: Commit) -> bool:
        return bool(self._workspace.history.log("-1", f"{merge.parents[0]}..{commit}"))

    def next_candidate(self, commits: Sequence[Commit], start: int, end: int) -> int:
        edits = self._edits
        if not edits or end - start == 1:
            return start + 1
        job = partial(reach, case=self.case, target=self._workspace.target_at(commits[start]))
        traced = self._recorder.bench.engine.submit(job, self.case).result()
        before = executed_code(partial(edits.read, start), traced)
        for index in edits.touching(before.files, start, end):
            if executed_code(partial(edits.read, index), traced).digest != before.digest:
                return index
        return end

    def _pair(self, base: Commit, head: Commit) -> Pair:
        return self._recorder.bench.pair(*map(self._workspace.target_at, (base, head)))
