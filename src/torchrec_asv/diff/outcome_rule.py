"""The rule that gives a change its outcome, from its cases' verdicts and its edits' reach."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.console import plural
from torchrec_asv.core.edit_records import EditReach
from torchrec_asv.core.outcome import Outcome


class Stop(Enum):
    """What ended a command early."""

    TIME_LIMIT = auto()
    INTERRUPT = auto()

    def __str__(self) -> str:
        return "--minutes" if self is Stop.TIME_LIMIT else "Ctrl-C"


@dataclass(kw_only=True)
class Evidence:
    """What is known of a change.

    `reach` has every edit. Of the cases that were not timed, the `unchanged` do the same work on
    both sides, the `checked` ran once on the head and have others to speak for them, and the
    `left_out` had no time. `stopped_by` names what ended the command early, if anything did, and
    it `is_unfinished` if a case that the outcome needs has no verdict for that. Where the
    sides' `conditions_differ`, as their stacks or variables may, every case runs the change.
    """

    comparisons: Sequence[Comparison] = ()
    reach: Sequence[EditReach] = ()
    left_out: Sequence[str] = ()
    unchanged: Sequence[str] = ()
    checked: Sequence[str] = ()
    stopped_by: Stop | None = None
    is_unfinished: bool = False
    conditions_differ: bool = False
    gates_counts: bool = False
    requires_coverage: bool = False

    @property
    def outcome(self) -> Outcome:
        if any(item.is_regression for item in self.comparisons):
            return Outcome.REGRESSION
        if any(self.doubts()):
            return Outcome.UNDECIDED
        if self.conditions_differ:
            is_judged = any(item.values for item in self.comparisons)
        else:
            is_judged = not self.reach or any(not item.miss for item in self.reach)
        return Outcome.FINE if is_judged else Outcome.NOT_JUDGED

    def doubts(self) -> Iterator[str]:
        """Says what could have been judged, and was not."""
        cases, misses = self.comparisons, [item.miss for item in self.reach if item.miss]
        if self.is_unfinished:
            yield f"{self.stopped_by} stopped the command"
        if count := sum(miss.leaves_open for miss in misses):
            yield f"{plural(count, 'edit')} could not be decided"
        elif misses and self.requires_coverage:
            yield f"coverage is required, and {plural(len(misses), 'edit')} went unmeasured"
        if count := sum(item.newly_needs_stack for item in cases):
            yield f"the head needs another stack in {plural(count, 'case')}"
        elif any(item.case.benchmark.script and not item.values for item in cases):
            yield "a script did not run on both sides"
        elif any(item.verdict == "failed" for item in cases) and not any(c.values for c in cases):
            yield "no case ran"
        # Each case runs other parts of a stack, so none speaks for another.
        vague = sum(item.is_vague and item.case.decides for item in cases)
        if self.conditions_differ and (count := vague + len(self.left_out)):
            yield f"the sides could not be told apart in {plural(count, 'case')}"
        if self.gates_counts and any(item.uncounted for item in cases):
            yield "a gated count could not be taken"
