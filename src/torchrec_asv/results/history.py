"""Loading stored results as a history."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torchrec_asv.core.edit_records import join_reach, latest_functions
from torchrec_asv.core.finding_records import WHOLE_SWEEP, Change, FollowUp, Span, Undecided
from torchrec_asv.core.records import Case, Reading
from torchrec_asv.results.catalog import as_it_was, read_catalog, read_earlier
from torchrec_asv.results.series import History, Line, Point, Series
from torchrec_asv.results.store import Store, all_stores
from torchrec_asv.sources.repository import Repository

# A case's name and version.
_Key = tuple[str, str]
_Finding = Change | Span | Undecided | FollowUp


class _Catalog:
    def __init__(self, results: Path) -> None:
        self._benchmarks = {entry.name: entry for entry in read_catalog(results)}
        self._earlier = read_earlier(results)
        cases = (case for entry in self._benchmarks.values() for case in entry.cases)
        self.listed = {(case.name, case.benchmark.version): case for case in cases}
        self.names = {name for name, _ in self.listed}

    def earlier_case(self, reading: Reading) -> Case | None:
        """Returns the case of an earlier version's reading, if its benchmark is still listed."""
        if not (benchmark := self._benchmarks.get(reading.benchmark)):
            return None
        earlier = self._earlier.get(benchmark.name, [])
        return as_it_was(benchmark, earlier, reading.version, reading.params)


def load_history(
    results: Path,
    repository: Repository,
    tip: str,
    only: Collection[str] | None = None,
    writing_to: Store | None = None,
) -> History:
    """Loads the line that leads to `tip`. `only` keeps its results to commits with these ids.

    With `writing_to`, it has that store's epoch alone. That store has a series for every listed
    case, which comes first among the current ones.
    """
    history = History(repository.log(repository.resolve(tip)))
    shown = {id_: index for id_, index in history.position.items() if only is None or id_ in only}
    stores, catalog = all_stores(results), _Catalog(results)
    if writing_to:
        in_epoch = (store for store in stores if store.epoch.name == writing_to.epoch.name)
        stores = [writing_to, *(store for store in in_epoch if store.folder != writing_to.folder)]
    history.reach = join_reach(r for store in stores for r in store.reach() if r.commit in shown)
    spans = (item for store in stores for item in store.searched() if isinstance(item, Span))
    history.swept = history.settled(span for span in spans if span.name == WHOLE_SWEEP)
    traced = latest_functions(item for store in stores for item in store.functions())
    history.entered = {case: item.places for case, item in traced.items()}
    history.defined = history.entered.pop("", frozenset())
    earlier: list[Series] = []
    for store in stores:
        for key, series in _read_series(store, catalog, shown).items():
            has_results = series.points or series.changes or series.failures or series.follow_ups
            if key not in catalog.listed:
                if has_results:
                    earlier.append(series)
            elif has_results or store is writing_to:
                history.series.append(series)
    history.series[:0] = _on_earlier_lines(earlier)
    note_merged(history, repository, (c for series in history.series for c in series.changes))
    return history


def note_merged(history: History, repository: Repository, changes: Iterable[Change]) -> None:
    """Looks up the commits of those changes that lie off the main line."""
    off_line = {end for change in changes if change.merge for end in (change.since, change.commit)}
    for id_ in off_line - history.position.keys():
        if repository.find(id_):
            history.merged[id_] = repository.commit(id_)


def _read_series(store: Store, catalog: _Catalog, shown: Mapping[str, int]) -> dict[_Key, Series]:
    line = Line(store.machine, store.epoch)
    found = {key: Series(case, line) for key, case in catalog.listed.items()}
    for commit, readings in store.every_version():
        if (position := shown.get(commit)) is None:
            continue
        for reading in readings:
            key = reading.name, reading.version
            if key not in found and (case := catalog.earlier_case(reading)):
                found[key] = Series(case, line)
            if series := found.get(key):
                kept = series.carried if reading.carried_from else series.points
                kept[position] = Point.of(series.case, reading)
    # Nothing could ever decide a stretch of a case that its benchmark no longer has.
    searched = (s for s in store.searched() if isinstance(s, Span) or s.name in catalog.names)
    findings: list[_Finding] = [*store.changes(), *searched, *store.follow_ups()]
    for finding in findings:
        if series := found.get((finding.name, finding.version)):
            _attach(series, finding, shown)
    for series in found.values():
        series.points = dict(sorted(series.points.items()))
    return found


def _attach(series: Series, finding: _Finding, shown: Mapping[str, int]) -> None:
    if isinstance(finding, Span):
        series.spans.append(finding)
    elif isinstance(finding, Undecided):
        if finding.last in shown:
            series.undecided.append(finding)
    elif isinstance(finding, FollowUp):
        if finding.commit in shown:
            series.follow_ups.append(finding)
    elif finding.commit in shown or finding.merge in shown:
        finding.higher_is_better = series.case.benchmark.higher_is_better
        series.add_change(finding)


def _on_earlier_lines(earlier: Sequence[Series]) -> list[Series]:
    """Numbers each benchmark's earlier versions back from the last measured. Oldest first."""

    def last_measured(series: Series) -> int:
        return max((point.measured_at for point in series.points.values()), default=0)

    ages: dict[str, dict[str, int]] = {}
    lines: dict[tuple[Line, int], Line] = {}
    for series in sorted(earlier, key=last_measured, reverse=True):
        benchmark = series.case.benchmark
        versions = ages.setdefault(benchmark.name, {})
        age = versions.setdefault(benchmark.version, len(versions) + 1)
        series.line = lines.setdefault((series.line, age), replace(series.line, age=age))
    return sorted(earlier, key=lambda series: -series.line.age)
