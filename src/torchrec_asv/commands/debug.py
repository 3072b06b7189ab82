from typing import Annotated

import typer

from torchrec_asv.commands import options
from torchrec_asv.core.errors import UserError
from torchrec_asv.diff.configurations import Configuration
from torchrec_asv.workspace.opening import find_workspace

STATUSES = {"ok": 0, "skipped": 3}


def debug(
    case: Annotated[
        str | None,
        typer.Argument(metavar="CASE", help="A case, a part of its name, or FILE[:FUNCTION]."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            "--target",
            metavar="TARGET",
            help=f"{options.TARGET_HELP} Default: the clone around this folder, or the reference.",
        ),
    ] = None,
    pdb: Annotated[bool, typer.Option("--pdb", help="Open the debugger at a failure.")] = False,
    script: Annotated[
        str | None, typer.Option(metavar="FILE[:FUNCTION]", help="A script, in place of CASE.")
    ] = None,
    script_args: options.ScriptArgsOption = None,
    env: options.EnvOption = None,
    torchrec: options.TorchrecOption = None,
    world_size: options.WorldSizeOption = 1,
    tables: options.TablesOption = None,
    stack: Annotated[str | None, typer.Option(metavar="NAME", help="The target's stack.")] = None,
    device: options.DeviceOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Run one case or script once, with its prints and its full traceback.

    The exit status is 2 if it failed, and 3 if it was skipped.

    Example: torchrec-asv debug train.py:step --target pypi:1.2.0 --pdb
    """
    from torchrec_asv.measure.foreground import debug_case, is_script

    if bool(case) == bool(script):
        raise UserError("Name one case, or one script. `torchrec-asv list` shows the cases.")
    place = find_workspace(workspace, required=False, device=device, lanes=1, torchrec=torchrec)
    place.settings.workers, place.settings.scheduler = None, ""
    place.add_tables(tables or [])
    script = script or (case if case and is_script(case) else None)
    names = options.add_scripts(place, [script] if script else [], script_args, world_size)
    configure = Configuration(env or []).applied_to
    status = debug_case(place, names[0] if names else str(case), (target, stack), configure, pdb)
    raise typer.Exit(STATUSES.get(status, 2))


def register(app: typer.Typer) -> None:
    app.command()(debug)
