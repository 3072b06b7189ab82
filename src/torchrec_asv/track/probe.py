"""Answering a search's questions by measuring."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice

from torchrec_asv.analysis.comparison import Comparison
from torchrec_asv.analysis.estimate import Interval
from torchrec_asv.analysis.fingerprint import executed_code
from torchrec_asv.analysis.rules import PAIRINGS_IN_A_SEARCH, Policy, Rule
from torchrec_asv.core.records import Case, Commit, Reading, Side
from torchrec_asv.engine.jobs import check_side
from torchrec_asv.engine.pair import Pair
from torchrec_asv.engine.sampling import SLOW_CALL_SECONDS
from torchrec_asv.history.edits import Edits
from torchrec_asv.reach.traces import traces_on
from torchrec_asv.track.recorder import Recorder
from torchrec_asv.worker.tracer import Place

# Most edits that a case meets are in its `setup`, and seldom change it. Where more commits than
# these make such edits, it takes several of them at a time, and bisects those that differ.
FEWEST_THINNED_STOPS = 4
COMMITS_PER_THINNED_STOP = 100


class MeasuringProbe:
    """Without `edits`, every commit counts as one that can have changed the case."""

    def __init__(self, recorder: Recorder, case: Case, edits: Edits | None = None) -> None:
        self._recorder = recorder
        self._workspace = recorder.workspace
        self.case = case
        self._edits = edits
        self.readings: dict[str, Reading] = {}
        self._candidates: dict[tuple[int, int], int] = {}
        self._stride = 0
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
        self._pair(base, head).explain([comparison], self.rule.threshold, is_shown=False)

    def merged_lines(self, merge: Commit) -> list[list[Commit]]:
        history = self._workspace.history
        lines = (history.log(f"{merge.parents[0]}..{tip}") for tip in merge.parents[1:])
        return [history.with_baseline(line) for line in lines if line]

    def is_brought_in(self, commit: str, merge: Commit) -> bool:
        return bool(self._workspace.history.log("-1", f"{merge.parents[0]}..{commit}"))

    def next_candidate(self, commits: Sequence[Commit], start: int, end: int) -> int:
        if not self._edits or end - start <= 1:
            return min(start + 1, end)
        if (start, end) not in self._candidates:
            self._candidates[start, end] = self._next_stop(self._edits, commits, start, end)
        return self._candidates[start, end]

    def _next_stop(self, edits: Edits, commits: Sequence[Commit], start: int, end: int) -> int:
        traces = traces_on(self._recorder.bench, self._workspace.target_at(commits[start]))
        trace = traces.of([self.case])[self.case.name]
        # With ranks or a slow call, every edit is one of those that are taken several at a time.
        timed = frozenset() if self._is_slow(commits[start]) else trace.timed
        if not self._stride:
            allowed = max(FEWEST_THINNED_STOPS, (end - start) // COMMITS_PER_THINNED_STOP)
            thinned = set(_editing(edits, start, end, trace.places))
            thinned.difference_update(_editing(edits, start, end, timed))
            self._stride = math.ceil(len(thinned) / allowed) or 1
        stop = next(_editing(edits, start, end, timed), end)
        return next(
            islice(_editing(edits, start, stop, trace.places), self._stride - 1, None), stop
        )

    def _is_slow(self, commit: Commit) -> bool:
        seconds = self.reading(commit).value if self.case.metric == "time" else 0
        return self.case.benchmark.all_cores or (seconds or 0) > SLOW_CALL_SECONDS

    def _pair(self, base: Commit, head: Commit) -> Pair:
        return self._recorder.bench.pair(*map(self._workspace.target_at, (base, head)))


def _editing(edits: Edits, start: int, end: int, places: frozenset[Place]) -> Iterator[int]:
    """The commits after `start`, up to `end`, that edit those functions or what they name."""
    before = executed_code(partial(edits.read, start), places)
    seen = before.digest
    for index in edits.touching(before.files, start, end) if places else ():
        if (digest := _digest(edits, index, places)) != seen:
            seen = digest
            yield index


@lru_cache(maxsize=2**14)
def _digest(edits: Edits, index: int, places: frozenset[Place]) -> str:
    """Many cases run the same functions."""
    return executed_code(partial(edits.read, index), places).digest
