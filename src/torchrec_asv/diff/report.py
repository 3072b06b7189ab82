"""The result of `diff` as text, for a terminal and for a pull request."""

from collections.abc import Callable, Sequence
from typing import get_args

from rich.text import Text

from torchrec_asv.compare.comparison import Comparison, Unearned
from torchrec_asv.core.case_names import parameters
from torchrec_asv.core.numbers import format_interval, format_ratio, format_value
from torchrec_asv.core.plain_text import (
    code_span,
    markdown_item,
    markdown_table,
    print_line,
    print_table,
)
from torchrec_asv.core.records import Case
from torchrec_asv.diff.json_report import print_diff_json
from torchrec_asv.diff.summary import Diff, differs, label_of
from torchrec_asv.reach.reach_text import (
    in_brief,
)

_BAD = "slower", "larger", "worse", "failed", "fails at times", "leaking"
_STYLES = dict.fromkeys(_BAD, "bold red")
_STYLES |= dict.fromkeys(("faster", "smaller", "better"), "green")
_STYLES |= dict.fromkeys(("inconclusive", *get_args(Unearned)), "yellow")


def _header(diff: Diff) -> list[str]:
    header = ["Verdict", "Case", "Base", "Head", "Change", "Interval"]
    if diff.shares:
        header += ["TorchRec's share", "torch and FBGEMM's"]
    if any(diff.runs.values()):
        header.append("Edits that it runs")
    return header


def _cells(diff: Diff, item: Comparison, quote: Callable[[str], str] = str) -> list[str]:
    """Returns a row's cells after the verdict and the case. `quote` escapes the names of edits."""
    unit = item.case.benchmark.unit
    cells = [format_value(value, unit) for value in item.values] if item.values else ["", ""]
    if ratio := item.ratio:
        cells += [format_ratio(ratio.value), format_interval(ratio.low, ratio.high)]
    else:
        cells += ["", ""]
    if shares := diff.shares.get(item.case.name):
        cells += [format_ratio(shares.torchrec), format_ratio(shares.stack)]
    elif diff.shares:
        cells += ["", ""]
    if any(diff.runs.values()):
        runs = in_brief(diff.runs.get(item.case.name, ()))
        cells.append(quote(runs) if runs else "")
    return cells


def print_terminal(diff: Diff) -> None:
    if diff.shown:
        print_table(
            _header(diff),
            (
                [
                    Text(label_of(item), _STYLES.get(label_of(item), "")),
                    item.case.name,
                    *_cells(diff, item),
                ]
                for item in diff.shown
            ),
        )
        print_line()
    for name, lines in diff.notes():
        print_line(name, "bold")
        for line in lines:
            print_line(f"  {line}")
    for line in diff.conditions():
        print_line(line)
    if not_timed := diff.not_timed():
        print_line(not_timed)
    print_line(diff.conclusion(), "bold")
    for heading, lines in diff.gaps():
        print_line(heading, "yellow")
        for line in lines:
            print_line(f"  {line}")


def named_case(case: Case) -> str:
    """Returns the case's name, with the name of each parameter beside its value."""
    name = case.benchmark.name
    return f"{name}({parameters(case)})" if case.params else name


def as_markdown(diff: Diff) -> str:
    """Renders the result with what matters most first, since a comment is cut from its end."""
    names = {item.case.name: code_span(named_case(item.case)) for item in diff.comparisons}

    def table(items: Sequence[Comparison]) -> str:
        rows = ([label_of(c), names[c.case.name], *_cells(diff, c, code_span)] for c in items)
        return markdown_table(_header(diff), rows)

    blocks = [f"### {diff.conclusion()}", f"{code_span(diff.head)} against {code_span(diff.base)}"]
    blocks += diff.conditions(code_span)
    if diff.command and diff.machine:
        blocks.append(f"Measured with {code_span(diff.command)} on {code_span(diff.machine)}")
    if differing := list(filter(differs, diff.shown)):
        blocks.append(table(differing))
    for name, lines in diff.notes():
        blocks += [names[name], "\n".join(map(markdown_item, lines))]
    for heading, lines in diff.gaps(code_span):
        blocks += [heading, "\n".join(f"- {line}" for line in lines)]
    if not_timed := diff.not_timed():
        blocks.append(not_timed)
    if same := [item for item in diff.comparisons if not differs(item)]:
        blocks += [f"<details><summary>{len(same)} the same</summary>", table(same), "</details>"]
    return "\n\n".join(blocks)


def print_markdown(diff: Diff) -> None:
    print(as_markdown(diff))


PRINTERS: dict[str, Callable[[Diff], None]] = {
    "table": print_terminal,
    "markdown": print_markdown,
    "json": print_diff_json,
}
