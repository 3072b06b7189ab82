"""A case's readings as they are drawn: one track for all the CPU models that share a scale."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec.structs import replace

from torchrec_asv.core.interval import Interval
from torchrec_asv.results.joined import JoinedLine, JoinedPoint, Switch, join_lines
from torchrec_asv.results.series import History, Point, Series

# A scaled value rests on three readings: its own, and the two that link the models.
SCALED_WIDENING = math.sqrt(3)


@dataclass(eq=False)
class Track:
    """One line of a chart.

    `series` has the points of all its `models`, on the scale of the last one. `reach` is the
    stretch of the history that it stands for. With several models, `sources` says which one
    measured each value.
    """

    series: Series
    models: list[Series]
    reach: range
    sources: dict[int, JoinedPoint] = field(default_factory=dict)
    switches: list[Switch] = field(default_factory=list)


def tracks_of(history: History, lines: list[Series]) -> list[Track]:
    """Makes a track for each epoch and version, and another after each unlinked change of model."""
    whole = range(len(history.commits))
    if len({series.line.era for series in lines}) == len(lines):
        return [Track(series, [series], whole) for series in lines]
    return [track for joined in join_lines(history, lines) for track in _pieces(joined, whole)]


def _pieces(joined: JoinedLine, whole: range) -> Iterator[Track]:
    cuts = [switch.position for switch in joined.switches if not switch.is_linked]
    for start, stop in pairwise([whole.start, *cuts, whole.stop]):
        reach = range(start, stop)
        sources = {at: point for at, point in joined.points.items() if at in reach}
        points = {
            at: point
            for series in joined.series
            for at, point in series.points.items()
            if point.value is None and at in reach
        }
        points |= {at: _scaled(source, at) for at, source in sources.items()}
        last = sources[max(sources)].series if sources else joined.series[-1]
        series = Series(last.case, last.line, dict(sorted(points.items())))
        series.spans = [span for model in joined.series for span in model.spans]
        series.carried = {
            at: p for m in joined.series for at, p in m.carried.items() if at in reach
        }
        switches = [switch for switch in joined.switches if switch.position in reach]
        yield Track(series, joined.series, reach, sources, switches)


def _scaled(source: JoinedPoint, position: int) -> Point:
    point = source.series.points[position]
    if source.scale == 1:
        return point
    scaled = Interval(source.value, source.low, source.high)
    scaled = scaled.widened(SCALED_WIDENING) if scaled.low > 0 else scaled
    return replace(point, value=scaled.value, low=scaled.low, high=scaled.high)
