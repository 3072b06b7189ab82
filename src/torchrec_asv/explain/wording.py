"""An explanation as text."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from numpy import format_float_positional

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.count_text import count_in_brief
from torchrec_asv.compare.failure_text import failures_once
from torchrec_asv.core.console import plural
from torchrec_asv.core.explanation_records import Cause, Explanation, Impact, Line, Tensors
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
from torchrec_asv.explain.sustained import breakdown_notes, leak_notes

TOP_CAUSES, TOP_LINES = 3, 3
NO_CAUSE = {
    "seconds": "No cause was found: no line stands out and agrees with the measurement",
    "bytes": "No cause was found among the tensors",
}
MARKS = {"added": "+", "edited": "+", "removed": "-", "none": " "}


def _figures(part: Cause | Line) -> list[str]:
    sizes = format_difference(part.seconds, "seconds"), format_difference(part.bytes, "bytes")
    return list(filter(None, sizes))


def _calls(part: Cause | Line, cause: Cause) -> list[str]:
    noun = "tensors" if cause.kind == "tensors" else "calls"
    return [f"{noun} {format_from_to(part.calls, 'calls')}"] * any(part.calls)


def describe_cause(cause: Cause) -> str:
    place = f"{cause.file}:{cause.line}" if cause.file else "operator" * (cause.kind == "operator")
    facts = [place, "edited" * cause.edited, cause.was and f"was {cause.was}"]
    where = f" ({', '.join(filter(None, facts))})" * any(facts)
    named = f"{', '.join(_figures(cause))} in {cause.name or 'other code'}{where}"
    return ", ".join([named, *_calls(cause, cause)])


def describe_tensors(tensors: Tensors) -> str:
    size = format_value(tensors.bytes, "bytes")
    if tensors.shape is None:
        return f"{size} inside {tensors.operator}"
    count = f"{format_value(tensors.count, '')} x " * (tensors.count != 1)
    return f"{size}: {count}{tensors.dtype}{list(tensors.shape)} from {tensors.operator}"


def _diff_of(cause: Cause, most: int) -> Iterator[str]:
    """Its lines as a diff, each with what it gained."""
    for line in cause.lines[:most]:
        if line.was:
            yield f"- {line.was}"
        place = f"{line.file}:{line.line}" if line.line else line.file
        facts = ", ".join([place, *_figures(line), *_calls(line, cause)])
        yield f"{MARKS[line.change]} {line.text}  # {facts}"


def _cause_notes(explanation: Explanation | None, most: int, most_lines: int) -> Iterator[str]:
    """The figures at the margin add up to the change. What belongs to a cause is indented."""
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
    yield from impact_notes(explanation)


def in_its_unit(explanation: Explanation, metric: str) -> Explanation:
    """An older one of memory has times too, which say nothing of the change."""
    if metric != "memory" or explanation.unit == "bytes":
        return explanation
    causes = [replace(c, seconds=(0, 0)) for c in explanation.causes if c.bytes[0] != c.bytes[1]]
    return replace(explanation, causes=causes, unit="bytes", tree=None)


def explanations_of(change: Change | Comparison) -> list[Explanation]:
    """That of its value, and that of a new leak."""
    leak = change.leak_explanation if isinstance(change, Comparison) else None
    return [found for found in (change.explanation, leak) if found]


def why_changed(
    change: Change | Comparison, most: int = TOP_CAUSES, most_lines: int = TOP_LINES
) -> list[str]:
    """A reason that lies beside the typical call comes first."""
    causes = (_cause_notes(found, most, most_lines) for found in explanations_of(change))
    return [*breakdown_notes(change.breakdown), *(note for notes in causes for note in notes)]


def verdict_in_words(item: Comparison) -> str:
    """For people. JSON keeps the verdict itself."""
    if item.verdict == "skipped" and item.statuses == ("failed", "ok"):
        return "failed on the base"
    return direction_of(item.case, item.verdict == "slower") if item.has_changed else item.verdict


def direction_of(case: Case | Change, is_worse: bool) -> str:
    is_higher_better = (case.benchmark if isinstance(case, Case) else case).higher_is_better
    words = ("faster", "slower") if case.metric == "time" else ("smaller", "larger")
    return (("better", "worse") if is_higher_better else words)[is_worse]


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
        for line in (*failures.get(item.case.name, ()), *why_changed(item, top, top), *facts):
            print_line(f"  {line}")
        print_line()


def describe_impact(impact: Impact) -> str:
    """Of a job that runs the changed functions."""
    assert impact.share is not None and impact.cost is not None
    cost = f"{'+' * (impact.cost > 0)}{_percent(impact.cost)} of {impact.job}"
    basis = "measured" if impact.is_paired else "an estimate"
    return f"{cost} ({basis}; the changed functions take {_percent(impact.share)} of it)"


def impact_notes(explanation: Explanation | None) -> list[str]:
    """What the change costs in each reference job."""
    impacts = explanation.impacts if explanation else []
    if len(impacts) > 1 and all(impact.share is None for impact in impacts):
        return ["not in the reference jobs"]
    return [f"not in {i.job}" if i.share is None else describe_impact(i) for i in impacts]


def _percent(share: float) -> str:
    """A small share keeps two digits, and never reads 0%."""
    digits = 3 if abs(share) >= 1 else 2
    return f"{format_float_positional(100 * share, digits, fractional=False, trim='-')}%"
