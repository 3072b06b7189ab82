"""What pairing two targets has shown of a case."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from torchrec_asv.analysis.accepted import Accepted
from torchrec_asv.analysis.estimate import Interval
from torchrec_asv.core.records import Case, Explanation, Status

Verdict = Literal["slower", "faster", "same", "inconclusive", "skipped", "failed"]


@dataclass
class Comparison:
    """One case on two targets. `statuses` and `values` are (base, head)."""

    case: Case
    verdict: Verdict
    statuses: tuple[Status, Status] = ("ok", "ok")
    values: tuple[float, float] | None = None
    ratio: Interval | None = None
    reason: str = ""
    explanation: Explanation | None = None
    accepted: Accepted | None = None

    @property
    def has_changed(self) -> bool:
        return self.verdict in ("slower", "faster")

    @property
    def is_decided(self) -> bool:
        return self.has_changed or self.verdict == "same"

    @property
    def is_newly_broken(self) -> bool:
        return self.statuses[0] == "ok" and self.statuses[1] in ("failed", "skipped")

    @property
    def is_regression(self) -> bool:
        is_slower = self.verdict == "slower" and self.case.decides and not self.accepted
        return is_slower or self.is_newly_broken


def exit_status(comparisons: Sequence[Comparison]) -> int:
    if any(comparison.is_regression for comparison in comparisons):
        return 1
    needs_stack = any(c.statuses[1] == "needs_stack" != c.statuses[0] for c in comparisons)
    is_decided = any(c.is_decided for c in comparisons)
    return 0 if is_decided and not needs_stack else 2
