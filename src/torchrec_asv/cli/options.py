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
