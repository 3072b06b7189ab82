from typing import Annotated, Literal

import typer

from torchrec_asv.analysis.accepted import find_accepted
from torchrec_asv.analysis.verdict import exit_status
from torchrec_asv.cli import options
from torchrec_asv.core.console import warn
from torchrec_asv.diff.sides import describe, open_pair, resolve_sides, split_shares
from torchrec_asv.report.diff import PRINTERS, Diff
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
    accepted = place.accepted
    sides = resolve_sides(place, base, head, (base_stack, head_stack))
    with open_pair(place, sides, bench or []) as (pair, cases):
        comparisons = pair.compare(cases)
        changed = [item for item in comparisons if item.has_changed]
        pair.explain(changed)
        shares = split_shares(pair, changed)
    for item in comparisons:
        if item.verdict == "slower" and item.ratio:
            item.accepted = find_accepted(
                accepted, item.case.name, item.ratio.value, sides[1].commit
            )
    if both := [
        item for item in comparisons if item.verdict == "failed" and "ok" not in item.statuses
    ]:
        warn(f"{len(both)} of the cases ran on neither side.")
    labels = describe(sides[0]), describe(sides[1])
    PRINTERS[format](Diff(*labels, place.settings.threshold, comparisons, shares))
    raise typer.Exit(exit_status(comparisons))


def register(app: typer.Typer) -> None:
    app.command()(diff)
