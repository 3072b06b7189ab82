"""What pairing two targets has shown of a case."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import msgspec

from torchrec_asv.accept.entries import Accepted, Regression, accepted_for
from torchrec_asv.compare.count_changes import CountChange
from torchrec_asv.compare.noise import Noise
from torchrec_asv.compare.readings import MEMORY_FLOOR
from torchrec_asv.core.explanation_records import Breakdown, Explanation
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import COMPANION_UNITS, Benchmark, Case, Metric, Status

# A case that is not slower, and has not earned "faster" or "same".
Unearned = Literal["output differs", "repeated inputs only", "work put off"]
Verdict = Literal["slower", "faster", "same", "inconclusive", "skipped", "failed", Unearned]


@dataclass(frozen=True)
class Output:
    """How the sides' outputs compare. There is "none" where a call returns nothing to compare.

    `detail` is the first difference, the part that varies on the base alone, or why it is unread.
    """

    status: Literal["none", "same", "differs", "varies", "unread"] = "none"
    detail: str = ""


@dataclass(frozen=True)
class NewInputs:
    """A gain on inputs that the case has not seen. A `caveat` says why they were not, or not new.

    If it `reads_output`, the times include reading all that the base's output had ready.
    """

    values: tuple[float, float] | None = None
    ratio: Interval | None = None
    reads_output: bool = False
    caveat: str = ""


@dataclass
class Failure:
    """How a case failed. `side` is 0 for the base, and `debug` is a command that repeats it."""

    side: int
    output: str = ""
    debug: str = ""


@dataclass
class Comparison:
    """One case on two targets. `statuses`, `values` and `counts` are (base, head).

    `uncounted` says why a case that should have counts has none. `leak` is in bytes per call.
    `is_vague` is for an inconclusive case that leaves room for twice the threshold.
    `breaks_at_times` is for a case that has values, and broke in some rounds on the head alone.
    `accepted` excuses the verdict, and `accepted_counts` a leak or the rise of a gated count.
    `noise` is what the pairs of a time have shown of it. A row that `only_informs` fails nothing.
    """

    case: Case
    verdict: Verdict
    statuses: tuple[Status, Status] = ("ok", "ok")
    values: tuple[float, float] | None = None
    ratio: Interval | None = None
    reason: str = ""
    explanation: Explanation | None = None
    leak_explanation: Explanation | None = None
    accepted: Accepted | None = None
    accepted_counts: dict[Metric, Accepted] = field(default_factory=dict)
    regressions: Sequence[Regression] = ()
    counts: dict[Metric, tuple[int, int]] = field(default_factory=dict)
    count_changes: Sequence[CountChange] = ()
    uncounted: str = ""
    breakdown: Breakdown | None = None
    leak: tuple[float, float] | None = None
    has_new_leak: bool = False
    is_vague: bool = False
    breaks_at_times: bool = False
    failure: Failure | None = None
    noise: Noise | None = None
    output: Output = field(default_factory=Output)
    new_inputs: NewInputs | None = None
    only_informs: bool = False

    @property
    def cost(self) -> Interval | None:
        return self.ratio and self.ratio.as_cost(self.case.benchmark.higher_is_better)

    @property
    def is_too_small(self) -> bool:
        """Whether a peak of memory is undecided, but cannot have grown by more than stray pages."""
        if not (self.case.metric == "memory" and self.values and self.ratio and not self.reason):
            return False
        growth = self.values[0] * (self.ratio.high - 1)
        return self.verdict == "inconclusive" and growth < MEMORY_FLOOR

    def note_break(self, reason: str, failure: Failure | None) -> None:
        """Notes that the case broke on the way to its values, so that it is never the same."""
        self.reason, self.failure = reason, failure
        if not self.has_changed:
            self.verdict, self.is_vague = "inconclusive", True

    @property
    def has_changed(self) -> bool:
        return self.verdict in ("slower", "faster")

    @property
    def is_unearned(self) -> bool:
        return self.verdict in get_args(Unearned)

    @property
    def is_decided(self) -> bool:
        return self.has_changed or self.verdict == "same" or self.is_unearned

    @property
    def is_newly_broken(self) -> bool:
        base, head = self.statuses
        return self.breaks_at_times or (base == "ok" and head in ("failed", "skipped"))

    @property
    def newly_needs_stack(self) -> bool:
        return self.statuses[1] == "needs_stack" != self.statuses[0]

    @property
    def is_regression(self) -> bool:
        if self.only_informs:
            return False
        is_slower = self.verdict == "slower" and self.case.can_regress and not self.accepted
        has_gated_rise = any(change.regression for change in self.count_changes)
        return is_slower or has_gated_rise or self.has_open_leak or self.is_newly_broken

    @property
    def has_open_leak(self) -> bool:
        return self.has_new_leak and "leaked_bytes" not in self.accepted_counts

    @property
    def acceptances(self) -> list[Accepted]:
        return list(dict.fromkeys(filter(None, [self.accepted, *self.accepted_counts.values()])))

    def hold_against(
        self, entries: Sequence[Accepted], suite: Sequence[Benchmark], commits: Collection[str]
    ) -> None:
        """Lists the `regressions` that the `commits` brought, and excuses the accepted ones."""
        risen: dict[Metric, float] = {
            c.name: c.values[1] for c in self.count_changes if c.regression
        }
        if self.has_new_leak and self.leak:
            risen["leaked_bytes"] = self.leak[1]
        found = [Regression(self._series(m, suite), None, to, commits) for m, to in risen.items()]
        excused = ((item.case.metric, accepted_for(entries, item)) for item in found)
        self.accepted_counts = {metric: entry for metric, entry in excused if entry}
        self.count_changes = [
            replace(change, regression=False) if change.name in self.accepted_counts else change
            for change in self.count_changes
        ]
        if self.verdict == "slower" and self.case.can_regress and self.values:
            found.insert(0, Regression(self.case, self.ratio, self.values[1], commits))
            self.accepted = accepted_for(entries, found[0])
        self.regressions = found

    def _series(self, count: Metric, suite: Sequence[Benchmark]) -> Case:
        """Returns the case of one of this time's counts. With no series, it has the time's name."""
        timed = self.case.benchmark
        unlisted = msgspec.structs.replace(timed, metric=count, unit=COMPANION_UNITS[count])
        listed = (entry for entry in suite if (entry.method, entry.metric) == (timed.name, count))
        return Case(next(listed, unlisted), self.case.params)
