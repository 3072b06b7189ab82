"""What `doctor` prints."""

from collections.abc import Mapping, Sequence

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.failure_text import failures_once
from torchrec_asv.core.numbers import format_ratio, format_value
from torchrec_asv.core.plain_text import print_line, print_table
from torchrec_asv.core.records import Machine
from torchrec_asv.doctor.checks import Check
from torchrec_asv.stacks.table import main_versions

STYLES = {"warning": "yellow", "problem": "red"}


def print_checks(checks: Sequence[Check]) -> None:
    print_table(["Check", "State", "Found"], ([c.subject, c.state, c.found] for c in checks))
    for check in checks:
        if check.remedy:
            print_line(f"{check.subject}: {check.remedy}.", STYLES[check.state])
    print_line()


def print_setting(machine: Machine, lanes: int, stack: str, versions: Mapping[str, str]) -> None:
    print_line(f"Machine: {machine.cpu}, {lanes} at a time")
    print_line(f"Stack {stack} loads: {', '.join(map(' '.join, main_versions(versions).items()))}")


def print_noise(comparisons: Sequence[Comparison], reference: str, threshold: float) -> None:
    """Prints the smallest change that each case can show. `threshold` is a fraction."""
    rows, noisy = [], 0
    for item in comparisons:
        if item.ratio and item.values:
            visible = max(item.ratio.high, 1 / item.ratio.low)
            if visible > 1 + threshold:
                noisy += 1
            value = format_value(item.values[0], item.case.benchmark.unit)
            rows.append(
                [item.case.name, value, format_ratio(item.ratio.value), f"{visible - 1:.1%}"]
            )
        else:
            rows.append([item.case.name, "", item.verdict, item.reason])
    print_table(["Case", "Value", f"{reference} against itself", "Smallest change seen"], rows)
    for line in (line for _, lines in failures_once(comparisons) for line in lines):
        print_line(line)
    if noisy:
        print_line(
            f"For {noisy} of {len(rows)} cases, noise exceeds the threshold of "
            f"{100 * threshold:g}%, so a small change may be called inconclusive. "
            "Raise `max_pairs` or `threshold`. If several lanes ran, set `lanes` to 1."
        )
