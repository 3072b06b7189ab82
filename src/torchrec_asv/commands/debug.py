from typing import Annotated

import typer

from torchrec_asv.commands import options
from torchrec_asv.diff.configurations import Configuration
from torchrec_asv.workspace.opening import find_workspace

STATUSES = {"ok": 0, "skipped": 3}


def debug(
    case: Annotated[
        str | None,
        typer.Argument(metavar="CASE", help="A case, a part of its name, or FILE[:FUNCTION]."),
    ] = None,
    target: options.TargetOption = None,
    pdb: Annotated[bool, typer.Option("--pdb", help="Open the debugger at a failure.")] = False,
    script: options.OneScriptOption = None,
    test: options.OneTestOption = None,
    script_args: options.ScriptArgsOption = None,
    env: options.EnvOption = None,
    torchrec: options.TorchrecOption = None,
    world_size: options.WorldSizeOption = 1,
    tables: options.TablesOption = None,
    stack: options.StackOption = None,
    device: options.DeviceOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Run one case or script once, with its prints and its full traceback.

    The exit status is 2 if it failed, and 3 if it was skipped.

    Example: torchrec-asv debug train.py:step --target pypi:1.2.0 --pdb
    """
    from torchrec_asv.measure.foreground import debug_case, target_at_hand

    place = find_workspace(workspace, required=False, device=device, lanes=1, torchrec=torchrec)
    place.settings.workers, place.settings.scheduler = None, ""
    place.add_tables(tables or [])
    name = options.one_case(place, case, script, test, script_args, world_size)
    side = Configuration(env or []).applied_to(target_at_hand(place, (target, stack)))
    status = debug_case(place, name, side, pdb)
    raise typer.Exit(STATUSES.get(status, 2))


def register(app: typer.Typer) -> None:
    app.command()(debug)
