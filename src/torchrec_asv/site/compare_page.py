"""The data of compare.html, which sets any two commits side by side."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from torchrec_asv.compare.readings import interval_of, ratio_of
from torchrec_asv.core.case_names import parameters
from torchrec_asv.core.finding_records import Change, FollowUp
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.numbers import format_from_to
from torchrec_asv.results.series import History, Line, Point, Series
from torchrec_asv.site.model import Site, version_words
from torchrec_asv.site.public_text import METRIC_NAMES, note_on, other_ratio, without_paths
from torchrec_asv.site.table_rows import case_fields
from torchrec_asv.site.verdict_table import VerdictTable

COMMITS_PER_BLOCK = 50


@dataclass
class _Choice:
    """A machine to compare on. `members` has each case's values, and the series behind them."""

    name: str
    machine: str
    line: Line
    members: list[tuple[Series, list[Series]]]
    is_joined: bool = False


def comparison_contents(site: Site) -> Iterator[tuple[str, object]]:
    choices = list(_choices(site))
    yield "comparison", _comparison(site, choices)
    blocks: dict[int, dict[str, dict[int, object]]] = defaultdict(lambda: defaultdict(dict))
    for number, choice in enumerate(choices):
        for series, _ in choice.members:
            key, is_time = f"{number}/{site.case_index[series.case.name]}", _is_time(series)
            for position, point in series.points.items():
                blocks[position // COMMITS_PER_BLOCK][key][position] = _cell(point, is_time)
    for block, cells in blocks.items():
        yield f"values/{block}", cells


def _choices(site: Site) -> Iterator[_Choice]:
    """Yields each line, and then each epoch in which CPU models took turns."""
    for line, name in site.line_names.items():
        own = [(s, [s]) for s in site.history.series if s.line is line and site.shares_unit(s)]
        if own:
            yield _Choice(name, line.machine.name, line, own)
    epochs = {line.epoch.name for line in site.history.lines}
    for era, line in {line.era: line for line in site.history.lines}.items():
        tracks = (t for of_case in site.tracks.values() for t in of_case)
        fitting = (t for t in tracks if t.series.line.era == era and site.shares_unit(t.series))
        latest = {track.series.case.name: track for track in fitting}
        if any(switch.is_linked for track in latest.values() for switch in track.switches):
            epoch = [line.epoch.name] if len(epochs) > 1 else []
            name = " · ".join(["All CPU models", *epoch, *version_words(line.age)])
            members = [(track.series, track.models) for track in latest.values()]
            yield _Choice(name, "Several, scaled to the latest", line, members, is_joined=True)


def _comparison(site: Site, choices: list[_Choice]) -> object:
    history = site.history
    cases = [history.cases[name] for name in site.case_index]
    # Most cases share their tables: one for paired readings, and one for unpaired ones.
    own = [[VerdictTable.of(case, site.rule, rough) for rough in (False, True)] for case in cases]
    tables = list(dict.fromkeys(table for both in own for table in both))
    return {
        "tables": [table.as_data() for table in tables],
        "commitsPerBlock": COMMITS_PER_BLOCK,
        "lines": [_line(site, choice) for choice in choices],
        "cases": [
            {
                "fields": case_fields(history, case),
                "params": parameters(case),
                "metric": METRIC_NAMES[case.metric],
                "unit": case.benchmark.unit,
                "decides": case.decides,
                "pairedTable": tables.index(paired),
                "unpairedTable": tables.index(unpaired),
                "page": site.pages[case.name].path,
            }
            for case, (paired, unpaired) in zip(cases, own, strict=True)
        ],
    }


def _line(site: Site, choice: _Choice) -> dict[str, Any]:
    history, position = site.history, site.history.position
    settled, levels, known = {}, {}, {}
    for series, models in choice.members:
        index = site.case_index[series.case.name]
        settled[index] = sorted(
            (position[span.first], position[span.last], span.threshold)
            for span in series.spans
            if span.first in position and span.last in position
        )
        levels[index] = _swept_levels(history, series, models)
        known[index] = _known(site, series, models)
    valued = (series.valued[0] for series, _ in choice.members if series.valued)
    return {
        "name": choice.name,
        "machine": choice.machine,
        "isJoined": choice.is_joined,
        "stack": without_paths(choice.line.epoch.stack),
        "reference": without_paths(choice.line.epoch.reference),
        "measured": sorted({at for series, _ in choice.members for at in series.points}),
        "firstValued": min(valued, default=len(history.commits) - 1),
        "settled": settled,
        "levels": levels,
        "known": known,
    }


def _swept_levels(history: History, series: Series, models: list[Series]) -> list[object]:
    """Lists what sweeps say of each run of commits: its ends, its chain, its level and a count.

    Two commits compare only within one chain, in which every step is settled and every change has
    a ratio. The level is the product of the chain's changes so far, and the count is their number.
    A commit that lies inside a change's range is in no run.
    """
    found = {history.stretch(change): change.ratio for model in models for change in model.changes}
    ratios, inside = defaultdict(list), set[int]()
    for stretch, ratio in found.items():
        if stretch:
            ratios[stretch[-1]].append(ratio or 0)
            inside.update(stretch[:-1])
    settled = history.settled(series.spans)
    states, chain, level, count = {}, 0, 1.0, 0
    for at in sorted(settled | {at - 1 for at in settled}):
        arrived = ratios.get(at, [])
        if at in settled and all(arrived):
            level, count = level * math.prod(arrived), count + len(arrived)
        else:
            chain, level, count = at, 1.0, 0
        states[at] = None if at in inside else (chain, level, count)
    runs = ((list(positions), state) for state, positions in groupby(states, states.get))
    return [(run[0], run[-1], *state) for run, state in runs if state]


def _known(site: Site, series: Series, models: list[Series]) -> dict[str, object]:
    """Gives the entries' figures by their two commits, so that the comparison says the same.

    Each also stands turned round, unless that order has a figure of its own.
    """
    position, table = site.history.position, VerdictTable.of(series.case, site.rule)
    forward: dict[str, object] = {}
    backward: dict[str, object] = {}
    for model in models:
        for since, at, ratio, is_paired in _figures(site, model):
            for known, base, head, shown in (
                (forward, position[since], position[at], ratio),
                (backward, position[at], position[since], ratio.inverse()),
            ):
                known[f"{base}-{head}"] = {
                    "verdict": table.verdict(shown),
                    "ratio": shown.value,
                    "bounds": (shown.low, shown.high),
                    "basis": "paired" if is_paired else "readings",
                    "note": other_ratio(series, base, head, shown.value) or None,
                }
        for change in model.changes:
            is_on_line = {change.since, change.commit} <= position.keys()
            if change.confirmed and change.values and not change.ratio and is_on_line:
                base, head = position[change.since], position[change.commit]
                forward[f"{base}-{head}"] = _from_to(table, change.values, change.unit)
                backward[f"{head}-{base}"] = _from_to(table, change.values[::-1], change.unit)
    return backward | forward


def _from_to(table: VerdictTable, values: tuple[float, float], unit: str) -> object:
    """Gives a pairing that has no ratio, since one of its values is zero or less."""
    verdict = table.rise if values[1] > values[0] else table.fall
    return {"verdict": verdict, "basis": "paired", "note": format_from_to(values, unit)}


def _figures(site: Site, series: Series) -> Iterator[tuple[str, str, Interval, bool]]:
    """Yields two commits, their ratio and whether they were paired. The best figure comes last."""
    for remainder in (effect.remainder for effect in site.effects[series]):
        if remainder and remainder.ratio and remainder.is_estimate:
            yield remainder.since.id, remainder.at.id, remainder.ratio, False
    pairings: list[Change | FollowUp] = [c for c in series.changes if c.confirmed]
    for pairing in pairings + series.follow_ups:
        is_on_line = {pairing.since, pairing.commit} <= site.history.position.keys()
        if is_on_line and (ratio := ratio_of(pairing)):
            yield pairing.since, pairing.commit, ratio, True


def _cell(point: Point, is_time: bool) -> object:
    """Gives a word for no value, a bare number for an exact one, and otherwise a row.

    The row has the value, its errors below and above, a note, and any anchor with its link.
    Errors and links are logarithms. A value whose interval reaches zero has no errors.
    """
    note = note_on(point, is_time)
    if not (ends := interval_of(point)):
        return note
    if ends.low == ends.high and not is_time:
        return ends.value
    if ends.low <= 0:
        return ends.value, None, None, note
    cell = ends.value, _log(ends.value / ends.low), _log(ends.high / ends.value), note
    return (*cell, point.anchor[:12], _log(point.link)) if point.anchor else cell


def _log(ratio: float) -> float:
    return round(math.log(ratio), 7)


def _is_time(series: Series) -> bool:
    return series.case.metric == "time"
