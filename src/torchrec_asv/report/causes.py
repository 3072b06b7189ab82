"""An explanation as text."""

from collections.abc import Sequence

from torchrec_asv.analysis.comparison import Comparison
from torchrec_asv.core.records import COUNT_UNITS, Cause, Explanation
from torchrec_asv.report.numbers import format_interval, format_ratio, format_value
from torchrec_asv.report.text import print_line, print_table

TOP_CAUSES = 3


def _difference(pair: tuple[float, float], unit: str) -> str:
    gained = pair[1] - pair[0]
    return f"{'+' if gained > 0 else ''}{format_value(gained, unit)}" if gained else ""


def _from_to(pair: tuple[float, float], unit: str) -> str:
    before, after = (format_value(value, unit) for value in pair)
    return before if pair[0] == pair[1] else f"{before} -> {after}"


def _place(cause: Cause) -> str:
    return f"{cause.file}:{cause.line}" if cause.file else "operator"


def describe_cause(cause: Cause) -> str:
    sizes = filter(None, [_difference(cause.seconds, "seconds"), _difference(cause.bytes, "bytes")])
    where = _place(cause) + (", edited" if cause.edited else "")
    return f"{', '.join(sizes)} in {cause.name} ({where}), calls {_from_to(cause.calls, 'calls')}"


def top_causes(explanation: Explanation | None) -> list[str]:
    return list(map(describe_cause, explanation.causes[:TOP_CAUSES])) if explanation else []


def print_explanation(explanation: Explanation, most: int) -> None:
    for metric, unit in COUNT_UNITS.items():
        if metric in explanation.counts:
            print_line(f"{metric.replace('_', ' ')}: {_from_to(explanation.counts[metric], unit)}")
    if not explanation.causes:
        print_line("No function or operator differs.")
        return
    print_table(
        ["Own time", "Calls", "Bytes", "Function or operator", "Where", "Edited"],
        (
            [
                _difference(cause.seconds, "seconds"),
                _from_to(cause.calls, "calls"),
                _difference(cause.bytes, "bytes"),
                cause.name,
                _place(cause),
                "edited" * cause.edited,
            ]
            for cause in explanation.causes[:most]
        ),
    )


def describe_comparison(item: Comparison) -> str:
    size = item.reason
    if ratio := item.ratio:
        size = f"{format_ratio(ratio.value)} ({format_interval(ratio.low, ratio.high)})"
    return f"{item.case.name}: {item.verdict}, {size}"


def print_explained(comparisons: Sequence[Comparison], top: int) -> None:
    for item in comparisons:
        print_line(describe_comparison(item), "bold")
        if item.explanation:
            print_explanation(item.explanation, top)
        print_line()
