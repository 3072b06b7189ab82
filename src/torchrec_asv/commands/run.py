from pathlib import Path
from typing import Annotated

import typer

from torchrec_asv.commands import options
from torchrec_asv.core.console import say
from torchrec_asv.core.plain_text import print_line
from torchrec_asv.findings.report import print_largest
from torchrec_asv.timeline.run import run_range
from torchrec_asv.workspace.opening import find_workspace, is_unclaimed
from torchrec_asv.workspace.scaffold import create_workspace


def run(
    commits: Annotated[str, typer.Argument(metavar="[RANGE]")] = "HEAD~20..HEAD",
    bench: options.BenchOption = None,
    tier: options.TierOption = None,
    workers: options.WorkersOption = None,
    scheduler: options.SchedulerOption = None,
    carry: options.CarryOption = None,
    timings: options.TimingsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Set up what is missing, measure every commit of a range, and publish the site.

    Example: torchrec-asv run v1.0.0..HEAD
    """
    from torchrec_asv.plugin.publishing_directly import publish_site

    if not workspace and is_unclaimed():
        create_workspace(Path.cwd(), "releases")
        say("Made a workspace for TorchRec's releases here.")
    place = find_workspace(
        workspace, tier=tier, workers=workers, scheduler=scheduler, carry=carry, timings=timings
    )
    site = (place.html / "index.html").as_uri()

    def preview() -> None:
        publish_site(place)
        say(f"What is measured so far is at {site}")

    print_largest(run_range(place, commits, bench or [], preview), place.history)
    publish_site(place)
    print_line(f"Open {site} in a browser.", "bold")


def register(app: typer.Typer) -> None:
    app.command()(run)
