"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from torchrec_asv.core.errors import UserError
from torchrec_asv.diff.configurations import Configuration
from torchrec_asv.suite.script_spec import MOST_RANKS
from torchrec_asv.suite.tests_as_cases import case_of_test
from torchrec_asv.workspace.workspace import Workspace

MINUTES_IN_A_WEEK = 7 * 24 * 60

WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        "--workspace", metavar="DIR", help="The workspace. Default: the one around this folder."
    ),
]
BenchOption = Annotated[
    list[str] | None,
    typer.Option(
        "--bench", "-b", metavar="REGEX", help="Select cases as in asv, from any tier. Repeatable."
    ),
]
TierOption = Annotated[str | None, typer.Option(metavar="core|full", help="The tier to run.")]
ThresholdOption = Annotated[
    float | None,
    typer.Option(
        parser=lambda text: float(text.removesuffix("%")),
        metavar="PERCENT",
        help="The smallest change that matters. Default: 3.",
    ),
]
DeviceOption = Annotated[str | None, typer.Option(metavar="cpu|cuda", help="Default: cpu.")]
TARGET_HELP = "A revision, pypi:VERSION, stack:NAME or a folder."
BaseArgument = Annotated[str, typer.Argument(metavar="BASE", help=f"{TARGET_HELP} Or BASE...HEAD.")]
HeadArgument = Annotated[
    str | None, typer.Argument(metavar="[HEAD]", help=f"{TARGET_HELP} Default: the working tree.")
]
BaseStackOption = Annotated[str | None, typer.Option(metavar="NAME", help="The stack of BASE.")]
HeadStackOption = Annotated[str | None, typer.Option(metavar="NAME", help="The stack of HEAD.")]
TargetOption = Annotated[
    str | None,
    typer.Option(
        "--target",
        metavar="TARGET",
        help=f"{TARGET_HELP} Default: the clone around this folder, or the reference.",
    ),
]
StackOption = Annotated[str | None, typer.Option(metavar="NAME", help="The target's stack.")]
OneScriptOption = Annotated[
    str | None, typer.Option(metavar="FILE[:FUNCTION]", help="A script, in place of CASE.")
]
TestsOption = Annotated[
    bool | None,
    typer.Option(
        "--tests/--no-tests",
        help="Look for tests that run the edits which no case runs.",
        show_default=False,
    ),
]
OneTestOption = Annotated[
    str | None, typer.Option(metavar="ID", help="A test as pytest names it, in place of CASE.")
]
TablesOption = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Add your own model: a CSV of name, rows, width, pooling."),
]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Measure on a local Dask cluster.")
]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Measure on an existing Dask cluster.")
]
LineArgument = Annotated[
    str, typer.Argument(metavar="RANGE", help="OLD..NEW, or a revision for all that led to it.")
]
ScriptOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FILE[:FUNCTION]",
        help="Measure your own script: all of it, or calls of one function. Repeatable.",
    ),
]
_Texts = list[str] | None
# These are lists only so that a second one can be refused, where it would replace the first.
ScriptArgsOption = Annotated[_Texts, typer.Option(metavar="TEXT", help="The script's arguments.")]
BaseArgsOption = Annotated[_Texts, typer.Option(metavar="TEXT", help="More of them, for BASE.")]
HeadArgsOption = Annotated[_Texts, typer.Option(metavar="TEXT", help="More of them, for HEAD.")]
EnvOption = Annotated[
    _Texts, typer.Option(metavar="NAME=VALUE", help="Set a variable. Repeatable.")
]
BaseEnvOption = Annotated[_Texts, typer.Option(metavar="NAME=VALUE", help="Set one for BASE.")]
HeadEnvOption = Annotated[_Texts, typer.Option(metavar="NAME=VALUE", help="Set one for HEAD.")]
TorchrecOption = Annotated[
    str | None,
    typer.Option(
        metavar="VERSION",
        help="The release that your own code runs on. Default: its pin, or else the stack's.",
    ),
]
WorldSizeOption = Annotated[
    int, typer.Option(min=1, max=MOST_RANKS, metavar="N", help="The script's ranks.")
]
TimeoutOption = Annotated[
    float | None,
    typer.Option(
        min=0.1,
        metavar="SECONDS",
        help="The limit for one run, setup or call. Default: 3600 for a script, and 60 otherwise.",
    ),
]
TimingsOption = Annotated[
    bool | None, typer.Option("--timings", help="Print where the time went.", show_default=False)
]
CarryOption = Annotated[
    bool | None,
    typer.Option(
        "--carry/--no-carry",
        help="With --no-carry, time the selected cases at every commit.",
        show_default=False,
    ),
]
MinutesOption = Annotated[
    float | None,
    typer.Option(
        min=0,
        max=MINUTES_IN_A_WEEK,
        metavar="N",
        help="Stop after this long, and report what is known. Default: 10, and none with -b.",
    ),
]


def add_scripts(
    workspace: Workspace, scripts: list[str] | None, typed: _Texts, world_size: int
) -> list[str]:
    """Adds the command line's scripts to the workspace, and returns their benchmarks' names."""
    arguments = _once("--script-args", typed)
    if not scripts and (arguments or world_size > 1):
        raise UserError("--script-args and --world-size are for a script. Name it with --script.")
    if "" in (scripts or ()):
        raise UserError("--script is empty. Name a file.")
    return workspace.add_scripts(scripts or [], arguments, world_size)


def one_case(
    workspace: Workspace,
    case: str | None,
    script: str | None,
    test: str | None,
    typed: _Texts,
    world_size: int,
) -> str:
    """Returns the name of the one case that is meant. A script or a test is added first."""
    if sum(map(bool, (case, script, test))) != 1:
        raise UserError(
            "Name one case, or one script or test. `torchrec-asv list` shows the cases."
        )
    if test:
        workspace.settings.tracked_tests = [test]
        return case_of_test(test).name
    script = script or (case if case and _is_script(case) else None)
    names = add_scripts(workspace, [script] if script else [], typed, world_size)
    return names[0] if names else str(case)


def _is_script(name: str) -> bool:
    return bool(re.search(r"\.py(:[\w.]*)?$", name)) or Path(name.partition(":")[0][:255]).is_file()


def patterns_for(bench: list[str] | None, benchmarks: list[str]) -> list[str]:
    return [*(bench or []), *(f"^{re.escape(name)}$" for name in benchmarks)]


def configuration(shared: _Texts, own: _Texts, arguments: _Texts, option: str) -> Configuration:
    """Makes one side's, from the variables of both, its own, and the arguments of its `option`."""
    return Configuration([*(shared or []), *(own or [])], _once(option, arguments))


def _once(option: str, texts: _Texts) -> str:
    if texts and texts[1:]:
        raise UserError(
            f"{option} was given twice. Put all the arguments into one. To compare two sets of "
            "them, use `diff` with --base-args and --head-args."
        )
    return texts[0] if texts else ""
