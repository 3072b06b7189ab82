"""The records of what a search of a history found."""

import math
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from torchrec_asv.core.edit_records import CommitReach
from torchrec_asv.core.explanation_records import Breakdown, Explanation
from torchrec_asv.core.outcome import Outcome
from torchrec_asv.core.records import Metric, Status


class Change(Struct, kw_only=True, omit_defaults=True, tag="change"):
    """One case is `ratio` times as costly at `commit` as at `since`.

    For kind "commit", `since` is the parent. A "range" could not be narrowed, for `reason`.
    "creep" grew over the range with no single commit to blame. `merge` is the commit on the
    main line that brought in a culprit from another branch. Where one of the `values` is zero
    or less, there is no ratio. With a `status` other than "ok", it is a failure: the case runs at
    `since` and not at `commit`, for `reason`, and there are no figures.
    """

    kind: Literal["commit", "range", "creep"]
    commit: str
    since: str
    name: str
    metric: Metric
    version: str
    ratio: float | None
    low: float | None
    high: float | None
    confirmed: bool
    values: tuple[float, float] | None = None
    unit: str = ""
    reason: str = ""
    merge: str = ""
    explanation: Explanation | None = None
    breakdown: Breakdown | None = None
    output_differs: bool = False
    higher_is_better: bool = False
    status: Status = "ok"

    @property
    def is_failure(self) -> bool:
        return self.status != "ok"

    @property
    def growth(self) -> float:
        """The ratio's logarithm. With no ratio, it is beyond all that have one."""
        if self.ratio:
            return math.log(self.ratio)
        if self.is_failure:
            return math.inf
        assert self.values
        return math.copysign(math.inf, self.values[1] - self.values[0])

    @property
    def is_rise(self) -> bool:
        return self.growth > 0

    @property
    def is_worse(self) -> bool:
        return self.is_failure or self.is_rise != self.higher_is_better


WHOLE_SWEEP = ""


class Span(Struct, frozen=True, tag="span"):
    """A sweep has settled this case for every commit from `first` to `last`.

    With the name `WHOLE_SWEEP`, it has taken all its cases there, whatever they showed.
    """

    name: str
    version: str
    threshold: float
    first: str
    last: str


class Undecided(Struct, frozen=True, tag="undecided"):
    """A search could not tell whether this case changed from `first` to `last`.

    It is open until spans cover it.
    """

    name: str
    version: str
    first: str
    last: str


class FollowUp(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A later `commit`, paired directly with the one before a regression, which is `since`.

    One that was made `at_tip` gives way to the next tip's.
    """

    name: str
    version: str
    since: str
    commit: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    values: tuple[float, float] | None = None
    at_tip: bool = False
    measured_at: int = 0


@dataclass(frozen=True)
class Gap:
    """The case cannot run from `first` to `last`. For a failure, `debug` is what shows why."""

    name: str
    first: str
    last: str
    status: str
    reason: str
    debug: str = ""


@dataclass
class Findings:
    """What is stored for a range. `headline` gives its `outcome` in words."""

    changes: list[Change] = field(default_factory=list)
    failures: list[Change] = field(default_factory=list)
    undecided: list[Undecided] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    commits: int = 0
    commits_measured: int = 0
    # None where a history's edits are not read.
    reach: list[CommitReach] | None = None
    outcome: Outcome = Outcome.UNDECIDED
    headline: str = ""
