from typing import Annotated

import typer

from torchrec_asv.commands import options
from torchrec_asv.core.plain_text import print_line, print_table
from torchrec_asv.core.progress import progress
from torchrec_asv.stacks.inventory import Entry, inventory, prune_stacks
from torchrec_asv.stacks.table import MATCHED_STACKS
from torchrec_asv.timeline.stack_move import move_to_stack
from torchrec_asv.workspace.opening import find_workspace
from torchrec_asv.workspace.workspace import Workspace

stack = typer.Typer(
    help="List, prune or change stacks.\n\nExample: torchrec-asv stack list", no_args_is_help=True
)


def _entries(place: Workspace) -> list[Entry]:
    return inventory(map(place.stack, {**MATCHED_STACKS, **place.settings.stacks}))


@stack.command("list")
def list_stacks(workspace: options.WorkspaceOption = None) -> None:
    """Show the stacks, and the space that they take.

    Example: torchrec-asv stack list
    """
    place = find_workspace(workspace, required=False)
    rows = []
    with progress("Reading the cache"):
        for entry in _entries(place):
            known = entry.stack
            versions = [known.torch, known.fbgemm, known.torchrec] if known else [""] * 3
            in_use = " (in use)" if entry.name == place.settings.stack else ""
            rows.append([entry.name + in_use, *versions, entry.state])
    print_table(["Stack", "torch", "fbgemm", "TorchRec", "State"], rows)


@stack.command()
def prune(
    names: Annotated[
        list[str] | None, typer.Argument(help="Default: all but the workspace's own stack.")
    ] = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Remove installed stacks. Each is installed again when it is needed.

    Example: torchrec-asv stack prune 0.8 1.0
    """
    place = find_workspace(workspace, required=False)
    with progress("Removing stacks"):
        removed = list(prune_stacks(_entries(place), names or [], in_use=place.settings.stack))
    for name in removed:
        print_line(f"Removed stack {name}.")


@stack.command()
def use(
    name: str,
    overlap: Annotated[
        int, typer.Option(min=1, help="How many of the last measured commits to measure again.")
    ] = 3,
    bench: options.BenchOption = None,
    timings: options.TimingsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Move a workspace to another stack. That starts a new epoch, and keeps the old lines.

    Example: torchrec-asv stack use 1.9
    """
    move_to_stack(find_workspace(workspace, stack=name, timings=timings), overlap, bench or [])


def register(app: typer.Typer) -> None:
    app.add_typer(stack, name="stack")
