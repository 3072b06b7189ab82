"""An explanation as text: its causes, what a long run shows, and what it costs a whole job."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from numpy import format_float_positional

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.count_text import count_in_brief
from torchrec_asv.compare.earning_text import earning_notes
from torchrec_asv.compare.failure_text import failures_once
from torchrec_asv.core.console import plural
from torchrec_asv.core.explanation_records import (
    Breakdown,
    Cause,
    Explanation,
    Habits,
    Impact,
    Line,
    Tensors,
    Why,
)
from torchrec_asv.core.finding_records import Change
from torchrec_asv.core.numbers import (
    format_difference,
    format_from_to,
    format_interval,
    format_ratio,
    format_value,
)
from torchrec_asv.core.plain_text import print_line
from torchrec_asv.core.records import COUNT_UNITS, Case

TOP_CAUSES, TOP_LINES = 3, 3
LONG_JOB_CALLS = 100_000
NO_CAUSE = {
    "seconds": "No cause was found: no line stands out and agrees with the measurement",
    "bytes": "No cause was found among the tensors",
}
OUTPUT_DIFFERS = "the case's output differs too, so the two sides may not do the same job"
# The causes of time that lie in no function or operator. Explanations are stored with these names.
CAUSE_NAMES = {"waiting": "waiting", "page_faults": "page faults", "collector": "the collector"}
MARKS = {"added": "+", "edited": "+", "removed": "-", "none": " "}


def _figures(part: Cause | Line) -> list[str]:
    sizes = format_difference(part.seconds, "seconds"), format_difference(part.bytes, "bytes")
    return list(filter(None, sizes))


def _calls(part: Cause | Line, cause: Cause) -> list[str]:
    noun = "tensors" if cause.kind == "tensors" else "calls"
    return [f"{noun} {format_from_to(part.calls, 'calls')}"] if any(part.calls) else []


def describe_cause(cause: Cause) -> str:
    facts = []
    if cause.file:
        facts.append(f"{cause.file}:{cause.line}")
    elif cause.kind == "operator":
        facts.append("operator")
    if cause.edited:
        facts.append("edited")
    if cause.was:
        facts.append(f"was {cause.was}")
    where = f" ({', '.join(facts)})" if facts else ""
    named = f"{', '.join(_figures(cause))} in {cause.name or 'other code'}{where}"
    return ", ".join([named, *_calls(cause, cause)])


def describe_tensors(tensors: Tensors) -> str:
    size = format_value(tensors.bytes, "bytes")
    if tensors.shape is None:
        return f"{size} inside {tensors.operator}"
    count = "" if tensors.count == 1 else f"{format_value(tensors.count, '')} x "
    return f"{size}: {count}{tensors.dtype}{list(tensors.shape)} from {tensors.operator}"


def _diff_of(cause: Cause, most: int) -> Iterator[str]:
    """Writes a cause's lines as a diff, each with what it gained."""
    for line in cause.lines[:most]:
        if line.was:
            yield f"- {line.was}"
        place = f"{line.file}:{line.line}" if line.line else line.file
        facts = ", ".join([place, *_figures(line), *_calls(line, cause)])
        yield f"{MARKS[line.change]} {line.text}  # {facts}"


def _cause_notes(explanation: Explanation | None, most: int, most_lines: int) -> Iterator[str]:
    """Lists the causes, which add up to the change. What belongs to a cause is indented."""
    if not explanation:
        return
    for cause in explanation.causes[:most]:
        yield describe_cause(cause)
        for text in (*_diff_of(cause, most_lines), *map(describe_tensors, cause.tensors)):
            yield f"  {text}"
    if rest := explanation.causes[most:]:
        size = format_difference((0, sum(map(explanation.gain, rest))), explanation.unit)
        yield f"{size or 0} in {plural(len(rest), 'other cause')}"
    if explanation.measured and not explanation.causes:
        yield NO_CAUSE[explanation.unit]
    elif explanation.unexplained:
        yield f"{format_difference((0, explanation.unexplained), explanation.unit)} unexplained"
    yield from impact_notes(explanation.impacts)


def breakdown_notes(breakdown: Breakdown | None) -> Iterator[str]:
    if breakdown and breakdown.growth:
        after = f"{format_ratio(1 + breakdown.growth * LONG_JOB_CALLS)} after {LONG_JOB_CALLS:,}"
        yield f"the cost grows from call to call: at this rate, {after} calls"
    if breakdown and breakdown.habits:
        reasons = "; ".join(_describe_reason(why, *breakdown.habits) for why in breakdown.why)
        yield f"{reasons}. The typical call: {format_ratio(breakdown.typical)}"


def leak_notes(item: Comparison) -> Iterator[str]:
    if item.leak:
        kind = "a new leak" if item.has_new_leak else "a leak that the base has too"
        kind = kind if item.leak[1] else "a leak is mended"
        yield f"{kind}: {format_from_to(item.leak, 'bytes')} per call"


def _describe_reason(why: Why, base: Habits, head: Habits) -> str:
    shares = f"{base.shares[why]:.0%} -> {head.shares[why]:.0%} of the time"
    if why == "collector":
        return f"the collector: {shares}"
    if why == "page_faults":
        return (
            f"page faults: {format_from_to((round(base.faults), round(head.faults)), '')} per call"
        )
    side = max(base, head, key=lambda habits: habits.shares[why])
    rare = f"1 call in {side.rare_every:,} takes {side.rare_factor:,.0f}x"
    return rare if side is head else f"only on the base, {rare}"


def in_its_unit(explanation: Explanation, metric: str) -> Explanation:
    """Drops the times from an older stored explanation of memory, where they say nothing."""
    if metric != "memory" or explanation.unit == "bytes":
        return explanation
    causes = [replace(c, seconds=(0, 0)) for c in explanation.causes if c.bytes[0] != c.bytes[1]]
    return replace(explanation, causes=causes, unit="bytes", tree=None)


def explanations_of(change: Change | Comparison) -> list[Explanation]:
    """Returns the explanations of a change's value and of a new leak, where it has them."""
    leak = change.leak_explanation if isinstance(change, Comparison) else None
    return [found for found in (change.explanation, leak) if found]


def why_changed(
    change: Change | Comparison, most: int = TOP_CAUSES, most_lines: int = TOP_LINES
) -> list[str]:
    """Returns the lines that explain a change. A reason beside the typical call comes first."""
    causes = (_cause_notes(found, most, most_lines) for found in explanations_of(change))
    notes = [*breakdown_notes(change.breakdown), *(note for notes in causes for note in notes)]
    return (
        [OUTPUT_DIFFERS, *notes] if isinstance(change, Change) and change.output_differs else notes
    )


def verdict_in_words(item: Comparison) -> str:
    """Words a verdict for people. JSON keeps the verdict itself."""
    if item.verdict == "skipped" and item.statuses == ("failed", "ok"):
        return "failed on the base"
    return direction_of(item.case, item.verdict == "slower") if item.has_changed else item.verdict


def direction_of(case: Case | Change, is_worse: bool) -> str:
    if (case.benchmark if isinstance(case, Case) else case).higher_is_better:
        return "worse" if is_worse else "better"
    if case.metric == "time":
        return "slower" if is_worse else "faster"
    return "larger" if is_worse else "smaller"


def describe_comparison(item: Comparison) -> str:
    return f"{item.case.name}: {describe_verdict(item)}"


def describe_verdict(item: Comparison) -> str:
    size = format_from_to(item.values, item.case.benchmark.unit) if item.values else item.reason
    if ratio := item.ratio:
        size = f"{format_ratio(ratio.value)} ({format_interval(ratio.low, ratio.high)})"
    counts = map(count_in_brief, item.count_changes)
    return "; ".join([f"{verdict_in_words(item)}, {size}", *counts, *leak_notes(item)])


def print_explained(comparisons: Sequence[Comparison], top: int) -> None:
    failures = dict(failures_once(comparisons))
    for item in comparisons:
        print_line(describe_comparison(item), "bold")
        counts = item.explanation.counts if item.explanation else {}
        facts = (
            f"{name.replace('_', ' ')}: {format_from_to(counts[name], unit)}"
            for name, unit in COUNT_UNITS.items()
            if name in counts
        )
        notes = *failures.get(item.case.name, ()), *earning_notes(item)
        for line in (*notes, *why_changed(item, top, top), *facts):
            print_line(f"  {line}")
        print_line()


def describe_impact(impact: Impact) -> str:
    """Says what the change costs a job that runs the changed functions."""
    assert impact.share is not None and impact.cost is not None
    sign = "+" if impact.cost > 0 else ""
    cost = f"{sign}{_percent(impact.cost)} of {impact.job}"
    basis = "measured" if impact.is_paired else "an estimate"
    return f"{cost} ({basis}; the changed functions take {_percent(impact.share)} of it)"


def impact_notes(impacts: Sequence[Impact]) -> list[str]:
    """Says what the change costs in each reference job."""
    if len(impacts) > 1 and all(impact.share is None for impact in impacts):
        return ["not in the reference jobs"]
    return [f"not in {i.job}" if i.share is None else describe_impact(i) for i in impacts]


def _percent(share: float) -> str:
    """Formats a share. A small one keeps two digits, and never reads 0%."""
    digits = 3 if abs(share) >= 1 else 2
    return f"{format_float_positional(100 * share, digits, fractional=False, trim='-')}%"
