from typing import Annotated, Literal

import typer

from torchrec_asv.commands import options
from torchrec_asv.reach.coverage_text import PRINTERS
from torchrec_asv.reach.range_coverage import range_coverage
from torchrec_asv.reach.search_of_tests import SEARCH_SECONDS
from torchrec_asv.workspace.opening import find_workspace


def coverage(
    commits: options.LineArgument,
    bench: options.BenchOption = None,
    format: Annotated[Literal["table", "json"], typer.Option()] = "table",
    tests: Annotated[bool, typer.Option("--tests", help="Count what tests run too.")] = False,
    minutes: Annotated[
        float,
        typer.Option(
            min=1, max=options.MINUTES_IN_A_WEEK, metavar="N", help="How long to look for tests."
        ),
    ] = SEARCH_SECONDS / 60,
    script: options.ScriptOption = None,
    script_args: options.ScriptArgsOption = None,
    world_size: options.WorldSizeOption = 1,
    torchrec: options.TorchrecOption = None,
    timings: options.TimingsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Which of a range's edits does no case run? Nothing is timed.

    Example: torchrec-asv coverage HEAD~300..HEAD
    """
    place = find_workspace(workspace, required=False, timings=timings, torchrec=torchrec)
    scripts = options.add_scripts(place, script, script_args, world_size)
    patterns = options.patterns_for(bench, scripts)
    PRINTERS[format](range_coverage(place, commits, patterns, 60 * minutes if tests else 0))


def register(app: typer.Typer) -> None:
    app.command()(coverage)
