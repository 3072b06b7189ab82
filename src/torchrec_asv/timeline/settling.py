"""Searching one case's stretches, and storing at once what is found, settled or left open."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise

from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.console import say, warn
from torchrec_asv.core.finding_records import Change, Span, Undecided
from torchrec_asv.core.numbers import format_size
from torchrec_asv.core.records import Case
from torchrec_asv.findings.steps import (
    open_steps,
    placed,
    stored_steps,
)
from torchrec_asv.results.history import note_merged
from torchrec_asv.results.series import History, Series
from torchrec_asv.timeline.probe import MeasuringProbe
from torchrec_asv.timeline.recorder import Recorder
from torchrec_asv.timeline.search import Search
from torchrec_asv.timeline.unsettled import Stretch
from torchrec_asv.timeline.walk import Hop, find_creep, walk

# The share of a stretch's progress that its first reading stands for.
READING_WEIGHT = 0.2


class Settler:
    """Settles stretches of one series. `start` is the position at which the swept range begins.

    Its generators yield the position that they need next, so that they can run in lockstep.
    """

    def __init__(
        self, recorder: Recorder, history: History, series: Series, case: Case, start: int
    ) -> None:
        self._recorder = recorder
        self._history = history
        self._line = history.commits
        self._series = series
        self._case = case
        self._start = start

    def walk(
        self, stretches: Sequence[Stretch], stops: set[str], advance: Callable[[float], None]
    ) -> Iterator[int]:
        """Walks each stretch, with a reading at each commit whose id is among the `stops`."""
        # A reading that is there already costs nothing to look at.
        stops = stops | {self._line[at].id for at in self._series.points}
        probe = MeasuringProbe(self._recorder, self._case, stops)
        search, stale = self._search_with(probe), self._stale()

        def upcoming(here: int, end: int) -> int:
            return here if search.obstacle(here) else probe.next_candidate(self._line, here, end)

        for low, high in stretches:
            yield low
            start = self._runnable_before(search, low)
            following = upcoming(start, high)
            advance(READING_WEIGHT * (high - low))
            yield following
            # The last hop that ends on a value waits for the check for creep, so that the check
            # is made again until it has an answer.
            last = None
            for hop in walk(search, start, high):
                advance((1 - READING_WEIGHT) * max(0, hop.high - max(hop.low, low)))
                self._save(hop.changes)
                self._add_readings(probe)
                if not search.obstacle(hop.high):
                    if last:
                        self._settle(search, last)
                    last = hop
                elif not search.obstacle(hop.low) and not search.is_decided(hop.low, hop.low + 1):
                    self._leave_open(hop.low, hop.low + 1)
                if hop.high < high:
                    yield upcoming(hop.high, high)
            if not last:
                continue
            for position in (at for at in stale if start <= at <= last.high):
                probe.reading(self._line[position])
            self._add_readings(probe)
            if (since := self._check_creep(search, last)) is None:
                self._settle(search, last)
            else:
                self._leave_open(min(since, last.low), last.high)

    def confirm(self, low: int, high: int, advance: Callable[[float], None]) -> Iterator[int]:
        """Pairs two commits whose readings are there, and narrows any change between them."""
        yield high
        search = self._search_with(MeasuringProbe(self._recorder, self._case))
        self._save(search.narrow(low, high))
        self._settle(search, Hop(low, high))
        advance(1)

    def _search_with(self, probe: MeasuringProbe) -> Search:
        known = (c for model in self._history.on_every_model(self._series) for c in model.failures)
        blamed = {step.stretch[-1] for step in placed(self._history, known)}
        return Search(probe, self._line, blamed=blamed, failed_before=self._stale())

    def _stale(self) -> list[int]:
        return [at for at, point in self._series.points.items() if self._recorder.is_stale(point)]

    def _add_readings(self, probe: MeasuringProbe) -> None:
        self._series.add({self._history.position[id_]: r for id_, r in probe.readings.items()})

    def _runnable_before(self, search: Search, index: int) -> int:
        """Returns the position or, if the case cannot run there, that of the value before it."""
        if not search.obstacle(index):
            return index
        return max((at for at in self._series.valued if at < index), default=index)

    def _check_creep(self, search: Search, last: Hop) -> int | None:
        """Searches for creep. Returns the start of the first stretch that stays undecided."""
        rule = Rule(self._recorder.workspace.threshold)
        measured = [index for index in self._series.valued if index <= last.high]
        # A step may hide in what is open, and would pass for creep.
        blamed = open_steps(self._history, self._series.case.name, rule)
        held = set(range(last.low + 1, last.high + 1))
        blamed = blamed - held if search.is_decided(last.low, last.high) else blamed | held
        blamed |= {at for s in stored_steps(self._history, self._series, rule) for at in s.stretch}
        every = placed(self._history, (c for s in self._history.series for c in s.changes))
        suspects = sorted({step.stretch[-1] for step in every if step.change.kind == "commit"})
        undecided = []
        for is_blamed, steps in groupby(
            pairwise(measured),
            key=lambda ends: not blamed.isdisjoint(range(ends[0] + 1, ends[1] + 1)),
        ):
            stretch = sorted({index for ends in steps for index in ends})
            if not is_blamed and stretch[-1] > self._start:
                # A search of its own: what it leaves undecided on the way ends up in its change.
                whole = Search(search.probe, self._line)
                self._save(found := find_creep(whole, stretch, suspects))
                if whole.undecided and not found:
                    undecided.append(stretch[0])
        return min(undecided, default=None)

    def _settle(self, search: Search, hop: Hop) -> None:
        if not search.is_decided(hop.low, hop.high):
            self._leave_open(hop.low, hop.high)
            return
        case, threshold = self._series.case, search.probe.rule.threshold
        # A span ends at each value, so that one which comes later shows as new.
        inside = (at for at in self._series.valued if hop.low < at < hop.high)
        ids = [self._line[at].id for at in (hop.low, *inside, hop.high)]
        spans = [
            Span(case.name, case.benchmark.version, threshold, *ends) for ends in pairwise(ids)
        ]
        self._recorder.store.save_findings([], spans)
        self._series.spans += spans

    def _leave_open(self, low: int, high: int) -> None:
        case, first, last = self._series.case, self._line[low].id, self._line[high].id
        undecided = Undecided(case.name, case.benchmark.version, first, last)
        self._recorder.store.save_findings([], [undecided])
        self._series.undecided.append(undecided)
        warn(f"{case.name} could not be decided in {first[:8]}..{last[:8]}, which stays open.")

    def _save(self, changes: Sequence[Change]) -> None:
        if changes:
            self._recorder.store.save_findings(changes, [])
        note_merged(self._history, self._recorder.workspace.history, changes)
        for change in changes:
            self._series.add_change(change)
            where = change.commit[:8]
            if change.kind != "commit":
                where = f"{change.since[:8]}..{where}"
            say(f"Found {format_size(change)} in {change.name} at {where}")
