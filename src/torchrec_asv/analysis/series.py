"""Stored results, arranged as one series for each case, machine and epoch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from torchrec_asv.core.records import Case, Change, Commit, Epoch, Machine, Reading, Span


class Point(Reading, kw_only=True, gc=False):
    """A reading with medians in place of its samples, so that a long history fits in memory."""

    pairs: int = 0
    clock: float | None = None
    wall_clock: float | None = None
    reference_clock: float | None = None


@dataclass(eq=False)
class Line:
    """One machine in one epoch. Values compare only within a line."""

    machine: Machine
    epoch: Epoch


@dataclass(eq=False)
class Series:
    """One case on one line, at the benchmark's current version.

    `points` is keyed by position on the main line, oldest first. `outdated` holds the positions
    that were measured with another version.
    """

    case: Case
    line: Line
    points: dict[int, Point] = field(default_factory=dict)
    outdated: list[int] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)

    @cached_property
    def valued(self) -> list[int]:
        """The positions that have a value."""
        return [position for position, point in self.points.items() if point.value is not None]


@dataclass
class History:
    """`commits` is the main line, oldest first. `merged` holds the culprits that lie off it."""

    commits: list[Commit]
    series: list[Series] = field(default_factory=list)
    merged: dict[str, Commit] = field(default_factory=dict)

    @cached_property
    def position(self) -> Mapping[str, int]:
        return {commit.id: index for index, commit in enumerate(self.commits)}

    @cached_property
    def lines(self) -> list[Line]:
        """Oldest epoch first."""
        return list(dict.fromkeys(series.line for series in self.series))

    @cached_property
    def by_case(self) -> dict[str, list[Series]]:
        grouped: dict[str, list[Series]] = {}
        for series in self.series:
            grouped.setdefault(series.case.name, []).append(series)
        return grouped

    @cached_property
    def measured(self) -> list[int]:
        """The positions at which any case has a reading."""
        return sorted(set().union(*(series.points for series in self.series)))

    def find(self, commit: str) -> Commit | None:
        position = self.position.get(commit)
        return self.merged.get(commit) if position is None else self.commits[position]

    def stretch(self, change: Change) -> range | None:
        """Where on the main line a change may have arrived. None, if a rebase dropped it."""
        end = self.position.get(change.commit, self.position.get(change.merge))
        if end is None or not self.find(change.commit) or not self.find(change.since):
            return None
        start = self.position.get(change.since, end - 1) if change.kind != "commit" else end - 1
        return range(start + 1, end + 1) or None
