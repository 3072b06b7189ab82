"""The verdict's rule as a table, in which compare.html looks up any two commits.

A long history has too many pairs of commits to store a verdict for each. But a verdict depends
only on where a ratio and the ends of its interval lie among a few limits, so the rule is asked
once for each way in which they can lie.
"""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

from torchrec_asv.compare.estimate import DISTANCE_MARGIN
from torchrec_asv.compare.verdict_rule import UNPAIRED_SWING, Rule
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import Case


@dataclass(frozen=True)
class VerdictTable:
    """`rise` and `fall` are the page's words for a change. `is_unpaired` is for rough times."""

    rule: Rule
    rise: str
    fall: str
    is_time: bool
    is_unpaired: bool = False

    @classmethod
    def of(cls, case: Case, rule: Rule, is_unpaired: bool = False) -> "VerdictTable":
        """Makes a case's table. Any difference in a count is shown."""
        own = rule.for_case(case).on(case.metric) if case.can_regress else Rule(0)
        is_time = case.metric == "time"
        return cls(own, *_directions(case), is_time, is_unpaired and is_time)

    def as_data(self) -> dict[str, object]:
        """Gives the verdicts by the places of an interval's low end, its value and its high end.

        The errors are those that a ratio has beyond its two readings' own.
        """
        limits = sorted({end for limit in self.rule.limits for end in (limit, 1 / limit)})
        verdicts = {}
        for ends in combinations_with_replacement(enumerate(_one_in_each_place(limits)), 3):
            places, (low, value, high) = zip(*ends, strict=True)
            verdicts[",".join(map(str, places))] = self.verdict(Interval(value, low, high))
        return {
            "limits": limits,
            "verdicts": verdicts,
            "distanceError": DISTANCE_MARGIN if self.is_time and not self.is_unpaired else 0,
            "unpairedError": math.log(UNPAIRED_SWING) if self.is_unpaired else 0,
            "widening": self.rule.widening if self.is_time else 1,
        }

    def verdict(self, ratio: Interval) -> str:
        """Gives the page's word. It is "unclear" where only the estimate is within the limits."""
        verdict = self.rule.verdict(ratio)
        is_near = self.rule.verdict(Interval(ratio.value, ratio.value, ratio.value)) == "same"
        if verdict == "inconclusive" and is_near and not self.is_unpaired:
            return "unclear"
        return {"slower": self.rise, "faster": self.fall}.get(verdict, verdict)


def _directions(case: Case) -> tuple[str, str]:
    if case.benchmark.higher_is_better:
        return "better", "worse"
    if not case.decides:
        return "higher", "lower"
    return ("slower", "faster") if case.benchmark.unit == "seconds" else ("larger", "smaller")


def _one_in_each_place(limits: list[float]) -> list[float]:
    """Returns a ratio below the first limit, one on it, one between it and the next, and so on."""
    between = ((low + high) / 2 for low, high in pairwise([0, *limits, 2 * limits[-1]]))
    return sorted([*limits, *between])
