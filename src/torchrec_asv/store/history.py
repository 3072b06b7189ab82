"""Loading stored results as a history."""

from collections.abc import Collection, Mapping
from pathlib import Path
from statistics import median_high

from torchrec_asv.analysis.series import History, Line, Point, Series
from torchrec_asv.core.records import Case, Change, Reading, Span
from torchrec_asv.history.git import Repository
from torchrec_asv.store.catalog import read_catalog
from torchrec_asv.store.results import Store, all_stores

_NO_SAMPLES: list[float] = []


def load_history(
    results: Path,
    repository: Repository,
    tip: str,
    only: Collection[str] | None = None,
) -> History:
    """The line that leads to `tip`. `only` keeps its results to the commits with these ids."""
    history = History(repository.log(repository.resolve(tip)))
    shown = {id_: index for id_, index in history.position.items() if only is None or id_ in only}
    cases = {case.name: case for entry in read_catalog(results) for case in entry.cases}
    for store in all_stores(results):
        history.series += _read_series(store, cases, shown)
    changes = [change for series in history.series for change in series.changes]
    off_line = {end for change in changes if change.merge for end in (change.since, change.commit)}
    for id_ in off_line - history.position.keys():
        if repository.find(id_):
            history.merged[id_] = repository.commit(id_)
    return history


def _read_series(store: Store, cases: Mapping[str, Case], shown: Mapping[str, int]) -> list[Series]:
    line = Line(store.machine, store.epoch)
    found = {name: Series(case, line) for name, case in cases.items()}
    for commit, readings in store.all_readings():
        if (position := shown.get(commit)) is None:
            continue
        for name, reading in readings.items():
            if not (series := found.get(name)):
                continue
            if reading.version == series.case.benchmark.version:
                series.points[position] = _point(series.case, reading)
            else:
                series.outdated.append(position)
    findings: list[Change | Span] = [*store.changes(), *store.spans()]
    for finding in findings:
        if (series := found.get(finding.name)) and finding.version == series.case.benchmark.version:
            if isinstance(finding, Span):
                series.spans.append(finding)
            elif finding.commit in shown or finding.merge in shown:
                series.changes.append(finding)
    for series in found.values():
        series.points = dict(sorted(series.points.items()))
    return [s for s in found.values() if s.points or s.outdated or s.changes]


def _point(case: Case, reading: Reading) -> Point:
    """All points of a case share its names."""
    return Point(
        benchmark=case.benchmark.name,
        params=case.params,
        version=case.benchmark.version,
        status=reading.status,
        reason=reading.reason,
        value=reading.value,
        low=reading.low,
        high=reading.high,
        paired=reading.paired,
        anchor=reading.anchor,
        calibration=reading.calibration,
        reference_calibration=reading.reference_calibration,
        measured_at=reading.measured_at,
        samples=_NO_SAMPLES,
        raw=_NO_SAMPLES,
        raw_wall=_NO_SAMPLES,
        raw_reference=_NO_SAMPLES,
        pairs=len(reading.raw),
        clock=_middle(reading.raw),
        wall_clock=_middle(reading.raw_wall),
        reference_clock=_middle(reading.raw_reference),
    )


def _middle(values: list[float]) -> float | None:
    return median_high(values) if values else None
