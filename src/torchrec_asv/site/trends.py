"""How each subsystem's times moved over the history: the picture that opens the site."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from torchrec_asv.core.spreadsheet import csv_text
from torchrec_asv.site.model import Site, short_name
from torchrec_asv.site.public_text import format_day
from torchrec_asv.site.subsystems import Subsystem
from torchrec_asv.site.table_rows import commit_fields
from torchrec_asv.site.tracks import Track

MOST_POINTS = 200


@dataclass(frozen=True)
class Trend:
    """How one subsystem's times moved.

    At each position, `levels` has the geometric mean of its cases' times over their first ones.
    `listed` counts the cases that cases.html lists under the subsystem.
    """

    subsystem: Subsystem
    cases: int
    levels: dict[int, float]
    listed: int
    still_open: int

    @property
    def latest(self) -> float:
        return next(reversed(self.levels.values()))


def trends_of(site: Site) -> list[Trend]:
    """Works out the trend of each subsystem that has times.

    A case has no say before its first time, and is unchanged after its last and over a break.
    """
    measured = site.history.measured
    shown = measured[:: -max(1, math.ceil(len(measured) / MOST_POINTS))][::-1]
    trends = []
    for subsystem, cases in site.subsystems.items():
        timed = (list(_steps(site.tracks[case.name])) for case in cases if case.metric == "time")
        if not (moving := list(filter(None, timed))):
            continue
        growth: dict[int, float] = defaultdict(float)
        starts = sorted(min(since for since, _, _ in steps) for steps in moving)
        for _, position, size in (step for steps in moving for step in steps):
            growth[position] += size / bisect_left(starts, position)
        first, last = starts[0], max(growth)
        sums = accumulate(growth.get(position, 0) for position in range(first, last + 1))
        kept = {first, *shown, last}
        levels = {at: math.exp(total) for at, total in enumerate(sums, first) if at in kept}
        listed = [site.history.by_case[case.name] for case in cases if case.decides]
        states = [{e.state for series in lines for e in site.effects[series]} for lines in listed]
        still_open = sum("open" in found for found in states)
        trends.append(Trend(subsystem, len(moving), levels, len(listed), still_open))
    return trends


def _steps(tracks: list[Track]) -> Iterator[tuple[int, int, float]]:
    """Yields each two neighbouring paired times, and the logarithm of their ratio.

    Where two epochs measured the same commits, the later one speaks.
    """
    taken: list[range] = []
    for track in reversed(tracks):
        points = track.series.points
        values = {at: point.value for at, point in points.items() if point.paired and point.value}
        for since, at in pairwise(values):
            if not any(since < span.stop and span.start < at for span in taken):
                yield since, at, math.log(values[at] / values[since])
        if values:
            taken.append(range(min(values), max(values)))


def trend_data(site: Site, trends: list[Trend]) -> object:
    positions = sorted({position for trend in trends for position in trend.levels})
    commits = site.history.commits
    return {
        "x": positions,
        "names": [short_name(commits[position]) for position in positions],
        "ticks": [next(iter(commits[at].tags), format_day(commits[at].date)) for at in positions],
        "levels": [
            [trend.levels.get(at) and round(trend.levels[at], 4) for at in positions]
            for trend in trends
        ],
    }


def trends_csv(site: Site, trends: list[Trend]) -> str:
    rows = (
        {
            **commit_fields(site.history.commits[position]),
            "subsystem": trend.subsystem.name,
            "cases": trend.cases,
            "estimated_ratio": round(level, 4),
        }
        for trend in trends
        for position, level in trend.levels.items()
    )
    return csv_text((), rows)
