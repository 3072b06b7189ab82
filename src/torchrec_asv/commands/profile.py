from pathlib import Path
from typing import Annotated, Literal

import typer

from torchrec_asv.commands import options
from torchrec_asv.core.errors import UserError
from torchrec_asv.diff.configurations import Configuration
from torchrec_asv.workspace.opening import find_workspace


def profile(
    case: Annotated[
        str | None,
        typer.Argument(
            metavar="CASE", help="A case, a function such as Class.method, or FILE[:FUNCTION]."
        ),
    ] = None,
    target: options.TargetOption = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="Write the page with the flame graph."),
    ] = None,
    format: Annotated[Literal["table", "json"], typer.Option()] = "table",
    top: Annotated[int, typer.Option(min=1, help="Lines and operators to show.")] = 10,
    script: options.OneScriptOption = None,
    test: options.OneTestOption = None,
    script_args: options.ScriptArgsOption = None,
    env: options.EnvOption = None,
    torchrec: options.TorchrecOption = None,
    world_size: options.WorldSizeOption = 1,
    timeout: options.TimeoutOption = None,
    tables: options.TablesOption = None,
    stack: options.StackOption = None,
    device: options.DeviceOption = None,
    timings: options.TimingsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Where does one version spend its time? The lines and operators, largest first.

    Example: torchrec-asv profile KeyedJaggedTensor.permute -o profile.html
    """
    from torchrec_asv.measure import profiled_run
    from torchrec_asv.measure.foreground import target_at_hand

    if output and not output.resolve().parent.is_dir():
        raise UserError(f"-o {output}: there is no such folder.")
    place = find_workspace(workspace, False, device=device, timings=timings, torchrec=torchrec)
    place.add_tables(tables or [])
    place.timeout = timeout
    name = options.one_case(place, case, script, test, script_args, world_size)
    side = Configuration(env or []).applied_to(target_at_hand(place, (target, stack)))
    found = profiled_run.run_profile(place, name, side)
    if format == "json":
        profiled_run.print_profile_json(found)
    else:
        profiled_run.print_profile(found, top)
    if output:
        profiled_run.write_profile_page(found, output)


def register(app: typer.Typer) -> None:
    app.command()(profile)
