import shlex
from pathlib import Path
from typing import Annotated

import typer

from torchrec_asv.scaffold import create_workspace


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    source: Annotated[
        str,
        typer.Option(
            metavar="PATH_OR_URL", help='A TorchRec clone, its URL, "releases" or "stacks".'
        ),
    ] = "releases",
) -> None:
    """Make a workspace. Nothing is overwritten, and a clone is only read.

    Example: torchrec-asv init upstream --source https://github.com/meta-pytorch/torchrec.git
    """
    create_workspace(folder.resolve(), source)
    typer.echo(f"Made a workspace. Next: torchrec-asv run --workspace {shlex.quote(str(folder))}")


def register(app: typer.Typer) -> None:
    app.command()(init)
