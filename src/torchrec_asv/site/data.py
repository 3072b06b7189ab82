"""The data that pages load. It comes as scripts, because file:// allows no fetch."""

from collections.abc import Iterator
from typing import Any

import msgspec

from torchrec_asv.core.spreadsheet import NOT_KEPT_AS_TEXT
from torchrec_asv.findings.culprits import Effect
from torchrec_asv.results.series import Line, Point, Series
from torchrec_asv.site.compare_page import comparison_contents
from torchrec_asv.site.functions import function_data
from torchrec_asv.site.model import Site
from torchrec_asv.site.overview import grid_csv
from torchrec_asv.site.public_text import format_change, note_on, other_values, without_paths
from torchrec_asv.site.table_rows import case_fields
from torchrec_asv.site.tracks import Track

SPARK_POINTS = 40


def data_files(site: Site) -> Iterator[tuple[str, bytes]]:
    for name, content in _contents(site):
        arguments = b",".join(map(msgspec.json.encode, (name, content)))
        yield f"{site.data_folder}/{name}.js", b"site.receive(%s);\n" % arguments


def spark(site: Site, effect: Effect) -> dict[str, Any]:
    """Returns the values around a change, and a few up to the latest, for a small graph."""
    end = effect.stretch[-1]
    tracks = site.tracks[effect.series.case.name]
    series = next(t.series for t in tracks if effect.series in t.models and end in t.reach)
    before = [position for position in series.valued if position < end][-SPARK_POINTS:]
    after = [position for position in series.valued if position >= end]
    stride = max(1, len(after) // SPARK_POINTS)
    shown = sorted({*before, *after[::stride], *after[-1:]})
    values = [series.points[position].value for position in shown]
    ends = [*(at for at in before if at < effect.stretch.start)][-1:] + after[:1]
    note = other_values(series, ends[0], ends[1], effect.change) if ends[1:] else ""
    graph = {"x": shown, "y": values, "from": effect.stretch.start - 1, "to": end}
    return {"graph": graph, "ends": {at: series.points[at].value for at in ends}, "note": note}


def breaks(tracks: list[Track]) -> list[tuple[int, str]]:
    """Lists where the values of a case stop being comparable with those before, and why."""
    found = set()
    seen: list[Line] = []
    for track in tracks:
        first, line = next(iter(track.series.points), None), track.series.line
        if first is None:
            continue
        if seen and line.age != seen[-1].age:
            found.add((first, "benchmark edited"))
        elif seen and all(line.era != other.era for other in seen):
            found.add((first, "new epoch"))
        found |= {(s.position, "other CPU model") for s in track.switches if not s.is_linked}
        seen.append(line)
    return sorted(found)


def _contents(site: Site) -> Iterator[tuple[str, object]]:
    history = site.history
    number = {line: index for index, line in enumerate(history.lines)}
    yield "history", _history(site)
    yield "functions", function_data(site)
    yield "grid", grid_csv(site)
    yield from comparison_contents(site)
    for name, index in site.case_index.items():
        lines = list(filter(site.shares_unit, history.by_case[name]))
        yield f"series/{index}", _chart(site, lines, number)
        if lines[0].case.decides:
            rows = [
                (at, number[s.line], *_raw(point))
                for s in lines
                for at, point in (s.points | s.carried).items()
            ]
            yield f"raw/{index}", rows


def _history(site: Site) -> object:
    return {
        "commits": [(c.id, c.date, c.subject, c.tags, site.link(c)) for c in site.history.commits],
        "lines": list(site.line_names.values()),
        "notKeptAsText": NOT_KEPT_AS_TEXT.pattern,
    }


def _chart(site: Site, lines: list[Series], number: dict[Line, int]) -> object:
    """Gives the data of a case's chart.

    In it, `lines` are the tracks. Where those join CPU models, `models` has each one's own values.
    """
    case = lines[-1].case
    tracks = [t for t in site.tracks[case.name] if t.series.points and site.shares_unit(t.series)]
    effects = (effect for series in lines for effect in site.effects[series])
    # Where lines differ at one commit, the worst comes last and stays.
    marks = {
        effect.stretch[-1]: (effect.is_slower, format_change(effect.change), effect.culprit_id)
        for effect in sorted(effects, key=lambda effect: effect.rank, reverse=True)
    }
    is_joined = any(len(track.models) > 1 for track in tracks)
    switches = (switch for track in tracks for switch in track.switches if switch.is_linked)
    return {
        "fields": case_fields(site.history, case),
        "unit": case.benchmark.unit,
        "lines": [
            _columns(site, track.series, number) | _sources(track, number) for track in tracks
        ],
        "models": [
            _columns(site, series, number) for series in lines if series.points and is_joined
        ],
        "marks": [(position, *mark) for position, mark in sorted(marks.items())],
        "breaks": breaks(tracks),
        "switches": [switch.position for switch in switches],
    }


def _columns(site: Site, series: Series, number: dict[Line, int]) -> dict[str, object]:
    points, is_time = series.points.values(), series.case.metric == "time"
    is_exact = all(point.low == point.high for point in points)
    noted = {at: point for at, point in series.points.items() if note_on(point, is_time)}
    return {
        "line": number[series.line],
        "x": list(series.points),
        "value": [point.value for point in points],
        "low": None if is_exact else [point.low for point in points],
        "high": None if is_exact else [point.high for point in points],
        "carried": _carried(site, series),
        "notes": {at: note_on(point, is_time) for at, point in noted.items()},
        "reasons": {
            at: without_paths(point.reason)
            for at, point in noted.items()
            if point.value is None and point.reason
        },
    }


def _carried(site: Site, series: Series) -> list[tuple[int, int]]:
    """Gives each point that values are carried from, and the last commit that they reach."""
    reach: dict[int, int] = {}
    for at, point in series.carried.items():
        source = site.history.position.get(point.carried_from)
        if source is not None and source in series.points:
            reach[source] = max(at, reach.get(source, at))
    return sorted(reach.items())


def _sources(track: Track, number: dict[Line, int]) -> dict[str, object]:
    """Gives the model and the scale of each value that is scaled, or is another model's."""
    foreign = {
        at: (number[source.series.line], source.scale)
        for at, source in track.sources.items()
        if source.series.line is not track.series.line or source.scale != 1
    }
    return {"sources": foreign}


def _raw(point: Point) -> tuple[object, ...]:
    clocks = point.clock, point.wall_clock, point.reference_clock
    reason = point.reason and without_paths(point.reason)
    note = reason or note_on(point, is_time=False)
    if point.carried_from:
        note = f"carried from {point.carried_from[:8]}"
    return point.value, point.low, point.high, point.pairs, *clocks, point.measured_at, note
