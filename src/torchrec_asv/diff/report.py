"""The result of `diff`: for a terminal, for a pull request and for a program."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.text import Text

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.count_text import count_notes, counts_in_all
from torchrec_asv.compare.failure_text import failures_once
from torchrec_asv.core.case_names import parameters
from torchrec_asv.core.console import plural
from torchrec_asv.core.edit_records import Edit, Miss
from torchrec_asv.core.numbers import format_interval, format_ratio, format_value
from torchrec_asv.core.outcome import Outcome
from torchrec_asv.core.plain_text import (
    code_span,
    markdown_item,
    markdown_table,
    print_json,
    print_line,
    print_table,
)
from torchrec_asv.core.records import Case
from torchrec_asv.diff.judgement import Evidence, Stop
from torchrec_asv.explain.sustained import leak_notes
from torchrec_asv.explain.wording import explanations_of, verdict_in_words, why_changed
from torchrec_asv.reach.reach_text import (
    advice,
    in_brief,
    lines_left_out,
    name_of,
    noun_for,
    place_of,
    reach_as_json,
)

_ORDER = ("slower", "failed", "skipped", "faster", "inconclusive", "same")
_BAD = "slower", "larger", "worse", "failed", "fails at times", "leaking"
_STYLES = dict.fromkeys(_BAD, "bold red")
_STYLES |= dict.fromkeys(("faster", "smaller", "better"), "green") | {"inconclusive": "yellow"}
# Between two releases there are thousands of edits, which would bury the result.
LONGEST_LIST, CUT_LIST = 100, 10


@dataclass(frozen=True)
class Shares:
    """The two factors of a change between stacks."""

    torchrec: float
    stack: float


@dataclass
class Diff(Evidence):
    """`runs` has the edits that a case runs. `variables` were set and read, and are names alone."""

    base: str
    head: str
    threshold: float
    shares: Mapping[str, Shares] = field(default_factory=dict)
    runs: Mapping[str, Sequence[Edit]] = field(default_factory=dict)
    variables: Sequence[str] = ()
    # Cases that were asked for by name have a row, whatever their verdict.
    shows_all: bool = False

    @property
    def missed(self) -> list[tuple[Edit, Miss]]:
        """The nearest misses first."""
        misses = ((item.edit, item.miss) for item in self.reach if item.miss)
        return sorted(misses, key=lambda item: item[1].value)

    @property
    def shown(self) -> list[Comparison]:
        def worst_first(item: Comparison) -> tuple[int, float]:
            ratio = item.ratio.value if item.ratio else 1
            return _ORDER.index(item.verdict), -max(ratio, 1 / ratio)

        def is_telling(item: Comparison) -> bool:
            is_wanted = (
                self.shows_all or item.case.benchmark.script or self.runs.get(item.case.name)
            )
            return bool(is_wanted or _differs(item) or item.leak)

        return sorted(filter(is_telling, self.comparisons), key=worst_first)

    def header(self) -> list[str]:
        shares = ["TorchRec's share", "torch and FBGEMM's"] if self.shares else []
        runs = ["Edits that it runs"] if any(self.runs.values()) else []
        return ["Verdict", "Case", "Base", "Head", "Change", "Interval", *shares, *runs]

    def cells(self, item: Comparison, quote: Callable[[str], str] = str) -> list[str]:
        """All but the verdict and the case. `quote` keeps the names of edits as text."""
        unit = item.case.benchmark.unit
        cells = [format_value(value, unit) for value in item.values] if item.values else ["", ""]
        ratio = item.ratio
        cells += (
            [format_ratio(ratio.value), format_interval(ratio.low, ratio.high)]
            if ratio
            else ["", ""]
        )
        if shares := self.shares.get(item.case.name):
            cells += [format_ratio(shares.torchrec), format_ratio(shares.stack)]
        elif self.shares:
            cells += ["", ""]
        runs = in_brief(self.runs.get(item.case.name, ()))
        return cells + [runs and quote(runs)] * any(self.runs.values())

    def notes(self) -> Iterator[tuple[str, list[str]]]:
        failures = dict(failures_once(self.shown))
        for item in self.shown:
            lines = [item.reason] * bool(item.reason)
            if item.is_too_small:
                lines.append("too small a peak to tell: it grew by under 1 MB, if at all")
            lines += failures.get(item.case.name, ())
            lines += [*leak_notes(item), *why_changed(item), *count_notes(item)]
            lines[:0] = (f"accepted up to {e.bound}: {e.reason}" for e in item.acceptances)
            if lines:
                yield item.case.name, lines

    def environment(self, quote: Callable[[str], str] = str) -> str:
        return f"Set in the environment, and read: {', '.join(map(quote, self.variables))}"

    def conclusion(self) -> str:
        partial = "Partial result. " if self.stopped_by else ""
        return partial + self._verdict() + counts_in_all(self.comparisons)

    def not_timed(self) -> str:
        """Says which cases needed no clock."""
        parts = []
        if self.unchanged:
            parts.append(f"{plural(len(self.unchanged), 'case')} unchanged, whose work is the same")
        if self.checked:
            parts.append(f"{len(self.checked):,} reached, which passed their checks on the head")
        return f"Not timed: {'; '.join(parts)}." if parts else ""

    def _verdict(self) -> str:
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
        if self.stacks_differ:
            return f"No regression: {tally}."
        if self.reach:
            partly = sum(any(item.lines_not_run) for item in self.reach)
            in_part = f", {partly} only in part" if partly else ""
            return f"No regression in the {share} that were measured{in_part}: {tally}."
        rest = f"No regression: {tally}." if tally else "Nothing was measured."
        return f"No library code changed. {rest}"

    def _tally(self) -> list[tuple[str, int]]:
        """Those that are the same come last, by their threshold."""

        def label(item: Comparison) -> str:
            within = f"the same within {item.case.benchmark.threshold or self.threshold:.3g}%"
            return within if _label(item) == "same" else _label(item)

        ordered = sorted(self.comparisons, key=lambda item: _label(item) == "same")
        return list(Counter(map(label, ordered)).items())

    def gaps(self, quote: Callable[[str], str] = str) -> Iterator[tuple[str, list[str]]]:
        """What the conclusion does not cover, as headings with their lines."""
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
        left_out = list(map(quote, self.left_out))
        decided = {item.case.name for item in self.comparisons if item.is_decided}
        unclear = (i.edit for i in self.reach if not i.miss and decided.isdisjoint(i.cases))
        noisy = [f"{quote(name_of(edit))} ({quote(place_of(edit))})" for edit in unclear]
        for heading, lines in (
            ("Not measured:", missed),
            ("Measured in part:", in_part),
            ("Measured, but too noisy to rule out a change:", noisy),
            (f"Left out by {self.stopped_by or Stop.TIME_LIMIT}:", left_out),
        ):
            if len(lines) > LONGEST_LIST:
                lines[CUT_LIST:] = [
                    f"and {len(lines) - CUT_LIST:,} more, which --format json lists"
                ]
            if lines:
                yield heading, lines


def _differs(item: Comparison) -> bool:
    is_uneven = item.breakdown and (item.breakdown.why or item.breakdown.growth)
    notes = item.count_changes or item.uncounted or item.has_new_leak or is_uneven
    return item.verdict != "same" or bool(notes)


def _label(item: Comparison) -> str:
    if item.breaks_at_times and item.verdict != "slower":
        return "fails at times"
    if item.has_open_leak and (item.accepted or item.verdict != "slower"):
        return "leaking"
    if item.has_new_leak and item.verdict != "slower":
        return "leaking (accepted)"
    return verdict_in_words(item) + " (accepted)" * bool(item.accepted)


def print_terminal(diff: Diff) -> None:
    if diff.shown:
        print_table(
            diff.header(),
            (
                [
                    Text(_label(item), _STYLES.get(_label(item), "")),
                    item.case.name,
                    *diff.cells(item),
                ]
                for item in diff.shown
            ),
        )
        print_line()
    for name, lines in diff.notes():
        print_line(name, "bold")
        for line in lines:
            print_line(f"  {line}")
    if diff.variables:
        print_line(diff.environment())
    if not_timed := diff.not_timed():
        print_line(not_timed)
    print_line(diff.conclusion(), "bold")
    for heading, lines in diff.gaps():
        print_line(heading, "yellow")
        for line in lines:
            print_line(f"  {line}")


def named_case(case: Case) -> str:
    """The case's name, with the name of each parameter beside its value."""
    return case.benchmark.name + f"({parameters(case)})" * bool(case.params)


def as_markdown(diff: Diff) -> str:
    """What matters most comes first, since a pull request's comment is cut from the end."""
    names = {item.case.name: code_span(named_case(item.case)) for item in diff.comparisons}

    def table(items: Sequence[Comparison]) -> str:
        rows = ([_label(c), names[c.case.name], *diff.cells(c, code_span)] for c in items)
        return markdown_table(diff.header(), rows)

    blocks = [f"### {diff.conclusion()}", f"{code_span(diff.head)} against {code_span(diff.base)}"]
    if diff.variables:
        blocks.append(diff.environment(code_span))
    if differing := list(filter(_differs, diff.shown)):
        blocks.append(table(differing))
    for name, lines in diff.notes():
        blocks += [names[name], "\n".join(map(markdown_item, lines))]
    for heading, lines in diff.gaps(code_span):
        blocks += [heading, "\n".join(f"- {line}" for line in lines)]
    if not_timed := diff.not_timed():
        blocks.append(not_timed)
    if same := [item for item in diff.comparisons if not _differs(item)]:
        blocks += [f"<details><summary>{len(same)} the same</summary>", table(same), "</details>"]
    return "\n\n".join(blocks)


def print_markdown(diff: Diff) -> None:
    print(as_markdown(diff))


def print_diff_json(diff: Diff) -> None:
    def describe(item: Comparison) -> dict[str, Any]:
        ratio, explanation = item.ratio, item.explanation
        return {
            "name": item.case.name,
            "metric": item.case.metric,
            "ratio": ratio and ratio.value,
            "low": ratio and ratio.low,
            "high": ratio and ratio.high,
            "verdict": item.verdict,
            "typical": item.breakdown and item.breakdown.typical,
            "why": item.breakdown.why if item.breakdown else [],
            "growth": item.breakdown.growth if item.breakdown else 0,
            "leak": item.leak,
            "regression": item.is_regression,
            "unit": item.case.benchmark.unit,
            "base": item.values and item.values[0],
            "head": item.values and item.values[1],
            "reason": item.reason,
            "debug": item.failure and item.failure.debug,
            "output": item.failure and item.failure.output,
            "accepted": next((entry.reason for entry in item.acceptances), None),
            "causes": [cause for found in explanations_of(item) for cause in found.causes],
            "unexplained": explanation and explanation.unexplained,
            "impacts": explanation.impacts if explanation else [],
            "counts": item.counts or (explanation.counts if explanation else {}),
            "count_changes": item.count_changes,
            "shares": diff.shares.get(item.case.name),
            "runs": [edit.name for edit in diff.runs.get(item.case.name, ())],
        }

    cases = list(map(describe, diff.comparisons))
    ends = {"base": diff.base, "head": diff.head, "threshold": diff.threshold}
    found = {"cases": cases, "reach": reach_as_json(diff.reach), "left_out": diff.left_out}
    rest = {"unchanged": diff.unchanged, "checked": diff.checked, "variables": diff.variables}
    print_json({"outcome": diff.outcome, "partial": bool(diff.stopped_by), **ends, **found, **rest})


PRINTERS: dict[str, Callable[[Diff], None]] = {
    "table": print_terminal,
    "markdown": print_markdown,
    "json": print_diff_json,
}
