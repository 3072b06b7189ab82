"""Sweeping a range: each case is walked on its own, and what is settled is stored at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from itertools import groupby, pairwise

from torchrec_asv.analysis.steps import is_worth_pairing, settled_positions, suggested_changes
from torchrec_asv.core.console import say, warn
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Change, Commit, Findings, Gap, Reading, Span
from torchrec_asv.history.edits import Edits
from torchrec_asv.report.numbers import format_ratio
from torchrec_asv.track.probe import MeasuringProbe
from torchrec_asv.track.recorder import Recorder
from torchrec_asv.track.search import Search
from torchrec_asv.track.walk import Hop, find_creep, walk


class Sweep:
    """Works on the whole line that leads to the range, since creep outlasts one night's commits."""

    def __init__(
        self, recorder: Recorder, commits: Sequence[Commit], cases: Sequence[Case]
    ) -> None:
        self._recorder = recorder
        self._store = recorder.store
        self._threshold = recorder.workspace.threshold
        self._cases = [case for case in cases if case.decides]
        self._line = recorder.workspace.history.log(commits[-1].id)
        self._position = {commit.id: index for index, commit in enumerate(self._line)}
        self._start = min(self._position.get(c.id, len(self._line)) for c in commits)
        self._end = len(self._line) - 1

    def find_changes(self) -> Findings:
        """Walks every stretch that no earlier sweep has settled."""
        workspace = self._recorder.workspace
        # Readings only nominate. The extra pairs are better spent on confirming.
        sampling = self._recorder.sampling
        self._recorder.sampling = replace(sampling, max_pairs=sampling.min_pairs)
        series = self._series()
        unsettled = ((case, self._unsettled(case, series[case.name])) for case in self._cases)
        work = [(case, stretches) for case, stretches in unsettled if stretches]
        # Between stacks everything changes, whatever TorchRec's files say.
        can_skip = work and not workspace.tracks_stacks
        edits = Edits(workspace.history, self._line) if can_skip else None
        total = sum(high - low for _, stretches in work for low, high in stretches)
        with progress("Sweeping", total) as advance:

            def sweep_case(case: Case, stretches: list[tuple[int, int]]) -> None:
                search = Search(MeasuringProbe(self._recorder, case, edits), self._line)
                for low, high in stretches:
                    hops = []
                    for hop in walk(search, self._runnable_before(search, case, low), high):
                        hops.append(hop)
                        # The last hop waits for the check for creep, so a resumed sweep makes it.
                        if hop.high < high:
                            self._settle(search, case, hop)
                        advance(max(0, hop.high - max(hop.low, low)))
                    self._save(hops[-1].changes)
                    self._check_creep(search, case, high)
                    if not search.obstacle(high):
                        self._settle(search, case, Hop(hops[-1].low, high))

            self._in_parallel(sweep_case, work)
        return self.findings()

    def confirm_steps(self) -> Findings:
        """Pairs the neighbours whose stored readings differ. Skips no commit, and measures none."""
        series = self._series()
        work = [
            (case, self._position[step.since], self._position[step.commit])
            for case in self._cases
            for step in suggested_changes(
                [item for item in series[case.name] if self._position[item[0]] >= self._start],
                case.metric,
                self._position,
                self._threshold,
                self._spans(case),
                rule=is_worth_pairing,
            )
        ]
        with progress("Confirming changes", len(work)) as advance:

            def confirm(case: Case, low: int, high: int) -> None:
                search = Search(MeasuringProbe(self._recorder, case), self._line)
                self._settle(search, case, Hop(low, high, search.narrow(low, high)))
                advance(1)

            self._in_parallel(confirm, sorted(work, key=lambda item: item[1]))
        return self.findings()

    def findings(self) -> Findings:
        """All that is stored for the range, from this call or from earlier ones."""
        series = self._series()
        found = Findings()
        for case in self._cases:
            changes = self._changes(case)
            found.changes += [change for change in changes if self._lands(change) > self._start]
            in_range = [
                item for item in series[case.name] if self._position[item[0]] >= self._start
            ]
            found.gaps += _gaps(case, in_range)
        found.changes.sort(key=lambda change: (self._lands(change), change.name))
        measured = {self._position[commit] for items in series.values() for commit, _ in items}
        found.commits_measured = sum(index >= self._start for index in measured)
        return found

    def _in_parallel(self, function: Callable[..., None], work: Iterable[Sequence[object]]) -> None:
        threads = ThreadPoolExecutor(self._recorder.bench.engine.lanes)
        try:
            for done in as_completed([threads.submit(function, *item) for item in work]):
                done.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)  # Closing the engine ends them.

    def _unsettled(
        self, case: Case, series: Iterable[tuple[str, Reading]]
    ) -> list[tuple[int, int]]:
        """A span whose end has lost its reading, as in a damaged file, is walked again."""
        measured = {commit for commit, reading in series if reading.measured_at}
        spans = (span for span in self._spans(case) if {span.first, span.last} <= measured)
        settled = settled_positions(spans, self._position)
        runs = groupby(range(self._start + 1, self._end + 1), key=settled.__contains__)
        return [(run[0] - 1, run[-1]) for done, group in runs if not done and (run := list(group))]

    def _runnable_before(self, search: Search, case: Case, index: int) -> int:
        """A range that starts on a broken commit is joined to the last value before it."""
        if not search.obstacle(index):
            return index
        return max((i for i in self._with_values(case) if i < index), default=index)

    def _check_creep(self, search: Search, case: Case, end: int) -> None:
        measured = [index for index in self._with_values(case) if index <= end]
        changes = self._changes(case)
        blamed = {
            index
            for change in changes
            for index in range(self._begins(change) + 1, self._lands(change) + 1)
        }
        pinned = (c for c in self._store.changes() if c.kind == "commit")
        suspects = sorted({self._position.get(c.merge or c.commit, 0) for c in pinned})
        for is_blamed, steps in groupby(
            pairwise(measured),
            key=lambda ends: not blamed.isdisjoint(range(ends[0] + 1, ends[1] + 1)),
        ):
            stretch = sorted({index for ends in steps for index in ends})
            if not is_blamed and stretch[-1] > self._start:
                self._save(find_creep(search, stretch, suspects))

    def _settle(self, search: Search, case: Case, hop: Hop) -> None:
        if not search.is_decided(hop.low, hop.high):
            span = f"{self._line[hop.low].id[:8]}..{self._line[hop.high].id[:8]}"
            warn(f"{case.name} could not be decided in {span}. `sweep` tries it again.")
            self._save(hop.changes)
            return
        ends = self._line[hop.low].id, self._line[hop.high].id
        self._save(hop.changes, Span(case.name, case.benchmark.version, self._threshold, *ends))

    def _save(self, changes: Sequence[Change], *settled: Span) -> None:
        self._store.save_findings(changes, settled)
        for change in changes:
            where = f"{change.since[:8]}.." * (change.kind != "commit") + change.commit[:8]
            say(f"Found {format_ratio(change.ratio)} in {change.name} at {where}")

    def _spans(self, case: Case) -> list[Span]:
        """A span from a sweep with a larger threshold may hide what is now wanted."""
        spans = (span for span in self._store.spans() if span.threshold <= self._threshold)
        return [s for s in spans if (s.name, s.version) == (case.name, case.benchmark.version)]

    def _changes(self, case: Case) -> list[Change]:
        """Without a range in which a later sweep has found the commit."""
        changes = [
            change
            for change in self._store.changes()
            if (change.name, change.version) == (case.name, case.benchmark.version)
            and (change.merge or change.commit) in self._position
            and (change.merge or change.since) in self._position
            and max(change.ratio, 1 / change.ratio) > 1 + self._threshold
        ]
        pinned = [self._lands(change) for change in changes if change.kind == "commit"]
        return [
            change
            for change in changes
            if change.kind != "range"
            or not any(self._begins(change) < index <= self._lands(change) for index in pinned)
        ]

    def _lands(self, change: Change) -> int:
        return self._position[change.merge or change.commit]

    def _begins(self, change: Change) -> int:
        return self._lands(change) - 1 if change.merge else self._position[change.since]

    def _series(self) -> dict[str, list[tuple[str, Reading]]]:
        versions = {case.name: case.benchmark.version for case in self._cases}
        stored = [item for item in self._store.all_readings() if item[0] in self._position]
        series = defaultdict(list)
        for commit, readings in sorted(stored, key=lambda item: self._position[item[0]]):
            for name, reading in readings.items():
                if versions.get(name) == reading.version:
                    series[name].append((commit, reading))
        return series

    def _with_values(self, case: Case) -> list[int]:
        items = self._series()[case.name]
        return [self._position[commit] for commit, reading in items if reading.status == "ok"]


def _gaps(case: Case, series: Sequence[tuple[str, Reading]]) -> Iterator[Gap]:
    for status, group in groupby(series, key=lambda item: item[1].status):
        run = list(group)
        if status != "ok":
            yield Gap(case.name, run[0][0], run[-1][0], status, run[0][1].reason)
