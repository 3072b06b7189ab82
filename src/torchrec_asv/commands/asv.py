import os
import sys

import typer

from torchrec_asv.commands.options import WorkspaceOption
from torchrec_asv.workspace.config import workspace_around
from torchrec_asv.workspace.opening import find_workspace


def asv(context: typer.Context, workspace: WorkspaceOption = None) -> None:
    """Run the asv that is installed beside this package.

    Example: torchrec-asv asv compare v0.8.0 v1.0.0
    """
    module = "asv"
    if workspace or workspace_around():
        os.chdir(find_workspace(workspace).root)
        module = "torchrec_asv.plugin"
    os.execv(sys.executable, [sys.executable, "-P", "-m", module, *context.args])


def register(app: typer.Typer) -> None:
    passes_on = {"allow_extra_args": True, "ignore_unknown_options": True}
    # `asv --help` is ours, and `asv run --help` is asv's.
    app.command(context_settings={**passes_on, "allow_interspersed_args": False})(asv)
