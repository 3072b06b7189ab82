"""What a sweep or a run found: for a terminal and for a program."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import msgspec

from torchrec_asv.compare.failure_text import debug_note
from torchrec_asv.core.console import plural
from torchrec_asv.core.finding_records import Change, Findings, Gap, Undecided
from torchrec_asv.core.numbers import format_certainty, format_size
from torchrec_asv.core.outcome import Outcome
from torchrec_asv.core.plain_text import print_json, print_line
from torchrec_asv.explain.explanation_text import TOP_CAUSES, direction_of, why_changed
from torchrec_asv.findings.conclusion import Conclusion
from torchrec_asv.reach.coverage_text import describe_coverage
from torchrec_asv.sources.repository import Repository

LARGEST_SHOWN = 8
_FIELDS_OF_A_FAILURE = "name", "since", "commit", "status", "reason"


def describe_place(change: Change, history: Repository) -> str:
    commit = history.commit(change.commit)
    merge = f" (merged by {change.merge[:8]})" if change.merge else ""
    if change.kind == "commit":
        return f"{commit}{merge}"
    between = f"{history.commit(change.since).label}..{commit.label}{merge}"
    if change.kind == "creep":
        return f"{between}: creep, with no single commit to blame"
    return f"{between}: one of these, since {change.reason}"


def print_changes(changes: Sequence[Change], history: Repository) -> None:
    for _, group in groupby(changes, key=lambda change: (change.since, change.commit)):
        together = list(group)
        print_line(describe_place(together[0], history), "bold")
        for change in together:
            word = direction_of(change, change.is_worse)
            size = f"{format_size(change)} ({format_certainty(change)})"
            print_line(f"  {word} {size} {change.name}", "red" if change.is_worse else "green")
            for cause in why_changed(change)[:1]:
                print_line(f"    {cause}")


def print_gaps(gaps: Sequence[Gap]) -> None:
    alike = defaultdict(list)
    for gap in gaps:
        alike[gap.first, gap.last, gap.reason].append(gap)
    for (first, last, reason), group in alike.items():
        where = first[:8] if first == last else f"{first[:8]} to {last[:8]}"
        which = _name_or_count([gap.name for gap in group])
        print_line(f"No value at {where} for {which}: {reason}", "yellow")
        if group[0].debug:
            print_line(f"  {debug_note(group[0].debug)}")


def describe_conclusion(found: Conclusion, fine: str = "No open regression") -> str:
    """Words the outcome, its reasons and how much was measured. `fine` words that outcome."""
    doubts, sentences = list(found.doubts()), []
    if found.regressions:
        count = plural(len(found.regressions), "change")
        sentences.append(f"Regression: {count} for the worse, neither fixed nor accepted")
    if doubts:
        sentences.append(f"Undecided: {'; '.join(doubts)}")
    if found.not_judged:
        count = plural(found.not_judged, "commit")
        sentences.append(f"Not judged: {count} edited only code that no timed case runs")
    if found.outcome is Outcome.FINE:
        sentences.append(fine)
    sentences.append(
        f"{plural(found.compared, 'case')} went through {plural(found.commits, 'commit')}, "
        f"the baseline included, with readings at {found.commits_measured:,}"
    )
    if partly := [item for item in found.reach if item.is_reached and item.not_run]:
        sentences.append(f"A timed case runs only some edits of {plural(len(partly), 'commit')}")
    return ". ".join(sentences) + "."


def describe_undecided(stretches: Sequence[Undecided]) -> list[str]:
    alike = defaultdict(list)
    for item in stretches:
        alike[f"{item.first[:8]}..{item.last[:8]}"].append(item.name)
    return [f"Still open: {where} for {_name_or_count(names)}" for where, names in alike.items()]


def _name_or_count(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{len(names)} cases"


def _print_failures(failures: Sequence[Change], history: Repository) -> None:
    for _, group in groupby(failures, key=lambda change: change.commit):
        together = list(group)
        print_line(describe_place(together[0], history), "bold")
        print_line(f"  breaks {_name_or_count([change.name for change in together])}", "red")


def _print_conclusion(findings: Findings) -> None:
    for line in describe_undecided(findings.undecided):
        print_line(line, "yellow")
    print_line(findings.headline, "bold")


def print_largest(findings: Findings, history: Repository) -> None:
    by_size = sorted(findings.changes, key=lambda change: -abs(change.growth))
    largest = [change for change in findings.changes if change in by_size[:LARGEST_SHOWN]]
    if largest:
        print_line(f"The largest of {len(by_size)} changes:")
    elif not findings.failures and not findings.undecided:
        print_line("No change was found between measured commits.")
    print_changes(largest, history)
    _print_failures(findings.failures, history)
    print_gaps([gap for gap in findings.gaps if gap.status != "skipped"])
    _print_conclusion(findings)


def print_findings(findings: Findings, history: Repository, threshold: float) -> None:
    """Prints all that a sweep found. `threshold` is in percent."""
    print_changes(findings.changes, history)
    _print_failures(findings.failures, history)
    print_gaps(findings.gaps)
    print_line(
        f"{plural(len(findings.changes), 'change')} beyond {threshold:g}% in "
        f"{plural(findings.commits, 'commit')}, of which {findings.commits_measured} are measured. "
        "`asv publish` shows them."
    )
    if findings.reach is not None:
        print_line(describe_coverage(findings.reach))
    _print_conclusion(findings)


def print_findings_json(findings: Findings) -> None:
    changes = [
        {
            **msgspec.structs.asdict(change),
            "explanation": change.explanation.causes[:TOP_CAUSES] if change.explanation else [],
        }
        for change in findings.changes
    ]
    reach = findings.reach
    print_json(
        {
            "outcome": findings.outcome.value,
            "changes": changes,
            "failures": [
                {field: getattr(change, field) for field in _FIELDS_OF_A_FAILURE}
                for change in findings.failures
            ],
            "undecided": [msgspec.structs.asdict(item) for item in findings.undecided],
            "gaps": findings.gaps,
            "commits_measured": findings.commits_measured,
            "commits_not_run": None if reach is None else sum(bool(i.not_run) for i in reach),
        }
    )
