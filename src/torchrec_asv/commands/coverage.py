from typing import Annotated, Literal

import typer

from torchrec_asv.commands import options
from torchrec_asv.reach.coverage_text import PRINTERS
from torchrec_asv.reach.range_coverage import range_coverage
from torchrec_asv.workspace.workspace import find_workspace


def coverage(
    commits: options.LineArgument,
    bench: options.BenchOption = None,
    format: Annotated[Literal["table", "json"], typer.Option()] = "table",
    timings: options.TimingsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Which of a range's edits does no case run? Nothing is timed.

    Example: torchrec-asv coverage HEAD~300..HEAD
    """
    place = find_workspace(workspace, required=False, timings=timings)
    PRINTERS[format](range_coverage(place, commits, bench or []))


def register(app: typer.Typer) -> None:
    app.command()(coverage)
