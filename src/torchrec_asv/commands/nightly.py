from typing import Annotated, Literal

import typer

from torchrec_asv.commands import options
from torchrec_asv.hosting.branch import DEFAULT_BRANCH, ResultsBranch
from torchrec_asv.workspace.opening import find_workspace


def nightly(
    bench: options.BenchOption = None,
    backfill: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many commits the first night goes back.")
    ] = 200,
    minutes: Annotated[
        float,
        typer.Option(
            min=0,
            max=options.MINUTES_IN_A_WEEK,
            metavar="N",
            help="Stop measuring after this long, and resume the next night. 0 is no limit.",
        ),
    ] = 0,
    only: Annotated[
        Literal["measure", "report"] | None,
        typer.Option(help="One half: `measure` needs no write access, `report` runs no TorchRec."),
    ] = None,
    issues: Annotated[
        bool, typer.Option(help="Open and close an issue for each regression.")
    ] = True,
    branch: Annotated[
        str, typer.Option(metavar="NAME", help="The branch that keeps the results.")
    ] = DEFAULT_BRANCH,
    remote: Annotated[
        str, typer.Option(metavar="NAME", help="The remote that has that branch.")
    ] = "origin",
    tier: options.TierOption = None,
    carry: options.CarryOption = None,
    timings: options.TimingsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Sweep the new commits, push the results, build the site, and open and close issues.

    Issues need GITHUB_TOKEN and GITHUB_REPOSITORY.

    Example: torchrec-asv nightly --backfill 1000 --minutes 300
    """
    from torchrec_asv.hosting import night
    from torchrec_asv.hosting.github import GitHub

    github = GitHub.take_from_environment()
    place = find_workspace(workspace, tier=tier, carry=carry, timings=timings)
    place.needs_latest = True
    results = ResultsBranch(place.root, place.results, remote, branch)
    night.require_whole_history(place)
    results.restore()
    try:
        if only != "report":
            night.measure_night(place, bench or [], backfill, minutes)
    finally:
        if only != "measure":
            night.push_results(place, results)
    if only == "measure":
        night.say_conclusion(place)
    else:
        night.report_night(place, results, github, issues)


def register(app: typer.Typer) -> None:
    app.command()(nightly)
