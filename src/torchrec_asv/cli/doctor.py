from dataclasses import replace

import typer

from torchrec_asv.cli import options
from torchrec_asv.report.numbers import format_ratio, format_value
from torchrec_asv.report.text import print_line, print_table
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.workspace import find_workspace


def doctor(
    bench: options.BenchOption = None,
    device: options.DeviceOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Check the stack, and see how small a change this machine can tell from noise.

    Example: torchrec-asv doctor
    """
    place = find_workspace(workspace, required=False, device=device)
    reference = place.reference
    # Under another key it is unpacked and imported on its own, as a second commit would be.
    twin = replace(reference, source=replace(reference.source, key="twin"))
    with open_bench(place, [reference]) as opened:
        print_line(f"Machine: {opened.engine.machine.cpu}, {opened.engine.lanes} at a time")
        shown = {
            k: v for k, v in opened.versions.items() if k in ("python", "torch") or "fbgemm" in k
        }
        print_line(f"Stack {reference.stack.name} loads: {', '.join(map(' '.join, shown.items()))}")
        cases = [case for case in opened.select(bench or [], kernels=False) if case.decides]
        comparisons = opened.pair(reference, twin).measure(cases)
    rows, noisy = [], 0
    for item in comparisons:
        if item.ratio and item.values:
            visible = max(item.ratio.high, 1 / item.ratio.low)
            noisy += visible > 1 + place.threshold
            value = format_value(item.values[0], item.case.benchmark.unit)
            rows.append(
                [item.case.name, value, format_ratio(item.ratio.value), f"{visible - 1:.1%}"]
            )
        else:
            rows.append([item.case.name, "", item.verdict, item.reason])
    print_table(
        ["Case", "Value", f"{reference.label} against itself", "Smallest change seen"], rows
    )
    if noisy:
        print_line(
            f"For {noisy} of {len(rows)} cases, noise exceeds the threshold of "
            f"{place.settings.threshold:g}%, so a small change may be called inconclusive. "
            "Raise `max_pairs` or `threshold`, or set `lanes` to 1."
        )
    raise typer.Exit(2 * any(item.verdict == "failed" for item in comparisons))


def register(app: typer.Typer) -> None:
    app.command()(doctor)
