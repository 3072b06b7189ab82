from typing import Annotated

import typer

from torchrec_asv.commands.options import WorkspaceOption
from torchrec_asv.site.server import serve_site
from torchrec_asv.workspace.opening import find_workspace


def serve(
    workspace: WorkspaceOption = None,
    port: Annotated[
        int, typer.Option("--port", "-p", metavar="PORT", help="Default: 8080, or a free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option("--browser", help="Open it in a browser.")] = False,
) -> None:
    """Preview the published site, on this machine only.

    Example: torchrec-asv serve --port 8000
    """
    serve_site(find_workspace(workspace).html, port, browser)


def register(app: typer.Typer) -> None:
    app.command()(serve)
