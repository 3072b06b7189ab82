"""One line for a case that several processor models took turns to measure.

Values of two models do not compare, so each step of the line lies between two readings of one
model. Where the model changes, both have measured the same commit, which gives their scale.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from torchrec_asv.compare.readings import ratio_between
from torchrec_asv.core.records import Epoch
from torchrec_asv.results.series import History, Line, Series

# Two links of the same two models differ by the noise of four readings, and are held to 99%.
LINK_WIDENING = 1.9


class JoinedPoint(NamedTuple):
    """A reading of `series`, times `scale`."""

    value: float
    low: float
    high: float
    series: Series
    scale: float


class Switch(NamedTuple):
    """The model changes at `position`. Without a link, no commit was measured on both."""

    position: int
    before: Line
    after: Line
    is_linked: bool


@dataclass
class JoinedLine:
    """One case's `points` by position, oldest first, on the scale of the last one's model."""

    epoch: Epoch
    series: list[Series]
    points: dict[int, JoinedPoint] = field(default_factory=dict)
    switches: list[Switch] = field(default_factory=list)


class _Stop(NamedTuple):
    """A point of a joined line. `link` is the earlier stop at which its series has a value too."""

    position: int
    series: Series
    link: int | None


def join_lines(history: History, lines: Sequence[Series]) -> list[JoinedLine]:
    """Joins the series of one case into one line for each epoch and version."""
    by_era: dict[tuple[str, int], list[Series]] = {}
    for series in lines:
        by_era.setdefault(series.line.era, []).append(series)
    return [_join(history, models) for models in by_era.values()]


def _join(history: History, models: list[Series]) -> JoinedLine:
    joined = JoinedLine(models[0].line.epoch, models)
    stops = _route(history, [series for series in models if series.valued])
    for stop, scale in zip(stops, _scales(stops), strict=True):
        point = stop.series.points[stop.position]
        value = point.value or 0
        low, high = (value if end is None else end for end in (point.low, point.high))
        scaled = value * scale, low * scale, high * scale
        joined.points[stop.position] = JoinedPoint(*scaled, stop.series, scale)
    joined.switches = [
        Switch(stop.position, last.series.line, stop.series.line, stop.link is not None)
        for last, stop in pairwise(stops)
        if stop.series is not last.series
    ]
    return joined


def _route(history: History, models: Sequence[Series]) -> list[_Stop]:
    """Picks a model for each step: the one that swept on from there, or that measured next."""
    if len(models) < 2:
        return [_Stop(position, series, None) for series in models for position in series.valued]
    settled = {series: history.settled(series.spans) for series in models}
    valued = {series: set(series.valued) for series in models}
    first = min(series.valued[0] for series in models)
    stops: list[_Stop] = []
    # The last stop at which each model has a value.
    met = {series: first for series in models if first in valued[series]}
    here, current = first, next(iter(met))
    while ahead := {s: s.valued[at] for s in models if (at := _index_after(s, here)) is not None}:
        ranks = {}
        for series, following in ahead.items():
            has_swept = settled[series].issuperset(range(here + 1, following + 1))
            stays = series is current
            is_apart = met.get(series) != here
            ranks[series] = is_apart, not has_swept, not (has_swept and stays), following, not stays
        current = min(ranks, key=ranks.__getitem__)
        if not stops:
            stops.append(_Stop(first, current if current in met else next(iter(met)), None))
        here = ahead[current]
        stops.append(_Stop(here, current, met.get(current)))
        met |= {series: here for series in models if here in valued[series]}
    return stops or [_Stop(first, current, None)]


def _index_after(series: Series, position: int) -> int | None:
    index = bisect_right(series.valued, position)
    return index if index < len(series.valued) else None


def _scales(stops: Sequence[_Stop]) -> list[float]:
    """Returns the factor that brings each stop onto the line's scale.

    A model that returns keeps its scale while the link agrees, or noise would add up to a drift.
    """
    measured_by = {stop.position: stop.series for stop in stops}
    scales: dict[int, float] = {}
    latest: dict[Series, float] = {}
    piece = 0
    for index, stop in enumerate(stops):
        series, is_switch = stop.series, index and stop.series is not stops[index - 1].series
        if is_switch and stop.link is None:
            _end_on_own_scale(scales, stops[piece:index])
            piece, latest = index, {}
        elif is_switch and stop.link is not None:
            shown = measured_by[stop.link].points[stop.link]
            if link := ratio_between(series.points[stop.link], shown):
                plausible = link.widened(LINK_WIDENING)
                if not plausible.low <= latest.get(series, 0) / scales[stop.link] <= plausible.high:
                    latest[series] = link.value * scales[stop.link]
        scales[stop.position] = latest.setdefault(series, 1.0)
    _end_on_own_scale(scales, stops[piece:])
    return list(scales.values())


def _end_on_own_scale(scales: dict[int, float], piece: Sequence[_Stop]) -> None:
    last = scales[piece[-1].position] if piece else 1
    scales |= {stop.position: scales[stop.position] / last for stop in piece}
