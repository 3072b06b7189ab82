from typing import Annotated, Literal

import typer

from torchrec_asv.analysis.comparison import exit_status
from torchrec_asv.cli import options
from torchrec_asv.diff.run import run_diff
from torchrec_asv.diff.sides import resolve_sides
from torchrec_asv.report.diff import PRINTERS
from torchrec_asv.workspace.workspace import find_workspace


def diff(
    base: options.BaseArgument,
    head: options.HeadArgument = None,
    bench: options.BenchOption = None,
    threshold: options.ThresholdOption = None,
    format: Annotated[Literal["table", "markdown", "json"], typer.Option()] = "table",
    tier: options.TierOption = None,
    tables: options.TablesOption = None,
    base_stack: options.BaseStackOption = None,
    head_stack: options.HeadStackOption = None,
    device: options.DeviceOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Is HEAD slower than BASE, and where?

    Exits with 0 for no regression, 1 for a regression, and 2 if nothing could be decided.

    Example: torchrec-asv diff main...HEAD --format markdown
    """
    place = find_workspace(workspace, required=False, threshold=threshold, tier=tier, device=device)
    place.add_tables(tables or [])
    sides = resolve_sides(place, base, head, (base_stack, head_stack))
    found = run_diff(place, sides, bench or [])
    PRINTERS[format](found)
    raise typer.Exit(exit_status(found.comparisons))


def register(app: typer.Typer) -> None:
    app.command()(diff)
