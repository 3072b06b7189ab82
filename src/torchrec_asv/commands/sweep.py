from typing import Annotated, Literal

import typer

from torchrec_asv.commands import options
from torchrec_asv.findings.report import (
    print_findings,
    print_findings_json,
)
from torchrec_asv.timeline.run import sweep_range
from torchrec_asv.workspace.opening import find_workspace


def sweep(
    commits: options.LineArgument,
    bench: options.BenchOption = None,
    threshold: options.ThresholdOption = None,
    format: Annotated[Literal["table", "json"], typer.Option()] = "table",
    tier: options.TierOption = None,
    script: options.ScriptOption = None,
    script_args: options.ScriptArgsOption = None,
    torchrec: options.TorchrecOption = None,
    world_size: options.WorldSizeOption = 1,
    timeout: options.TimeoutOption = None,
    workers: options.WorkersOption = None,
    scheduler: options.SchedulerOption = None,
    carry: options.CarryOption = None,
    timings: options.TimingsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Pin every change in a long range to its commit, measuring as few as it takes.

    Example: torchrec-asv sweep HEAD~1000..HEAD
    """
    place = find_workspace(
        workspace,
        threshold=threshold,
        tier=tier,
        torchrec=torchrec,
        workers=workers,
        scheduler=scheduler,
        carry=carry,
        timings=timings,
    )
    place.timeout = timeout
    scripts = options.add_scripts(place, script, script_args, world_size)
    patterns = options.patterns_for(bench, scripts)
    findings = sweep_range(place, commits, patterns)
    if format == "json":
        print_findings_json(findings)
    else:
        print_findings(findings, place.history, place.settings.threshold)


def register(app: typer.Typer) -> None:
    app.command()(sweep)
