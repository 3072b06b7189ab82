"""Stored results, arranged as one series for each case, machine and epoch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from statistics import median_high

from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.edit_records import CommitReach
from torchrec_asv.core.finding_records import Change, FollowUp, Span, Undecided
from torchrec_asv.core.records import Case, Commit, Epoch, Machine, Reading
from torchrec_asv.worker.instruments.places import Place

_NO_SAMPLES: list[float] = []


class Point(Reading, kw_only=True, gc=False):
    """A reading with medians in place of its samples, so that a long history fits in memory."""

    pairs: int = 0
    clock: float | None = None
    wall_clock: float | None = None
    reference_clock: float | None = None

    @classmethod
    def of(cls, case: Case, reading: Reading) -> "Point":
        """Makes the point of a reading. All points of a case share its names, to save memory."""
        return cls(
            benchmark=case.benchmark.name,
            params=case.params,
            version=case.benchmark.version,
            status=reading.status,
            reason=reading.reason,
            transient=reading.transient,
            suite=reading.suite,
            value=reading.value,
            low=reading.low,
            high=reading.high,
            paired=reading.paired,
            anchor=reading.anchor,
            calibration=reading.calibration,
            reference_calibration=reading.reference_calibration,
            measured_at=reading.measured_at,
            carried_from=reading.carried_from,
            samples=_NO_SAMPLES,
            raw=_NO_SAMPLES,
            raw_wall=_NO_SAMPLES,
            raw_reference=_NO_SAMPLES,
            pairs=len(reading.raw),
            clock=_middle(reading.raw),
            wall_clock=_middle(reading.raw_wall),
            reference_clock=_middle(reading.raw_reference),
        )


@dataclass(eq=False)
class Line:
    """One machine in one epoch. Values compare only within a line.

    `age` is 0 for each benchmark's current version, 1 for the one before it, and so on.
    """

    machine: Machine
    epoch: Epoch
    age: int = 0

    @property
    def era(self) -> tuple[str, int]:
        """What the lines of processor models that take turns have in common."""
        return self.epoch.name, self.age


@dataclass(eq=False)
class Series:
    """One version of one case, on one line.

    `points` is keyed by position on the main line, oldest first. `changes` have a size, and
    `failures` are those at which the case stopped running. `carried` values are no measurements,
    so they stand apart from the points, and nothing is concluded from them.
    """

    case: Case
    line: Line
    points: dict[int, Point] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    failures: list[Change] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    undecided: list[Undecided] = field(default_factory=list)
    follow_ups: list[FollowUp] = field(default_factory=list)
    carried: dict[int, Point] = field(default_factory=dict)

    @cached_property
    def valued(self) -> list[int]:
        """The positions that have a value."""
        return [position for position, point in self.points.items() if point.value is not None]

    def add_change(self, change: Change) -> None:
        (self.failures if change.is_failure else self.changes).append(change)

    def add(self, readings: Mapping[int, Reading]) -> None:
        """Adds a point for each of the readings, which are keyed by position."""
        added = {position: Point.of(self.case, item) for position, item in readings.items()}
        self.points = dict(sorted((self.points | added).items()))
        vars(self).pop("valued", None)


@dataclass(eq=False)
class History:
    """The main line's `commits`, oldest first, with their series. `merged` has culprits off it.

    Of the functions that were `defined` when last traced, `entered` has those of each workload.
    A sweep that ended has been over the positions in `swept`.
    """

    commits: list[Commit]
    series: list[Series] = field(default_factory=list)
    merged: dict[str, Commit] = field(default_factory=dict)
    reach: dict[str, CommitReach] = field(default_factory=dict)
    swept: set[int] = field(default_factory=set)
    defined: frozenset[Place] = frozenset()
    entered: dict[str, frozenset[Place]] = field(default_factory=dict)

    @property
    def editing(self) -> list[CommitReach]:
        """The swept commits that edit a library function."""
        return [item for item in self.reach.values() if item.edited]

    @cached_property
    def position(self) -> Mapping[str, int]:
        return {commit.id: index for index, commit in enumerate(self.commits)}

    @cached_property
    def lines(self) -> list[Line]:
        """Every line that has a series: earlier versions first, and then the oldest epoch first."""
        return list(dict.fromkeys(series.line for series in self.series))

    @cached_property
    def by_case(self) -> dict[str, list[Series]]:
        grouped: dict[str, list[Series]] = {}
        for series in self.series:
            grouped.setdefault(series.case.name, []).append(series)
        return grouped

    @cached_property
    def cases(self) -> dict[str, Case]:
        """The cases by name, each in the latest version that has results."""
        return {name: lines[-1].case for name, lines in self.by_case.items()}

    def current(self, name: str) -> list[Series]:
        """Lists the case's series that a run can add to: those of its current version."""
        return [series for series in self.by_case.get(name, []) if not series.line.age]

    def valued(self, name: str) -> list[int]:
        """Lists the positions at which the case's current version has a value, on any line."""
        return sorted(at for series in self.current(name) for at in series.valued)

    @cached_property
    def measured(self) -> list[int]:
        """The positions at which any case has a reading."""
        return sorted(set().union(*(series.points for series in self.series)))

    @cached_property
    def measured_at(self) -> int:
        """The time of the last measurement in Unix seconds, or 0 if there is none."""
        read = (point.measured_at for series in self.series for point in series.points.values())
        paired = (pairing.measured_at for series in self.series for pairing in series.follow_ups)
        return max(chain(read, paired), default=0)

    def on_every_model(self, series: Series) -> list[Series]:
        """Lists the series of the same case and epoch on every processor model, this one too."""
        lines = self.by_case[series.case.name]
        return [other for other in lines if other.line.era == series.line.era]

    def find(self, commit: str) -> Commit | None:
        position = self.position.get(commit)
        return self.merged.get(commit) if position is None else self.commits[position]

    def stretch(self, change: Change) -> range | None:
        """Says where on the main line a change may have arrived, unless a rebase dropped it."""
        end = self.position.get(change.commit, self.position.get(change.merge))
        if end is None or not self.find(change.commit) or not self.find(change.since):
            return None
        start = self.position.get(change.since, end - 1) if change.kind != "commit" else end - 1
        return range(start + 1, end + 1) or None

    def settled(self, spans: Iterable[Span]) -> set[int]:
        """Gives the positions whose step from their parent lies in one of the spans."""
        ends = ((self.position.get(span.first), self.position.get(span.last)) for span in spans)
        known = ((first, last) for first, last in ends if first is not None and last is not None)
        return {index for first, last in known for index in range(first + 1, last + 1)}

    def rule(self, threshold: float) -> Rule:
        """Makes the rule for stored readings, of which each is compared with the one before it."""
        return Rule(threshold, self._neighbours)

    @cached_property
    def _neighbours(self) -> int:
        return sum(len(series.valued[1:]) for series in self.series if series.case.decides)


def _middle(values: list[float]) -> float | None:
    return median_high(values) if values else None
