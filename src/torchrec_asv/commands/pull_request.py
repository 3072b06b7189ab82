from pathlib import Path
from typing import Annotated

import typer

from torchrec_asv.commands import options
from torchrec_asv.core.errors import UserError
from torchrec_asv.workspace.opening import find_workspace

pull_request = typer.Typer(
    help="The two halves of the check for pull requests, as the workflows run them.\n\n"
    "Example: torchrec-asv pull-request report someone:faster-permute",
    no_args_is_help=True,
)


@pull_request.command()
def measure(
    merge: Annotated[
        str, typer.Argument(metavar="MERGE", help="The pull request, merged into its base.")
    ],
    number: Annotated[int, typer.Option(min=0, metavar="N", help="Its number, or 0 in a queue.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for report.json.")],
    queued_on: Annotated[
        str, typer.Option(metavar="REV", help="In a merge queue, the commit to compare with.")
    ] = "",
    stack: Annotated[
        bool, typer.Option(help="With --no-stack, report only if no code changed.")
    ] = True,
    bench: options.BenchOption = None,
    minutes: options.MinutesOption = None,
    require_coverage: Annotated[
        bool, typer.Option("--require-coverage", help="Fail the check for an unmeasured edit.")
    ] = False,
    timings: options.TimingsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Compare MERGE with its first parent, and write the report. It needs no token.

    The other half gives the verdict, so this exits with 0 for a regression too.

    Example: torchrec-asv pull-request measure HEAD --number 12 --out report
    """
    from torchrec_asv.hosting.pull_request_diff import Check, measure_pull_request

    check = Check(number, merge, bench or [], minutes, require_coverage, queued_on)
    measure_pull_request(find_workspace(workspace, timings=timings), check, out, stack)


@pull_request.command()
def report(
    head: Annotated[
        str, typer.Argument(metavar="OWNER:BRANCH", help="Where the pull request comes from.")
    ],
    workspace: Annotated[
        str, typer.Option(metavar="DIR", help="The workspace's folder in the repository.")
    ] = ".",
    run: Annotated[
        int | None, typer.Option(metavar="ID", help="The run that has just ended.")
    ] = None,
) -> None:
    """Bring a pull request's comment, check and label up to date. It runs no TorchRec.

    It needs GITHUB_TOKEN and GITHUB_REPOSITORY.

    Example: torchrec-asv pull-request report someone:faster-permute --workspace perf
    """
    from torchrec_asv.hosting.github import GitHub
    from torchrec_asv.hosting.pull_request_answer import report_pull_requests

    owner, _, branch = head.partition(":")
    if not (owner and branch):
        raise UserError(f"{head!r} names no branch of a repository. Write it as OWNER:BRANCH.")
    report_pull_requests(GitHub.require_from_environment(), head, workspace, run)


def register(app: typer.Typer) -> None:
    app.add_typer(pull_request, name="pull-request")
