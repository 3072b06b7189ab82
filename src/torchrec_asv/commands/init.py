import shlex
from pathlib import Path
from typing import Annotated

import typer

from torchrec_asv.core.errors import UserError
from torchrec_asv.hosting.workflows import create_with_workflows
from torchrec_asv.workspace.config import CONFIG_FILE, SECTION, config_in
from torchrec_asv.workspace.opening import find_workspace
from torchrec_asv.workspace.scaffold import create_workspace


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    source: Annotated[
        str | None,
        typer.Option(
            metavar="PATH_OR_URL",
            help='A clone of TorchRec or your own, its URL, "releases" (the default) or "stacks".',
        ),
    ] = None,
    workflows: Annotated[
        bool,
        typer.Option("--workflows", help="Write GitHub Actions workflows. DIR may exist already."),
    ] = False,
    pages: Annotated[
        bool, typer.Option("--pages", help="Deploy the site to GitHub Pages.")
    ] = False,
    install_from: Annotated[
        str | None,
        typer.Option(
            metavar="URL_OR_PATH",
            help="Where the workflows install torchrec-asv from. Default: where this copy is from.",
        ),
    ] = None,
) -> None:
    """Make a workspace. Nothing is overwritten, and a clone is only read.

    Example: torchrec-asv init upstream --source https://github.com/meta-pytorch/torchrec.git
    """
    if workflows:
        is_new = not config_in(folder).exists()
        for path in create_with_workflows(folder.resolve(), source, install_from, pages):
            typer.echo(f"Wrote {path}")
        if is_new:
            _ask_for_a_script(folder)
        typer.echo("Next: commit the workspace and the workflows, and push them to GitHub.")
        typer.echo(
            "In a fork, enable the nightly workflow on the Actions tab: schedules start off."
        )
        typer.echo(
            "On a runner of your own, pull requests from forks run their code on it. Require "
            "approval for all outside contributors in the settings of Actions first."
        )
        if pages:
            typer.echo("In the repository's settings, set the source of Pages to GitHub Actions.")
        return
    if pages or install_from:
        raise UserError("--pages and --install-from describe the workflows. Add --workflows.")
    create_workspace(folder.resolve(), source or "releases")
    _ask_for_a_script(folder)
    typer.echo(f"Made a workspace. Next: torchrec-asv run --workspace {shlex.quote(str(folder))}")


def _ask_for_a_script(folder: Path) -> None:
    workspace = find_workspace(folder)
    workspace.fetch = False
    if not (workspace.is_built_in or workspace.history.package_at("HEAD")):
        typer.echo(
            f'Say what to measure in {folder / CONFIG_FILE}, as in "{SECTION}": '
            '{"scripts": ["train.py:step"]}'
        )


def register(app: typer.Typer) -> None:
    app.command()(init)
