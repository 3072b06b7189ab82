from pathlib import Path
from typing import Annotated

import typer

from torchrec_asv.cli import options
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.files import write_atomically
from torchrec_asv.diff.sides import describe, open_pair, resolve_sides
from torchrec_asv.report.causes import print_explanation
from torchrec_asv.report.numbers import format_interval, format_ratio
from torchrec_asv.report.text import print_line
from torchrec_asv.workspace.workspace import find_workspace


def explain(
    base: options.BaseArgument,
    head: options.HeadArgument = None,
    bench: options.BenchOption = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="The page with the flame graph.")
    ] = Path("explain.html"),
    top: Annotated[int, typer.Option(min=1, help="Rows for each case.")] = 10,
    base_stack: options.BaseStackOption = None,
    head_stack: options.HeadStackOption = None,
    device: options.DeviceOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Which functions and operators gained or lost calls, time and bytes.

    Example: torchrec-asv explain pypi:0.8.0 pypi:1.0.0 -b time_then_to_dict
    """
    from torchrec_asv.report.site.explain_page import explanation_page

    place = find_workspace(workspace, required=False, device=device)
    sides = resolve_sides(place, base, head, (base_stack, head_stack))
    with open_pair(place, sides, bench or []) as (pair, cases):
        comparisons = pair.measure(cases)
        pair.explain([item for item in comparisons if item.ratio])
    for item in comparisons:
        size = item.reason
        if ratio := item.ratio:
            size = f"{format_ratio(ratio.value)} ({format_interval(ratio.low, ratio.high)})"
        print_line(f"{item.case.name}: {item.verdict}, {size}", "bold")
        if item.explanation:
            print_explanation(item.explanation, top)
        print_line()
    explained = [(item.case.name, item.explanation) for item in comparisons if item.explanation]
    if not explained:
        raise UserError("Nothing to explain: a case must run on both sides, and in one process.")
    title = f"{sides[1].label} against {sides[0].label}"
    page = explanation_page(title, describe(sides[0]), describe(sides[1]), explained)
    write_atomically(output, page.encode())
    print_line(f"Flame graph: {output.resolve().as_uri()}")


def register(app: typer.Typer) -> None:
    app.command()(explain)
