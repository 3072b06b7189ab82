from pathlib import Path
from typing import Annotated

import typer

from torchrec_asv.commands import options
from torchrec_asv.core.cache_folder import cache_dir
from torchrec_asv.diff.sides import resolve_sides
from torchrec_asv.workspace.opening import find_workspace


def explain(
    base: options.BaseArgument,
    head: options.HeadArgument = None,
    bench: options.BenchOption = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="The page. Default: in the cache."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="Causes for each case.")] = 10,
    script: options.ScriptOption = None,
    script_args: options.ScriptArgsOption = None,
    base_args: options.BaseArgsOption = None,
    head_args: options.HeadArgsOption = None,
    env: options.EnvOption = None,
    base_env: options.BaseEnvOption = None,
    head_env: options.HeadEnvOption = None,
    torchrec: options.TorchrecOption = None,
    world_size: options.WorldSizeOption = 1,
    timeout: options.TimeoutOption = None,
    base_stack: options.BaseStackOption = None,
    head_stack: options.HeadStackOption = None,
    device: options.DeviceOption = None,
    timings: options.TimingsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Which lines, functions and operators gained or lost time, calls and bytes.

    Example: torchrec-asv explain pypi:0.8.0 pypi:1.0.0 -b time_then_to_dict
    """
    from torchrec_asv.diff.explained_run import run_explain

    place = find_workspace(
        workspace, required=False, device=device, timings=timings, torchrec=torchrec
    )
    place.timeout = timeout
    scripts = options.add_scripts(place, script, script_args, world_size)
    patterns = options.patterns_for(bench, scripts)
    configurations = (
        options.configuration(env, base_env, base_args, "--base-args"),
        options.configuration(env, head_env, head_args, "--head-args"),
    )
    sides = resolve_sides(place, base, head, (base_stack, head_stack), configurations)
    run_explain(place, sides, patterns, top, output or cache_dir("pages") / "explain.html")


def register(app: typer.Typer) -> None:
    app.command()(explain)
