from typing import Annotated, Literal

import typer

from torchrec_asv.cli import options
from torchrec_asv.report.findings import print_changes, print_findings_json, print_gaps
from torchrec_asv.report.text import print_line
from torchrec_asv.track.recorder import announce, open_recorder
from torchrec_asv.track.sweep import Sweep
from torchrec_asv.workspace.workspace import find_workspace


def sweep(
    commits: Annotated[
        str, typer.Argument(metavar="RANGE", help="OLD..NEW, or a revision for all that led to it.")
    ],
    bench: options.BenchOption = None,
    threshold: options.ThresholdOption = None,
    format: Annotated[Literal["table", "json"], typer.Option()] = "table",
    tier: options.TierOption = None,
    workers: options.WorkersOption = None,
    scheduler: options.SchedulerOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Pin every change in a long range to its commit, measuring as few as it takes.

    Example: torchrec-asv sweep HEAD~1000..HEAD
    """
    place = find_workspace(
        workspace, threshold=threshold, tier=tier, workers=workers, scheduler=scheduler
    )
    history = place.history
    line = history.with_baseline(
        history.log("HEAD") if commits == "HEAD" else history.range(commits)
    )
    announce(place, line)
    with open_recorder(place) as recorder:
        findings = Sweep(recorder, line, recorder.select(bench or [])).find_changes()
    if format == "json":
        print_findings_json(findings)
        return
    print_changes(findings.changes, history)
    print_gaps(findings.gaps)
    print_line(
        f"{len(findings.changes)} changes beyond {place.settings.threshold:g}% in {len(line)} "
        f"commits, of which {findings.commits_measured} are measured. `asv publish` shows them."
    )


def register(app: typer.Typer) -> None:
    app.command()(sweep)
