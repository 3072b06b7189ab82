import sys
from typing import Annotated, Literal

import typer

from torchrec_asv.commands import options
from torchrec_asv.core.case_names import compile_patterns
from torchrec_asv.core.errors import UserError
from torchrec_asv.site.table_rows import export_csv, export_json
from torchrec_asv.workspace.opening import find_workspace


def export(
    commits: Annotated[
        str | None, typer.Argument(metavar="[RANGE]", help="OLD..NEW. Default: the whole history.")
    ] = None,
    format: Annotated[Literal["csv", "json"], typer.Option()] = "csv",
    bench: options.BenchOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Print the stored results, one row for each commit and case. Nothing is measured.

    Example: torchrec-asv export v1.0.0..HEAD > history.csv
    """
    place = find_workspace(workspace)
    place.fetch = False
    history = place.load_history({c.id for c in place.history.range(commits)} if commits else None)
    chosen = [series for series in history.series if series.points]
    if not chosen:
        raise UserError(
            f"There is nothing to export: no commit {f'in {commits}' if commits else 'here'} has "
            f"results in {place.results}. Measure some with `torchrec-asv run`."
        )
    if bench:
        filters = compile_patterns(bench, [series.case for series in chosen])
        chosen = [s for s in chosen if any(regex.search(s.case.name) for regex in filters)]
    if not chosen:
        raise UserError("No case that -b selects has results here. Widen it, or the range.")
    {"csv": export_csv, "json": export_json}[format](sys.stdout, history, chosen)
    sys.stdout.flush()


def register(app: typer.Typer) -> None:
    app.command()(export)
