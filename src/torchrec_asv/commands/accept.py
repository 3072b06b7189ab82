from typing import Annotated

import typer

from torchrec_asv.accept.entries import ACCEPTED_FILE
from torchrec_asv.accept.toml_file import add_accepted
from torchrec_asv.commands import options
from torchrec_asv.core.console import plural
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.plain_text import print_line
from torchrec_asv.diff.accepting import plan_acceptance
from torchrec_asv.diff.run import Choice
from torchrec_asv.workspace.opening import find_workspace


def accept(
    commit: Annotated[
        str, typer.Argument(metavar="COMMIT", help="An id or a tag, or an entry's OLD..NEW.")
    ],
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why it is intended. `diff` and the site show it.")
    ],
    bench: options.BenchOption = None,
    threshold: options.ThresholdOption = None,
    gate_counts: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Accept a rise in these counts too, as `diff` gates."),
    ] = None,
    timings: options.TimingsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Accept the regressions of one commit as intended, in accepted.toml.

    Example: torchrec-asv accept v1.3.0 --reason "The keys are now validated"
    """
    if reason.strip() in ("", "TEXT"):
        raise UserError("Say why it is intended, as in --reason 'The keys are now validated'.")
    gated = None if gate_counts is None else ",".join(gate_counts)
    place = find_workspace(
        workspace, False, threshold=threshold, gate_counts=gated, timings=timings
    )
    plan = plan_acceptance(place, commit, Choice(bench or [], lists_slowdowns=True), reason)
    if plan.new:
        add_accepted(place.root, plan.new)
    print_line(str(plan.commit), "bold")
    for entry in plan.new:
        print_line(f"  accepted up to {entry.bound}: {entry.case}")
    for name in dict.fromkeys(plan.covered):
        print_line(f"  already accepted: {name}")
    if plan.new:
        added = f"Wrote {plural(len(plan.new), 'case')} to {place.root / ACCEPTED_FILE}."
        print_line(f"{added} Commit that file, and `diff` and the site will follow it.")


def register(app: typer.Typer) -> None:
    app.command()(accept)
