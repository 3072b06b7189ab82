from typing import Annotated

import typer

from torchrec_asv.cli import options
from torchrec_asv.core.console import say, warn
from torchrec_asv.core.errors import UserError, unknown_name
from torchrec_asv.core.files import write_atomically
from torchrec_asv.report.text import print_line, print_table
from torchrec_asv.stacks.install import is_installed, remove_stack
from torchrec_asv.stacks.inventory import Entry, inventory
from torchrec_asv.stacks.table import MATCHED_STACKS
from torchrec_asv.store.results import all_stores
from torchrec_asv.track.recorder import announce, open_recorder
from torchrec_asv.track.run import measure_missing
from torchrec_asv.workspace.scaffold import config_with_stack
from torchrec_asv.workspace.workspace import CONFIG_FILE, Workspace, find_workspace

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
    for entry in _entries(place):
        known = entry.stack
        versions = [known.torch, known.fbgemm, known.torchrec] if known else [""] * 3
        in_use = " (in use)" * (entry.name == place.settings.stack)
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
    entries = {entry.name: entry for entry in _entries(place)}
    for name in names or []:
        if name not in entries:
            raise unknown_name("stack", name, entries)
    own = entries.get(place.settings.stack)
    kept = own if own and is_installed(own.folder) and not names else None
    for entry in (entries[name] for name in names or entries):
        if entry is kept or not entry.folder.exists():
            continue
        if user := entry.user:
            warn(f"Stack {entry.name} is kept, because process {user} uses it.")
        else:
            remove_stack(entry.folder)
            print_line(f"Removed stack {entry.name}.")


@stack.command()
def use(
    name: str,
    overlap: Annotated[
        int, typer.Option(min=1, help="How many of the last measured commits to measure again.")
    ] = 3,
    bench: options.BenchOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Move a workspace to another stack. That starts a new epoch, and keeps the old lines.

    Example: torchrec-asv stack use 1.9
    """
    place = find_workspace(workspace, stack=name)
    place.stack()
    path = place.root / CONFIG_FILE
    changed = config_with_stack(path.read_text(encoding="utf-8-sig"), name)
    # Not those that had outgrown the old stack, which would overlap with nothing.
    measured = {
        commit
        for store in all_stores(place.results)
        for commit, found in store.all_readings()
        if any(reading.status == "ok" for reading in found.values())
    }
    line = place.history.log("HEAD")
    commits = [commit for commit in line if commit.id in measured][-overlap:] or line[-1:]
    announce(place, commits)
    with open_recorder(place) as recorder:
        cases = recorder.select(bench or [])
        measure_missing(recorder, commits, cases)
        readings = [r for commit in commits for r in recorder.stored(commit, cases).values()]
        if all(reading.status != "ok" for reading in readings):
            raise UserError(
                f"Nothing runs on stack {name}, so it is not used: {readings[0].reason}"
            )
        write_atomically(path, changed.encode())
    say(f"The workspace now uses stack {place.stack()}. `asv publish` shows both epochs.")


def register(app: typer.Typer) -> None:
    app.add_typer(stack, name="stack")
