"""The result of `diff`: for a terminal, for a pull request and for a program."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from rich.text import Text

from torchrec_asv.analysis.comparison import Comparison, exit_status
from torchrec_asv.report.causes import TOP_CAUSES, top_causes
from torchrec_asv.report.numbers import format_interval, format_ratio, format_value
from torchrec_asv.report.text import code_span, markdown_table, print_line, print_table

_ORDER = ("slower", "failed", "skipped", "faster", "inconclusive", "same")
_STYLES = {"slower": "bold red", "failed": "bold red", "faster": "green", "inconclusive": "yellow"}


@dataclass(frozen=True)
class Shares:
    """The two factors of a change between stacks."""

    torchrec: float
    stack: float


@dataclass
class Diff:
    base: str
    head: str
    threshold: float
    comparisons: Sequence[Comparison]
    shares: Mapping[str, Shares] = field(default_factory=dict)

    @property
    def shown(self) -> list[Comparison]:
        def worst_first(item: Comparison) -> tuple[int, float]:
            ratio = item.ratio.value if item.ratio else 1
            return _ORDER.index(item.verdict), -max(ratio, 1 / ratio)

        return sorted((c for c in self.comparisons if c.verdict != "same"), key=worst_first)

    def header(self) -> list[str]:
        shares = ["TorchRec's share", "torch and FBGEMM's"] if self.shares else []
        return ["Verdict", "Case", "Base", "Head", "Change", "Interval", *shares]

    def cells(self, item: Comparison) -> list[str]:
        """All but the verdict and the case."""
        unit = item.case.benchmark.unit
        cells = [format_value(value, unit) for value in item.values] if item.values else ["", ""]
        ratio = item.ratio
        cells += (
            [format_ratio(ratio.value), format_interval(ratio.low, ratio.high)]
            if ratio
            else ["", ""]
        )
        if shares := self.shares.get(item.case.name):
            return [*cells, format_ratio(shares.torchrec), format_ratio(shares.stack)]
        return cells + ["", ""] * bool(self.shares)

    def notes(self) -> Iterator[tuple[str, list[str]]]:
        for item in self.shown:
            lines = [item.reason] if item.reason else top_causes(item.explanation)
            if item.accepted:
                lines.insert(0, f"accepted up to {item.accepted.ratio:g}x: {item.accepted.reason}")
            if lines:
                yield item.case.name, lines

    def conclusion(self) -> str:
        counts = Counter(_label(item) for item in self.comparisons if item.verdict != "same")
        same = len(self.comparisons) - counts.total()
        parts = [f"{count} {label}" for label, count in counts.items()]
        parts += [f"{same} the same within {self.threshold:.3g}%"] * bool(same)
        outcome = ("No regression", "Regression", "Nothing could be decided")
        return f"{outcome[exit_status(self.comparisons)]}: {', '.join(parts)}."


def _label(item: Comparison) -> str:
    return "slower (accepted)" if item.accepted else item.verdict


def print_terminal(diff: Diff) -> None:
    if diff.shown:
        print_table(
            diff.header(),
            (
                [
                    Text(_label(item), "" if item.accepted else _STYLES.get(item.verdict, "")),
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
    print_line(diff.conclusion(), "bold")


def print_markdown(diff: Diff) -> None:
    def table(items: Sequence[Comparison]) -> str:
        rows = ([_label(item), code_span(item.case.name), *diff.cells(item)] for item in items)
        return markdown_table(diff.header(), rows)

    blocks = [f"### {diff.conclusion()}", f"{code_span(diff.head)} against {code_span(diff.base)}"]
    blocks += [table(diff.shown)] if diff.shown else []
    for name, lines in diff.notes():
        blocks += [code_span(name), "\n".join(f"- {code_span(line)}" for line in lines)]
    if same := [item for item in diff.comparisons if item.verdict == "same"]:
        blocks += [f"<details><summary>{len(same)} the same</summary>", table(same), "</details>"]
    print("\n\n".join(blocks))


def print_json(diff: Diff) -> None:
    def describe(item: Comparison) -> dict[str, Any]:
        ratio, explanation = item.ratio, item.explanation
        return {
            "name": item.case.name,
            "metric": item.case.metric,
            "ratio": ratio and ratio.value,
            "low": ratio and ratio.low,
            "high": ratio and ratio.high,
            "verdict": item.verdict,
            "regression": item.is_regression,
            "unit": item.case.benchmark.unit,
            "base": item.values and item.values[0],
            "head": item.values and item.values[1],
            "reason": item.reason,
            "accepted": item.accepted and item.accepted.reason,
            "causes": explanation.causes[:TOP_CAUSES] if explanation else [],
            "counts": explanation.counts if explanation else {},
            "shares": diff.shares.get(item.case.name),
        }

    cases = list(map(describe, diff.comparisons))
    ends = {"base": diff.base, "head": diff.head, "threshold": diff.threshold}
    print(msgspec.json.format(msgspec.json.encode({**ends, "cases": cases})).decode())


PRINTERS: dict[str, Callable[[Diff], None]] = {
    "table": print_terminal,
    "markdown": print_markdown,
    "json": print_json,
}
