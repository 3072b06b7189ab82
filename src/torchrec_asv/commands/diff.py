import shlex
import sys
from typing import Annotated, Literal

import typer

from torchrec_asv.commands import options
from torchrec_asv.core.secrets import without_secrets
from torchrec_asv.diff.report import PRINTERS
from torchrec_asv.diff.run import Choice, Interrupted, run_diff
from torchrec_asv.diff.sides import resolve_sides
from torchrec_asv.suite.tests_as_cases import case_of_test
from torchrec_asv.workspace.opening import find_workspace


def diff(
    base: options.BaseArgument,
    head: options.HeadArgument = None,
    bench: options.BenchOption = None,
    threshold: options.ThresholdOption = None,
    format: Annotated[Literal["table", "markdown", "json"], typer.Option()] = "table",
    tier: Annotated[
        Literal["core", "full", "reached"] | None,
        typer.Option(help="Default: the few cases that tell the most about the edits."),
    ] = None,
    minutes: options.MinutesOption = None,
    require_coverage: Annotated[
        bool,
        typer.Option("--require-coverage", help="Exit with 2 if an edit was not measured."),
    ] = False,
    gate_counts: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help="A rise in these counts is a regression, as in host_reads,collective_calls.",
        ),
    ] = None,
    tests: options.TestsOption = None,
    test: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Judge the edits by this test. Repeatable."),
    ] = None,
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
    tables: options.TablesOption = None,
    base_stack: options.BaseStackOption = None,
    head_stack: options.HeadStackOption = None,
    device: options.DeviceOption = None,
    timings: options.TimingsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Is HEAD slower than BASE, and where?

    Exits with 0 for fine, 1 for a regression, 2 if one is not ruled out, and 3 if code changed
    and no case runs any of it.

    Example: torchrec-asv diff main...HEAD --format markdown
    """
    only_reached = tier == "reached"
    settings = {"threshold": threshold, "tier": None if only_reached else tier, "device": device}
    gated = None if gate_counts is None else ",".join(gate_counts)
    place = find_workspace(
        workspace,
        False,
        gate_counts=gated,
        timings=timings,
        torchrec=torchrec,
        tests=tests,
        **settings,
    )
    place.add_tables(tables or [])
    place.timeout = timeout
    scripts = options.add_scripts(place, script, script_args, world_size)
    patterns = options.patterns_for(bench, scripts)
    configurations = (
        options.configuration(env, base_env, base_args, "--base-args"),
        options.configuration(env, head_env, head_args, "--head-args"),
    )
    sides = resolve_sides(place, base, head, (base_stack, head_stack), configurations)
    named = [case_of_test(name).benchmark.test for name in test or ()]
    typed = shlex.join(["torchrec-asv", *without_secrets(sys.argv[1:])])
    choice = Choice(patterns, only_reached, minutes, require_coverage, tests=named, command=typed)
    try:
        found = run_diff(place, sides, choice)
    except Interrupted as interrupted:
        PRINTERS[format](interrupted.found)
        raise
    PRINTERS[format](found)
    raise typer.Exit(found.outcome.exit_status)


def register(app: typer.Typer) -> None:
    app.command()(diff)
