from pathlib import Path
from typing import Annotated

import typer

from torchrec_asv.commands.options import WorkspaceOption
from torchrec_asv.workspace.opening import find_workspace


def list_cases(
    cases: Annotated[
        list[str] | None, typer.Argument(metavar="[CASE]...", help="Show only these.")
    ] = None,
    tables: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Show the case of a tables file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show the cases, and the values that each takes in `measure`.

    Example: torchrec-asv list fbgemm_gemm
    """
    from torchrec_asv.measure.listing import render_listing, render_listing_json
    from torchrec_asv.measure.run import list_benchmarks

    found = find_workspace(workspace, required=False, lanes=1, threads=1)
    benchmarks = list_benchmarks(found, cases or [], tables or [])
    typer.echo((render_listing_json if as_json else render_listing)(benchmarks), nl=False)


def register(app: typer.Typer) -> None:
    app.command("list")(list_cases)
