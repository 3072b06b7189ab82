"""The half of a pull request's check that measures. It needs no token."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from torchrec_asv.core.case_names import pattern_for
from torchrec_asv.core.console import say
from torchrec_asv.core.files import write_atomically
from torchrec_asv.diff.run import Choice, run_diff
from torchrec_asv.diff.sides import resolve_sides
from torchrec_asv.hosting.github import LONGEST_BODY
from torchrec_asv.hosting.handover import LONGEST_PATTERN, MOST_PATTERNS, REPORT_FILE, Report
from torchrec_asv.reach.tree import Tree
from torchrec_asv.report.diff import Diff, as_markdown
from torchrec_asv.workspace.workspace import Workspace


@dataclass(frozen=True)
class Check:
    """What to measure of pull request `number`, which `merge` merges into its first parent."""

    number: int
    merge: str
    patterns: Sequence[str] = ()
    minutes: float = 5
    require_coverage: bool = False


def measure_pull_request(workspace: Workspace, check: Check, folder: Path, has_stack: bool) -> None:
    """Prints the result as Markdown, and writes the report into the folder."""
    merge = workspace.history.resolve(check.merge)
    sides = resolve_sides(workspace, f"{merge}^1", merge, (None, None))
    is_touched = bool(Tree(sides[0].source).edits_to(Tree(sides[1].source)))
    if is_touched and not has_stack:
        say("Library code changed, so there is something to measure.")
        return
    choice = Choice(check.patterns, not is_touched, check.minutes, check.require_coverage)
    found = run_diff(workspace, sides, choice)
    print(as_markdown(found))
    write_atomically(folder / REPORT_FILE, msgspec.json.encode(report_of(found, check, merge)))


def report_of(found: Diff, check: Check, merge: str) -> Report:
    status = found.outcome.exit_status
    is_broken = any(item.is_newly_broken for item in found.comparisons)
    is_uncovered = check.require_coverage and bool(found.missed)
    has_changed = any(c.has_changed or c.count_changes or c.has_new_leak for c in found.comparisons)
    patterns = dict.fromkeys(pattern_for(c.case) for c in found.shown if c.is_regression)
    return Report(
        number=check.number,
        merge=merge,
        status=status,
        is_news=bool(status) or has_changed or any(found.gaps()),
        is_acceptable=status == 1 and not (is_broken or is_uncovered),
        conclusion=found.conclusion(),
        # More than a comment holds, so that the comment knows that it is cut.
        markdown=as_markdown(found)[: 2 * LONGEST_BODY],
        patterns=[text for text in patterns if len(text) <= LONGEST_PATTERN][:MOST_PATTERNS],
    )
