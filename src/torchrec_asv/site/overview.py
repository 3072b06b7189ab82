"""The grid of all cases against commits."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

from torchrec_asv.core.numbers import format_ratio
from torchrec_asv.core.spreadsheet import csv_text
from torchrec_asv.findings.culprits import Effect
from torchrec_asv.results.series import Point, Series
from torchrec_asv.site.model import Site, short_name
from torchrec_asv.site.public_text import ESTIMATE, format_change, note_on, without_paths
from torchrec_asv.site.subsystems import Subsystem
from torchrec_asv.site.table_rows import case_fields, commit_fields, parameter_names
from torchrec_asv.site.tracks import Track

MOST_COLUMNS = 40
# A cell takes the next shade past each of these ratios.
SHADES = (1.25, 2, 4)


@dataclass(frozen=True)
class Column:
    """One measured commit or, in a long history, a run of them, with those skipped before it.

    `label` names the last, whose value it shows.
    """

    positions: range
    name: str
    label: str


@dataclass(frozen=True)
class Cell:
    """One case in one column of the grid.

    `look` is its CSS class, and `sign` says the same without colour. Its value is from `at`.
    """

    look: str
    sign: str = ""
    text: str = ""
    culprit: str = ""
    at: int | None = None


@dataclass(frozen=True)
class Row:
    track: Track
    cells: list[Cell]
    latest: float | None
    overall: float | None
    flags: set[str]
    reasons: list[str]


def columns_of(site: Site) -> list[Column]:
    """Divides the measured commits into columns.

    A run of commits that holds a tag ends there, so that the tag can head the column.
    """
    commits, measured = site.history.commits, site.history.measured
    size = max(1, math.ceil(len(measured) / MOST_COLUMNS))
    runs = (measured[start : start + size] for start in range(0, len(measured), size))
    ends = {max(run, key=lambda at: (bool(commits[at].tags), at)) for run in runs}
    columns: list[Column] = []
    for end in sorted(ends.union(measured[-1:])):
        start = columns[-1].positions.stop if columns else measured[0]
        first = measured[bisect_left(measured, start)]
        names = dict.fromkeys(short_name(commits[at]) for at in (first, end))
        columns.append(Column(range(start, end + 1), " to ".join(names), short_name(commits[end])))
    return columns


@lru_cache(maxsize=1)
def rows_of(site: Site) -> dict[Subsystem, list[Row]]:
    columns = columns_of(site)
    return {
        subsystem: [_row(site, t, columns) for case in cases for t in site.tracks[case.name]]
        for subsystem, cases in site.subsystems.items()
    }


def _row(site: Site, track: Track, columns: list[Column]) -> Row:
    series, effects = track.series, site.effects_on(track)
    values = [series.points[position].value or 0 for position in series.valued]
    broken = {at: point for at, point in series.points.items() if point.value is None}
    settled = site.history.settled(series.spans)
    stretches = [] if series.line.age else site.undecided.get(series.case.name, [])
    cells = []
    for column in columns:
        span = column.positions
        first, stop = (bisect_left(series.valued, end) for end in (span.start, span.stop))
        troubles = {point.status: _trouble(point) for at, point in broken.items() if at in span}
        if stop > first:
            cell = _valued_cell(site, series, series.valued[stop - 1], span)
        elif troubles:
            cell = Cell("absent", "\N{EN DASH}", "; ".join(troubles.values()))
        elif settled.issuperset(span):
            cell = Cell("settled", "·", "not measured, and a sweep found no change")
        else:
            cell = Cell("absent", text="not measured")
        if inside := [effect for effect in effects if effect.stretch[-1] in span]:
            cell = _with_change(cell, inside)
        elif "failed" in troubles:
            cell = replace(cell, sign="\N{MULTIPLICATION SIGN}", text=troubles["failed"])
        elif any(low + 1 < span.stop and span.start <= high for low, high in stretches):
            cell = replace(cell, sign="?", text="undecided: a change is not ruled out")
        cells.append(cell)
    flags: set[str] = {effect.state for effect in effects}
    if effects or (not series.case.decides and len(set(values)) > 1):
        flags.add("changed")
    if stretches:
        flags.add("undecided")
    if broken:
        flags.add("broken")
    ends = [series.points[series.valued[end]] for end in (0, -1)] if len(values) > 1 else []
    is_comparable = series.case.metric != "time" or all(point.paired for point in ends)
    has_ratio = ends and is_comparable and values[0] > 0 < values[-1]
    overall = values[-1] / values[0] if has_ratio else None
    reasons = list(dict.fromkeys(effect.accepted.reason for effect in effects if effect.accepted))
    return Row(track, cells, values[-1] if values else None, overall, flags, reasons)


def _trouble(point: Point) -> str:
    return ": ".join(filter(None, [note_on(point, is_time=False), without_paths(point.reason)]))


def _valued_cell(site: Site, series: Series, at: int, span: range) -> Cell:
    oldest, newest = series.points[series.valued[0]], series.points[at]
    first, value = oldest.value or 0, newest.value or 0
    level = value / first if first > 0 < value else 1
    text = f"{ESTIMATE}{format_ratio(level)} since the first value" if first > 0 else "measured"
    if at != span[-1]:
        text += f", at {short_name(site.history.commits[at])}"
    has_moved = site.rule.for_case(series.case).is_step(oldest, newest, series.case.metric)
    cost = 1 / level if series.case.benchmark.higher_is_better else level
    return Cell(_shade(cost) if has_moved else "level", text=text, at=at)


def _with_change(cell: Cell, effects: list[Effect]) -> Cell:
    largest = max(effects, key=lambda effect: abs(effect.change.growth))
    sign, text = "▲" if largest.is_slower else "▼", format_change(largest.change)
    text = f"a {text}" if largest.change.is_failure else f"a change of {text}"
    return replace(cell, sign=sign, text=text, culprit=largest.culprit_id)


def _shade(level: float) -> str:
    depth = 1 + sum(max(level, 1 / level) > limit for limit in SHADES)
    return f"{'up' if level > 1 else 'down'}{depth}"


def grid_csv(site: Site) -> object:
    """Gives the value behind each cell of the grid as CSV, in a piece for each row."""
    rows = [row for group in rows_of(site).values() for row in group]

    def lines(row: Row) -> Iterable[dict[str, object]]:
        series, case = row.track.series, case_fields(site.history, row.track.series.case)
        for at in (cell.at for cell in row.cells if cell.at is not None):
            point = series.points[at]
            figures = {"value": point.value, "low": point.low, "high": point.high}
            source = row.track.sources.get(at)
            line = source.series.line if source else series.line
            origin = {"machine": site.line_names[line], "scale": source.scale if source else 1}
            yield commit_fields(site.history.commits[at]) | case | figures | origin

    names = parameter_names(row.track.series.case for row in rows)
    pieces = [csv_text(names, lines(row)).partition("\r\n") for row in rows]
    heading = next((first + end for first, end, _ in pieces if first), "")
    return {"heading": heading, "rows": [rest for _, _, rest in pieces]}
