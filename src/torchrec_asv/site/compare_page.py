"""The data of compare.html, which judges any two commits in the browser."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torchrec_asv.compare.estimate import DISTANCE_MARGIN
from torchrec_asv.compare.readings import ratio_of
from torchrec_asv.compare.verdict_rule import UNPAIRED_SWING
from torchrec_asv.core.case_names import parameters
from torchrec_asv.core.finding_records import Change, FollowUp
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import Case
from torchrec_asv.results.series import Line, Point, Series
from torchrec_asv.site.model import Site, version_words
from torchrec_asv.site.public_text import METRIC_NAMES, note_on, without_paths
from torchrec_asv.site.table_rows import case_fields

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
    """Each line, and then each epoch in which CPU models took turns."""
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
    cases = [site.history.cases[name] for name in site.case_index]
    return {
        "widening": site.rule.widening,
        "distanceMargin": DISTANCE_MARGIN,
        "unpairedSwing": UNPAIRED_SWING,
        "commitsPerBlock": COMMITS_PER_BLOCK,
        "lines": [_line(site, choice) for choice in choices],
        "cases": [
            {
                "fields": case_fields(case),
                "params": parameters(case),
                "metric": METRIC_NAMES[case.metric],
                "unit": case.benchmark.unit,
                "isTime": case.metric == "time",
                "decides": case.decides,
                "limits": _limits(site, case),
                "higherIsBetter": case.benchmark.higher_is_better,
                "page": site.pages[case.name].path,
            }
            for case in cases
        ],
    }


def _limits(site: Site, case: Case) -> tuple[float, float]:
    """Any difference in a count is shown."""
    return site.rule.for_case(case).on(case.metric).limits if case.can_regress else (1, 1)


def _line(site: Site, choice: _Choice) -> dict[str, Any]:
    history, position = site.history, site.history.position
    settled, changes, known = {}, {}, {}
    for series, models in choice.members:
        index = site.case_index[series.case.name]
        settled[index] = sorted(
            (position[span.first], position[span.last], span.threshold)
            for span in series.spans
            if span.first in position and span.last in position
        )
        steps = ((history.stretch(c), c.ratio) for model in models for c in model.changes)
        changes[index] = [(at.start - 1, at[-1], ratio) for at, ratio in dict(steps).items() if at]
        known[index] = dict(figure for model in models for figure in _figures(site, model))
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
        "changes": changes,
        "known": known,
    }


def _figures(site: Site, series: Series) -> Iterator[tuple[str, object]]:
    """What the entries say of two commits, so that the comparison says the same. The last wins."""
    position, rule = site.history.position, site.rule.for_case(series.case)

    def figure(since: str, at: str, ratio: Interval, verdict: str, is_paired: bool) -> Any:
        ends = f"{position[since]}-{position[at]}"
        return ends, (ratio.value, ratio.low, ratio.high, verdict, is_paired)

    for outcome in (effect.outcome for effect in site.effects[series]):
        if outcome and outcome.ratio and outcome.is_estimate:
            verdict = rule.verdict(outcome.ratio.widened(rule.widening if _is_time(series) else 1))
            yield figure(outcome.since.id, outcome.at.id, outcome.ratio, verdict, False)
    pairings: list[Change | FollowUp] = [c for c in series.changes if c.confirmed]
    for pairing in pairings + series.follow_ups:
        if (
            (ratio := ratio_of(pairing))
            and pairing.since in position
            and pairing.commit in position
        ):
            yield figure(pairing.since, pairing.commit, ratio, rule.verdict(ratio), True)


def _cell(point: Point, is_time: bool) -> object:
    """A bare number where it is exact, and a word where there is none."""
    if point.value is None:
        return note_on(point, is_time)
    if point.low == point.high and not is_time:
        return point.value
    cell = point.value, point.low, point.high, note_on(point, is_time)
    return (*cell, point.anchor[:12], round(point.link, 3)) if point.anchor else cell


def _is_time(series: Series) -> bool:
    return series.case.metric == "time"
