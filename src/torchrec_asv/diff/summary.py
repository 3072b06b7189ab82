"""What `diff` found, with the sentences that its reports and a pull request's check share."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.count_text import count_notes, counts_in_all
from torchrec_asv.compare.earning_text import earning_notes
from torchrec_asv.compare.failure_text import failures_once
from torchrec_asv.core.console import plural
from torchrec_asv.core.edit_records import Edit, Miss
from torchrec_asv.core.outcome import Outcome
from torchrec_asv.diff.by_tests import TestsTried
from torchrec_asv.diff.configurations import differences_in_words
from torchrec_asv.diff.larger_sizes import Look, growth_notes, looks_in_words
from torchrec_asv.diff.outcome_rule import Evidence, Stop
from torchrec_asv.explain.explanation_text import leak_notes, verdict_in_words, why_changed
from torchrec_asv.reach.reach_text import (
    advice,
    lines_left_out,
    name_of,
    noun_for,
    place_of,
)

_UNEARNED = {
    "output differs": "whose output differs",
    "repeated inputs only": "with a gain for repeated inputs only",
    "work put off": "with work put off until after the call",
}
_ORDER = ("slower", "failed", "skipped", *_UNEARNED, "faster", "inconclusive", "same")
# Between two releases there are thousands of edits, which would bury the result.
LONGEST_LIST, CUT_LIST = 100, 10


@dataclass(frozen=True)
class Shares:
    """A change between stacks, as the factor that TorchRec brings and that of the stack."""

    torchrec: float
    stack: float


@dataclass
class Diff(Evidence):
    """The evidence about a change, with what a reader is told besides.

    `runs` has the edits that each case runs. `variables` names the environment variables that were
    set and read, without their values. `differences` has all that differs beside the files.
    `looks` are those at larger sizes. `behind_variables` names those that edited lines wait for.
    """

    base: str
    head: str
    threshold: float
    shares: Mapping[str, Shares] = field(default_factory=dict)
    runs: Mapping[str, Sequence[Edit]] = field(default_factory=dict)
    looks: Sequence[Look] = ()
    tests: TestsTried = field(default_factory=TestsTried)
    behind_variables: Sequence[str] = ()
    variables: Sequence[str] = ()
    differences: Sequence[str] = ()
    command: str = ""
    machine: str = ""
    # Cases that were asked for by name have a row, whatever their verdict.
    shows_all: bool = False

    @property
    def missed(self) -> list[tuple[Edit, Miss]]:
        """Lists the edits that were not measured, with the nearest misses first."""
        misses = ((item.edit, item.miss) for item in self.reach if item.miss)
        return sorted(misses, key=lambda item: item[1].value)

    @property
    def shown(self) -> list[Comparison]:
        """Lists the cases that get a row, with the worst first."""

        def worst_first(item: Comparison) -> tuple[int, float]:
            ratio = item.ratio.value if item.ratio else 1
            return _ORDER.index(item.verdict), -max(ratio, 1 / ratio)

        def is_telling(item: Comparison) -> bool:
            is_wanted = (
                self.shows_all or item.case.benchmark.script or self.runs.get(item.case.name)
            )
            return bool(is_wanted or differs(item) or item.leak)

        return sorted(filter(is_telling, self.comparisons), key=worst_first)

    def notes(self) -> Iterator[tuple[str, list[str]]]:
        failures = dict(failures_once(self.shown))
        for item in self.shown:
            lines = [f"accepted up to {e.bound}: {e.reason}" for e in item.acceptances]
            if item.reason:
                lines.append(item.reason)
            if item.is_too_small:
                lines.append("too small a peak to tell: it grew by under 1 MB, if at all")
            lines += failures.get(item.case.name, ())
            lines += [*growth_notes(self.looks, item), *self.tests.note(item)]
            if item.only_informs and item.verdict == "slower":
                lines.append("the base has no such switch, so this is no regression")
            lines += [
                *earning_notes(item),
                *leak_notes(item),
                *why_changed(item),
                *count_notes(item),
            ]
            if lines:
                yield item.case.name, lines

    def conditions(self, quote: Callable[[str], str] = str) -> Iterator[str]:
        if self.differences:
            yield differences_in_words(map(quote, self.differences))
        yield from looks_in_words(self.looks, quote)
        yield from self.tests.summary()
        if self.variables:
            yield f"Set in the environment, and read: {', '.join(map(quote, self.variables))}"

    def conclusion(self) -> str:
        partial = "Partial result. " if self.stopped_by else ""
        return partial + self._headline() + counts_in_all(self.comparisons)

    def not_timed(self) -> str:
        """Says which cases needed no clock."""
        parts = []
        if self.unchanged:
            parts.append(f"{plural(len(self.unchanged), 'case')} unchanged, whose work is the same")
        if self.checked:
            parts.append(f"{len(self.checked):,} reached, which passed their checks on the head")
        return f"Not timed: {'; '.join(parts)}." if parts else ""

    def _headline(self) -> str:
        outcome = self.outcome
        tally = ", ".join(f"{count} {label}" for label, count in self._tally())
        share = f"{len(self.reach) - len(self.missed)} of {len(self.reach)} {noun_for(self.reach)}"
        if outcome is Outcome.REGRESSION:
            return f"Regression: {tally}."
        if outcome is Outcome.UNDECIDED:
            headline = f"A regression is not ruled out: {'; '.join(self.doubts())}."
            return f"{headline} Cases: {tally}." if tally else headline
        if outcome is Outcome.NOT_JUDGED:
            headline = f"The change was not judged: {share} were measured."
            return f"{headline} Other code: {tally}." if tally else headline
        if self.conditions_differ:
            return f"No regression: {tally}."
        if self.reach:
            partly = sum(any(item.lines_not_run) for item in self.reach)
            in_part = f", {partly} only in part" if partly else ""
            return f"No regression in the {share} that were measured{in_part}: {tally}."
        rest = f"No regression: {tally}." if tally else "Nothing was measured."
        return f"No library code changed. {rest}"

    def _tally(self) -> list[tuple[str, int]]:
        """Counts the cases by label. Those that are the same come last, by their threshold."""

        def label(item: Comparison) -> str:
            within = f"the same within {item.case.benchmark.threshold or self.threshold:.3g}%"
            return (_UNEARNED | {"same": within}).get(label_of(item), label_of(item))

        ordered = sorted(self.comparisons, key=lambda item: label_of(item) == "same")
        return list(Counter(map(label, ordered)).items())

    def gaps(self, quote: Callable[[str], str] = str) -> Iterator[tuple[str, list[str]]]:
        """Yields what the conclusion does not cover, as headings with their lines."""
        missed = [
            f"{quote(name_of(e))} ({quote(place_of(e))}): {advice(m)}" for e, m in self.missed
        ]
        if len(missed) > LONGEST_LIST and all(c.case.benchmark.script for c in self.comparisons):
            share = f"{len(missed):,} of the {len(self.reach):,} {noun_for(self.reach)}"
            missed = [f"{share}. --format json lists them, each with its reason."]
        in_part = [
            f"{quote(name_of(item.edit))} ({quote(place_of(item.edit))}): {rest} did not run"
            for item in self.reach
            if (rest := lines_left_out(item))
        ]

        def with_reasons(tests: Mapping[str, str]) -> list[str]:
            return [f"{quote(name)}: {quote(reason[:200])}" for name, reason in tests.items()]

        left_out = list(map(quote, self.left_out))
        decided = {item.case.name for item in self.comparisons if item.is_decided}
        unclear = (i.edit for i in self.reach if not i.miss and decided.isdisjoint(i.cases))
        noisy = [f"{quote(name_of(edit))} ({quote(place_of(edit))})" for edit in unclear]
        for heading, lines in (
            ("Not measured:", missed),
            ("Measured in part:", in_part),
            ("Lines that did not run depend on:", list(map(quote, self.behind_variables))),
            ("Tests that fail on the head alone:", with_reasons(self.tests.failing)),
            (
                "Tests that were passed over:",
                with_reasons(self.tests.passed_over) if missed else [],
            ),
            ("Measured, but too noisy to rule out a change:", noisy),
            (f"Left out by {self.stopped_by or Stop.TIME_LIMIT}:", left_out),
        ):
            if len(lines) > LONGEST_LIST:
                lines[CUT_LIST:] = [
                    f"and {len(lines) - CUT_LIST:,} more, which --format json lists"
                ]
            if lines:
                yield heading, lines


def differs(item: Comparison) -> bool:
    """Says whether there is more to tell of a case than that it is the same."""
    is_uneven = item.breakdown and (item.breakdown.why or item.breakdown.growth)
    notes = item.count_changes or item.uncounted or item.has_new_leak or is_uneven
    return item.verdict != "same" or bool(notes or item.output.detail)


def label_of(item: Comparison) -> str:
    """Returns the words that stand for a case's verdict in a table."""
    if item.breaks_at_times and item.verdict != "slower":
        return "fails at times"
    if item.has_open_leak and (item.accepted or item.verdict != "slower"):
        return "leaking"
    if item.has_new_leak and item.verdict != "slower":
        return "leaking (accepted)"
    words = verdict_in_words(item)
    if item.only_informs and item.verdict == "slower":
        return "slower with a new switch on"
    return f"{words} (accepted)" if item.accepted else words
