"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
