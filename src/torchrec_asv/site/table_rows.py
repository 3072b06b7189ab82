"""A history as rows, one for each commit and case. docs/site.md names the fields."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, TextIO

import msgspec

from torchrec_asv.core.case_names import operation
from torchrec_asv.core.parameters import plain_value
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.core.spreadsheet import write_csv
from torchrec_asv.results.series import History, Series
from torchrec_asv.site.public_text import without_paths
from torchrec_asv.site.subsystems import subsystem_of

JSON_VERSION = 1


def export_csv(file: TextIO, history: History, chosen: Sequence[Series]) -> None:
    # Excel knows UTF-8 by this mark.
    file.write("\ufeff")
    write_csv(file, parameter_names(series.case for series in chosen), _rows(history, chosen))


def export_json(file: TextIO, history: History, chosen: Sequence[Series]) -> None:
    """Writes a row on each line, so that a long history need not fit in memory twice."""
    file.write(f'{{"format": "torchrec-asv/export", "version": {JSON_VERSION}, "rows": [')
    for number, row in enumerate(_rows(history, chosen)):
        file.write((",\n" if number else "\n") + msgspec.json.encode(row).decode())
    file.write("\n]}\n")


def parameter_names(cases: Iterable[Case]) -> list[str]:
    return list(dict.fromkeys(name for case in cases for name in case.benchmark.param_names))


def commit_fields(commit: Commit) -> dict[str, Any]:
    return {
        "commit": commit.id,
        "tag": commit.tags[0] if commit.tags else None,
        "date": _moment(commit.date),
        "subject": commit.subject,
    }


def case_fields(history: History, case: Case) -> dict[str, Any]:
    benchmark = case.benchmark
    return {
        "subsystem": subsystem_of(history, case).name,
        "case": operation(case),
        "params": dict(zip(benchmark.param_names, map(plain_value, case.params), strict=False)),
        "metric": case.metric,
        "unit": benchmark.unit,
    }


def _rows(history: History, chosen: Sequence[Series]) -> Iterator[dict[str, Any]]:
    """Yields a row for each reading, measured or carried, with the oldest commit first."""
    ordered = sorted(chosen, key=lambda series: series.case.name)
    described = {series: case_fields(history, series.case) for series in ordered}
    for position in sorted({*history.measured, *(at for one in chosen for at in one.carried)}):
        commit = commit_fields(history.commits[position])
        for series, case in described.items():
            if point := series.points.get(position) or series.carried.get(position):
                yield {
                    **commit,
                    **case,
                    "status": point.status,
                    "value": point.value,
                    "low": point.low,
                    "high": point.high,
                    "paired": point.paired if series.case.metric == "time" else None,
                    "machine": series.line.machine.name,
                    "epoch": series.line.epoch.name,
                    "benchmark": series.case.benchmark.name,
                    "measured_at": _moment(point.measured_at) if point.measured_at else None,
                    "reason": without_paths(point.reason) or None,
                    "version": series.case.benchmark.version,
                    "is_current": not series.line.age,
                    "carried_from": point.carried_from or None,
                }


def _moment(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
