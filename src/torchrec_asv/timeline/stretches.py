"""Sweeping a range: each case is walked on its own, and what is settled is stored at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise, starmap

from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.console import say, warn
from torchrec_asv.core.debug_command import debug_command
from torchrec_asv.core.edit_records import Coverage
from torchrec_asv.core.finding_records import Change, Findings, Gap, Span, Undecided
from torchrec_asv.core.numbers import format_size
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.findings.conclusion import conclude
from torchrec_asv.findings.report import describe_conclusion
from torchrec_asv.findings.steps import (
    Step,
    open_steps,
    open_stretches,
    placed,
    spans_for,
    standing,
    suggested_steps,
)
from torchrec_asv.reach.range_coverage import find_coverage
from torchrec_asv.results.history import load_history, note_merged
from torchrec_asv.results.series import History, Series
from torchrec_asv.timeline.itinerary import Itinerary
from torchrec_asv.timeline.lockstep import in_lockstep
from torchrec_asv.timeline.probe import MeasuringProbe
from torchrec_asv.timeline.recorder import Recorder
from torchrec_asv.timeline.search import Search
from torchrec_asv.timeline.walk import Hop, find_creep, walk

# The share of a stretch's progress that its first reading stands for.
READING_WEIGHT = 0.2
# So many cases outside the selection are measured at the tip, in case a trace has missed something.
AUDITS = 3


class Sweep:
    """Finds the changes of a range. What any processor model of the epoch has found counts.

    It works on the whole line that leads to the range, since creep outlasts one night's commits.
    """

    def __init__(self, recorder: Recorder, itinerary: Itinerary) -> None:
        self._recorder = recorder
        self._workspace = recorder.workspace
        self._rule = Rule(recorder.workspace.threshold)
        self._itinerary = itinerary
        commits = itinerary.line
        self._history = history = self._load(commits[-1])
        self._line = history.commits
        self._start = min(history.position.get(c.id, len(self._line)) for c in commits)
        self._audited = {case.name: case for case in self._due_for_audit()}
        if others := [*itinerary.reached, *self._audited.values()]:
            recorder.put_on_the_list(recorder.with_companions(others))
            self._history, others = self._load(commits[-1]), recorder.with_leaks(others)
        self._cases = {c.name: c for c in [*itinerary.selected, *others] if c.can_regress}
        self._reach: Coverage | None = None

    @property
    def cases(self) -> list[Case]:
        return list(self._cases.values())

    def find_changes(self) -> None:
        """Walks every stretch that no earlier sweep has settled."""
        self._name_other_models()
        self._search(self._wanted)
        self._reach = self._coverage()

    def _wanted(self, name: str) -> range:
        """A case outside the selection goes from its last value to where it is last needed."""
        case, itinerary, tip = self._cases[name], self._itinerary, len(self._line) - 1
        if case in itinerary.selected:
            return range(self._history.position[itinerary.first_of(case).id] + 1, tip + 1)
        stops = [self._history.position[commit] for commit in itinerary.stops[case.workload]]
        stops += [tip] if name in self._audited else []
        earlier = (at for at in self._valued(name) if at < min(stops))
        return range(max(earlier, default=min(stops)) + 1, max(stops) + 1)

    def _valued(self, name: str) -> list[int]:
        return sorted(at for series in self._history.current(name) for at in series.valued)

    def _is_settled_at(self, name: str, position: int) -> bool:
        spans = (span for series in self._history.current(name) for span in series.spans)
        return position in self._history.settled(spans)

    def _due_for_audit(self) -> list[Case]:
        """Picks the other cases that fail, and those whose last value is the oldest."""
        history, tip = self._history, len(self._line) - 1
        known = [c for c in self._itinerary.others if self._valued(c.name)]
        read = {c.name: max(at for s in history.current(c.name) for at in s.points) for c in known}
        failing = [case for case in known if read[case.name] > self._valued(case.name)[-1]]
        behind = [case for case in known if not self._is_settled_at(case.name, tip)]
        behind.sort(
            key=lambda case: max((at for at in self._valued(case.name) if at < tip), default=tip)
        )
        audits_made = len(known) - len(behind)
        return [*failing, *behind[: max(0, AUDITS - audits_made)]]

    def retry(self, undecided: Sequence[Undecided]) -> None:
        """Searches these stretches again, and nothing else."""
        position = self._history.position
        wanted: dict[str, set[int]] = {name: set() for name in self._cases}
        for item in undecided:
            wanted[item.name].update(range(position[item.first] + 1, position[item.last] + 1))
        self._start = min(position[item.first] for item in undecided)
        self._search(wanted.__getitem__)

    def _search(self, wanted: Callable[[str], Iterable[int]]) -> None:
        """`wanted` gives the positions whose step from their parent is to be settled for a case."""
        walked = (series for series in self._series(self._history) if series.case.decides)
        unsettled = ((s, self._unsettled(s, wanted(s.case.name))) for s in walked)
        work = [(series, stretches) for series, stretches in unsettled if stretches]
        total = sum(high - low for _, stretches in work for low, high in stretches)
        with progress("Sweeping", total) as advance:
            walks = (self._walk(series, stretches, advance) for series, stretches in work)
            in_lockstep(walks, self._recorder.bench.engine.lanes)
        # Each time was read with its leak, so those need no walk of their own.
        self._history = self._load(self._line[-1])
        self._confirm([s for s in self._series(self._history) if not s.case.decides])

    def _name_other_models(self) -> None:
        own, position = self._recorder.store.machine.name, self._history.position
        models = {
            series.line.machine.name
            for name in self._cases
            for series in self._history.current(name)
            if any(position.get(span.last, 0) > self._start for span in series.spans)
        }
        if others := sorted(models - {own}):
            say(f"What was settled on {', '.join(others)} is not searched again.")

    def _coverage(self) -> Coverage | None:
        if self._workspace.is_built_in:
            return None
        cases = [c for c in (*self._itinerary.selected, *self._itinerary.others) if c.decides]
        line = self._line[self._start :]
        coverage = find_coverage(self._recorder.bench, line, cases, self._history.reach)
        self._recorder.store.save_reach([*coverage.editing, *coverage.unseen])
        return coverage

    def _walk(
        self,
        series: Series,
        stretches: list[tuple[int, int]],
        advance: Callable[[float], None],
    ) -> Iterator[int]:
        case = self._cases[series.case.name]
        # A reading that is there already costs nothing to look at.
        stops = self._itinerary.stops[case.workload] | {self._line[at].id for at in series.points}
        probe = MeasuringProbe(self._recorder, case, stops)
        search, stale = self._search_with(probe, series), self._stale(series)

        def upcoming(here: int, end: int) -> int:
            return here if search.obstacle(here) else probe.next_candidate(self._line, here, end)

        for low, high in stretches:
            yield low
            start = _runnable_before(search, series, low)
            following = upcoming(start, high)
            advance(READING_WEIGHT * (high - low))
            yield following
            # The last hop that ends on a value waits for the check for creep, so that the check
            # is made again until it has an answer.
            last = None
            for hop in walk(search, start, high):
                advance((1 - READING_WEIGHT) * max(0, hop.high - max(hop.low, low)))
                self._save(series, hop.changes)
                series.add({self._history.position[id_]: r for id_, r in probe.readings.items()})
                if not search.obstacle(hop.high):
                    if last:
                        self._settle(search, series, last)
                    last = hop
                elif not search.obstacle(hop.low) and not search.is_decided(hop.low, hop.low + 1):
                    self._leave_open(series, hop.low, hop.low + 1)
                if hop.high < high:
                    yield upcoming(hop.high, high)
            if not last:
                continue
            for position in (at for at in stale if start <= at <= last.high):
                probe.reading(self._line[position])
            series.add({self._history.position[id_]: r for id_, r in probe.readings.items()})
            if (since := self._check_creep(search, series, last)) is None:
                self._settle(search, series, last)
            else:
                self._leave_open(series, min(since, last.low), last.high)

    def _search_with(self, probe: MeasuringProbe, series: Series) -> Search:
        known = (c for model in self._history.on_every_model(series) for c in model.failures)
        blamed = {step.stretch[-1] for step in placed(self._history, known)}
        return Search(probe, self._line, blamed=blamed, failed_before=self._stale(series))

    def _stale(self, series: Series) -> list[int]:
        return [at for at, point in series.points.items() if self._recorder.is_stale(point)]

    def _confirm(self, every: Sequence[Series]) -> None:
        work = [(s, *ends) for s in every for ends in self._to_confirm(s) if ends[0] >= self._start]
        with progress("Confirming changes", len(work), is_shown=bool(work)) as advance:

            def confirm(series: Series, low: int, high: int) -> Iterator[int]:
                yield high
                probe = MeasuringProbe(self._recorder, self._cases[series.case.name])
                search = self._search_with(probe, series)
                self._save(series, search.narrow(low, high))
                self._settle(search, series, Hop(low, high))
                advance(1)

            in_lockstep(starmap(confirm, work), self._recorder.bench.engine.lanes)

    def _to_confirm(self, series: Series) -> list[tuple[int, int]]:
        """The neighbours that differ, or that an earlier pairing left open."""
        history, rule = self._history, self._rule.for_case(series.case)
        steps = suggested_steps(history, series, rule, rule.is_worth_pairing)
        found = {(step.stretch.start - 1, step.stretch[-1]) for step in steps}
        found |= {*pairwise(series.valued)} & {*open_stretches(history, series.case.name, rule)}
        return sorted(found)

    def _load(self, tip: Commit) -> History:
        workspace, store = self._workspace, self._recorder.store
        with progress("Reading the results"):
            return load_history(workspace.results, workspace.history, tip.id, writing_to=store)

    def _series(self, history: History) -> list[Series]:
        return [history.current(name)[0] for name in self._cases]

    def findings(self) -> Findings:
        """All that is stored for the range, from this run or from earlier ones."""
        history = self._load(self._line[-1])
        own = self._series(history)
        steps = [s for series in own for s in self._steps(history, series)]
        steps = [step for step in steps if step.stretch[-1] > self._start]
        steps.sort(key=lambda step: (step.stretch[-1], step.change.name))
        every = [model for series in own for model in history.on_every_model(series)]
        measured = {at for series in every for at in series.points if at >= self._start}
        gaps = (gap for series in every if series.case.decides for gap in self._gaps(series))
        ends, workspace = (self._start, len(self._line) - 1), self._workspace
        conclusion = conclude(history, ends, self._cases, workspace.threshold, workspace.accepted)
        return Findings(
            changes=[step.change for step in steps],
            failures=self._failures(history, every),
            undecided=conclusion.undecided,
            gaps=list(dict.fromkeys(gaps)),
            commits=len(self._line) - self._start,
            commits_measured=len(measured),
            coverage=self._reach,
            outcome=conclusion.outcome,
            headline=describe_conclusion(conclusion),
        )

    def _failures(self, history: History, every: Sequence[Series]) -> list[Change]:
        """Without those whose commit has run since, as with another requirement."""
        found = {
            (stretch[-1], change.name): change
            for series in reversed(every)
            for change, stretch in placed(history, series.failures)
            if stretch[-1] > self._start and stretch[-1] not in series.valued
        }
        return [found[key] for key in sorted(found)]

    def _steps(self, history: History, series: Series) -> list[Step]:
        """The case's stored changes. Of one that several models found, this model's."""
        found: dict[tuple[str, str], Change] = {}
        for model in reversed(history.on_every_model(series)):
            found |= {(change.commit, change.kind): change for change in model.changes}
        return standing(placed(history, found.values()), self._rule.for_case(series.case))

    def _gaps(self, series: Series) -> Iterator[Gap]:
        in_range = (at for at in series.points if at >= self._start)
        for status, group in groupby(in_range, key=lambda at: series.points[at].status):
            run = list(group)
            if status != "ok":
                ends = self._line[run[0]].id, self._line[run[-1]].id
                debug = debug_command(series.case, ends[0][:12]) * (status != "skipped")
                yield Gap(series.case.name, *ends, status, series.points[run[0]].reason, debug)

    def _unsettled(self, series: Series, wanted: Iterable[int]) -> list[tuple[int, int]]:
        """The stretches to walk. No span counts around a stale reading."""
        rule, left = self._rule.for_case(series.case), set(wanted)
        stops = self._itinerary.stops[series.case.workload]
        due = {at for at in map(self._history.position.get, stops) if at is not None}
        # Whoever asks for each commit's value asks for this machine's.
        for model in (
            [series] if self._itinerary.every_commit else self._history.on_every_model(series)
        ):
            spans = (s for s in spans_for(model, rule) if self._holds(s, model, due))
            left -= self._history.settled(spans) - _gaps_around(model, self._stale(model))
        runs = groupby(range(len(self._line)), key=left.__contains__)
        return [(run[0] - 1, run[-1]) for is_left, group in runs if is_left and (run := [*group])]

    def _holds(self, span: Span, series: Series, due: set[int]) -> bool:
        """Its ends must have their readings, and nothing inside may be new to the search."""
        first, last = (self._history.position.get(end, -1) for end in (span.first, span.last))
        if not all(at in series.points and series.points[at].measured_at for at in (first, last)):
            return False
        inside = range(first + 1, last)
        if read := [series.points[at] for at in inside if at in series.points]:
            # A walk leaps over commits that cannot run.
            return all(point.value is None for point in read)
        return due.isdisjoint(inside)

    def _check_creep(self, search: Search, series: Series, last: Hop) -> int | None:
        """Returns where the first stretch starts for which it could not decide."""
        measured = [index for index in series.valued if index <= last.high]
        # A step may hide in what is open, and would pass for creep.
        blamed = open_steps(self._history, series.case.name, self._rule)
        held = set(range(last.low + 1, last.high + 1))
        blamed = blamed - held if search.is_decided(last.low, last.high) else blamed | held
        blamed |= {index for step in self._steps(self._history, series) for index in step.stretch}
        every = placed(self._history, (c for s in self._history.series for c in s.changes))
        suspects = sorted({step.stretch[-1] for step in every if step.change.kind == "commit"})
        undecided = []
        for is_blamed, steps in groupby(
            pairwise(measured),
            key=lambda ends: not blamed.isdisjoint(range(ends[0] + 1, ends[1] + 1)),
        ):
            stretch = sorted({index for ends in steps for index in ends})
            if not is_blamed and stretch[-1] > self._start:
                # A search of its own: what it leaves undecided on the way has its answer in creep.
                whole = Search(search.probe, self._line)
                self._save(series, found := find_creep(whole, stretch, suspects))
                if whole.undecided and not found:
                    undecided.append(stretch[0])
        return min(undecided, default=None)

    def _settle(self, search: Search, series: Series, hop: Hop) -> None:
        if not search.is_decided(hop.low, hop.high):
            self._leave_open(series, hop.low, hop.high)
            return
        case, threshold = series.case, search.probe.rule.threshold
        # A span ends at each value, so that one which comes later shows as new.
        inside = (at for at in series.valued if hop.low < at < hop.high)
        ids = [self._line[at].id for at in (hop.low, *inside, hop.high)]
        spans = [
            Span(case.name, case.benchmark.version, threshold, *ends) for ends in pairwise(ids)
        ]
        self._recorder.store.save_findings([], spans)
        series.spans += spans

    def _leave_open(self, series: Series, low: int, high: int) -> None:
        case, first, last = series.case, self._line[low].id, self._line[high].id
        undecided = Undecided(case.name, case.benchmark.version, first, last)
        self._recorder.store.save_findings([], [undecided])
        series.undecided.append(undecided)
        warn(f"{case.name} could not be decided in {first[:8]}..{last[:8]}, which stays open.")

    def _save(self, series: Series, changes: Sequence[Change]) -> None:
        if changes:
            self._recorder.store.save_findings(changes, [])
        note_merged(self._history, self._workspace.history, changes)
        for change in changes:
            series.add_change(change)
            where = f"{change.since[:8]}.." * (change.kind != "commit") + change.commit[:8]
            say(f"Found {format_size(change)} in {change.name} at {where}")


def _gaps_around(series: Series, positions: Iterable[int]) -> set[int]:
    """The steps from the last value before each position to the first one after it."""
    steps: set[int] = set()
    for position in positions:
        before = max((at for at in series.valued if at < position), default=position)
        after = min((at for at in series.valued if at > position), default=position)
        steps.update(range(before + 1, after + 1))
    return steps


def _runnable_before(search: Search, series: Series, index: int) -> int:
    """A range that starts on a broken commit is joined to the last value before it."""
    if not search.obstacle(index):
        return index
    return max((at for at in series.valued if at < index), default=index)
