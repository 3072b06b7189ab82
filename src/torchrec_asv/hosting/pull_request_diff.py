"""The half of a pull request's check that measures. It needs no token."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.console import say
from torchrec_asv.diff.report import as_markdown
from torchrec_asv.diff.run import Choice, run_diff
from torchrec_asv.diff.sides import resolve_sides
from torchrec_asv.hosting.handover import REPORT_FILE, Report, encode_report
from torchrec_asv.reach.target_files import Tree
from torchrec_asv.workspace.workspace import Workspace


@dataclass(frozen=True)
class Check:
    """What to measure of pull request `number`, which `merge` merges into its first parent.

    In a merge queue, `merge` is the queue's commit, and stands on the one that it is `queued_on`.
    """

    number: int
    merge: str
    patterns: Sequence[str] = ()
    minutes: float | None = None
    require_coverage: bool = False
    queued_on: str = ""


def measure_pull_request(workspace: Workspace, check: Check, folder: Path, has_stack: bool) -> None:
    """Prints the result as Markdown, and writes the report into the folder."""
    merge = workspace.history.resolve(check.merge)
    base = workspace.history.resolve(check.queued_on or f"{merge}^1")
    sides = resolve_sides(workspace, base, merge, (None, None))
    before, after = (Tree(side.source, workspace.project) for side in sides)
    edits = before.edits_to(after)
    if edits and not has_stack:
        say("Code changed, so there is something to measure.")
        return
    # The label accepts the cases that the report shows, so it must show all that are slower.
    choice = Choice(
        check.patterns,
        minutes=check.minutes,
        requires_coverage=check.require_coverage,
        lists_slowdowns=True,
    )
    found = run_diff(workspace, sides, choice)
    print(as_markdown(found))
    parents = workspace.history.commit(merge).parents
    head = parents[1] if parents[1:] and not check.queued_on else merge
    report = Report(number=check.number, base=base, head=head, found=found)
    write_atomically(folder / REPORT_FILE, encode_report(report))
