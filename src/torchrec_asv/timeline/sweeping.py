"""Sweeping a range: each case is walked on its own, and what is settled is stored at once."""

from collections.abc import Callable, Iterable, Sequence

from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.console import say
from torchrec_asv.core.finding_records import Findings, Undecided
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.findings.in_range import findings_in_range
from torchrec_asv.results.history import load_history
from torchrec_asv.results.series import History, Series
from torchrec_asv.timeline.audits import due_for_audit
from torchrec_asv.timeline.itinerary import Itinerary
from torchrec_asv.timeline.lockstep import in_lockstep
from torchrec_asv.timeline.recorder import Recorder
from torchrec_asv.timeline.settling import Settler
from torchrec_asv.timeline.unsettled import Stretch, neighbours_to_confirm, stretches_to_walk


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
        self._audited = {case.name: case for case in due_for_audit(history, itinerary.others)}
        if others := [*itinerary.reached, *self._audited.values()]:
            recorder.put_on_the_list(recorder.with_companions(others))
            self._history, others = self._load(commits[-1]), recorder.with_leaks(others)
        self._cases = {c.name: c for c in [*itinerary.selected, *others] if c.can_regress}

    @property
    def cases(self) -> list[Case]:
        return list(self._cases.values())

    def find_changes(self) -> None:
        """Walks every stretch that no earlier sweep has settled."""
        self._name_other_models()
        self._search(self._wanted)

    def retry(self, undecided: Sequence[Undecided]) -> None:
        """Searches these stretches again, and nothing else."""
        position = self._history.position
        wanted: dict[str, set[int]] = {name: set() for name in self._cases}
        for item in undecided:
            wanted[item.name].update(range(position[item.first] + 1, position[item.last] + 1))
        self._start = min(position[item.first] for item in undecided)
        self._search(wanted.__getitem__)

    def findings(self) -> Findings:
        """Gathers all that is stored for the range, from this run or from earlier ones."""
        history = self._load(self._line[-1])
        return findings_in_range(self._workspace, history, self._start, self._cases)

    def _wanted(self, name: str) -> range:
        """Gives the positions whose step from their parent is to be settled for a case.

        A case outside the selection goes from its last value to where it is last needed.
        """
        case, itinerary, tip = self._cases[name], self._itinerary, len(self._line) - 1
        if case in itinerary.selected:
            return range(self._history.position[itinerary.first_of(case).id] + 1, tip + 1)
        stops = [self._history.position[commit] for commit in itinerary.stops[case.workload]]
        if name in self._audited:
            stops.append(tip)
        earlier = (at for at in self._history.valued(name) if at < min(stops))
        return range(max(earlier, default=min(stops)) + 1, max(stops) + 1)

    def _search(self, wanted: Callable[[str], Iterable[int]]) -> None:
        """Settles the steps that are `wanted` for each case's name, then those of the leaks."""
        self._walk([s for s in self._own_series() if s.case.decides], wanted)
        # Each time was read with its leak, so those need no walk of their own.
        self._history = self._load(self._line[-1])
        self._confirm([s for s in self._own_series() if not s.case.decides])

    def _walk(self, every: Sequence[Series], wanted: Callable[[str], Iterable[int]]) -> None:
        unsettled = ((s, self._unsettled(s, wanted(s.case.name))) for s in every)
        work = [(series, stretches) for series, stretches in unsettled if stretches]
        total = sum(high - low for _, stretches in work for low, high in stretches)
        stops = self._itinerary.stops
        with progress("Sweeping", total) as advance:
            walks = (
                (s.case, self._settler(s).walk(stretches, stops[s.case.workload], advance))
                for s, stretches in work
            )
            in_lockstep(walks, self._recorder.bench.engine.lanes)

    def _confirm(self, every: Sequence[Series]) -> None:
        work = [
            (s, low, high)
            for s in every
            for low, high in neighbours_to_confirm(self._history, s, self._rule.for_case(s.case))
            if low >= self._start
        ]
        with progress("Confirming changes", len(work), is_shown=bool(work)) as advance:
            pairings = (
                (s.case, self._settler(s).confirm(low, high, advance)) for s, low, high in work
            )
            in_lockstep(pairings, self._recorder.bench.engine.lanes)

    def _unsettled(self, series: Series, wanted: Iterable[int]) -> list[Stretch]:
        history, itinerary = self._history, self._itinerary
        # Whoever asks for each commit's value asks for this machine's.
        models = [series] if itinerary.every_commit else history.on_every_model(series)
        stops, rule = itinerary.stops[series.case.workload], self._rule.for_case(series.case)
        return stretches_to_walk(history, models, wanted, stops, rule, self._recorder.is_stale)

    def _settler(self, series: Series) -> Settler:
        case = self._cases[series.case.name]
        return Settler(self._recorder, self._history, series, case, self._start)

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

    def _load(self, tip: Commit) -> History:
        workspace, store = self._workspace, self._recorder.store
        with progress("Reading the results"):
            return load_history(workspace.results, workspace.history, tip.id, writing_to=store)

    def _own_series(self) -> list[Series]:
        return [self._history.current(name)[0] for name in self._cases]
