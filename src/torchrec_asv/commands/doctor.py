import typer

from torchrec_asv.commands import options
from torchrec_asv.doctor.report import print_checks, print_noise
from torchrec_asv.doctor.run import check_machine, compare_with_itself
from torchrec_asv.workspace.opening import find_workspace


def doctor(
    bench: options.BenchOption = None,
    device: options.DeviceOption = None,
    timings: options.TimingsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Check the machine and the stack, and see how small a change can be told from noise.

    Example: torchrec-asv doctor
    """
    place = find_workspace(workspace, required=False, device=device, timings=timings)
    print_checks(checks := list(check_machine(place)))
    if any(check.state == "problem" for check in checks):
        raise typer.Exit(2)
    comparisons = compare_with_itself(place, bench or [])
    print_noise(comparisons, place.reference.label, place.threshold)
    if any(item.verdict == "failed" for item in comparisons):
        raise typer.Exit(2)


def register(app: typer.Typer) -> None:
    app.command()(doctor)
