"""The half of a pull request's check that writes: one comment, one check run and the label.

It runs no code of the pull request and keeps no state. Each run reads what is true now and mends
what differs, so runs may be repeated, dropped or killed.
"""

import re

from msgspec.structs import replace

from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.hosting.github import GitHub
from torchrec_asv.hosting.github_records import Run
from torchrec_asv.hosting.label import LABEL, find_labelling, has_label
from torchrec_asv.hosting.pull_request_text import MARKER, Result, check_runs
from torchrec_asv.hosting.vetting import find_measured, measured_by

_QUEUE_BRANCH = re.compile(r"gh-readonly-queue/.+/pr-(\d+)-\w+")


def report_pull_requests(github: GitHub, head: str, workspace: str, run: int | None = None) -> None:
    """Updates the pull requests from OWNER:BRANCH, after a `run` has ended.

    Both come from GitHub, never from a report.
    """
    named = github.run(run) if run else None
    if named and named.event == "merge_group":
        _report_queued(github, named, workspace)
        return
    pulls, results = github.pull_requests_from(head), []
    if not pulls:
        say(f"No open pull request of {github.repository} comes from {head}.")
    for pull in pulls:
        if measured := find_measured(github, pull, workspace, named):
            results.append(Result(pull, measured, find_labelling(github, pull, named), workspace))
        else:
            say(f"No run has measured the head of #{pull.number} yet.")
    # The checks come first, since a locked conversation must not hold back the verdict.
    _set_checks(github, results)
    for result in results:
        _keep_comment(github, result)
        if has_label(result.pull) and result.labelling and result.labelling.is_void:
            github.remove_label(result.pull, LABEL)
            say(f"Removed the label {LABEL!r}, which does not hold for this head.")


def _report_queued(github: GitHub, run: Run, workspace: str) -> None:
    """Sets the check of a merge queue's commit. The comment is told only of one that blocks."""
    found = _QUEUE_BRANCH.fullmatch(run.head_branch or "")
    if not (found and (pull := github.pull_request(int(found[1])))):
        raise UserError(f"The merge queue's branch {run.head_branch} names no pull request.")
    # Its base may be the entry before it in the queue, which only the queue's branch has.
    head, base = replace(pull.head, sha=run.head_sha), replace(pull.base, ref=found[0])
    queued = replace(pull, head=head, base=base)
    if measured := measured_by(github, run, queued, workspace):
        result = Result(queued, measured, find_labelling(github, pull), workspace)
        _set_checks(github, [result])
        if result.blocks:
            _keep_comment(github, result)


def _set_checks(github: GitHub, results: list[Result]) -> None:
    for check in check_runs(results):
        github.set_check(check)
        say(f"{check.name}: {check.output.title}")


def _keep_comment(github: GitHub, result: Result) -> None:
    """Starts a comment only for news, and edits it only if its text would differ."""
    comment, body = github.find_comment(result.pull, MARKER), result.comment()
    is_wanted = comment.body != body if comment else result.is_news
    if not is_wanted:
        return
    comment = (
        github.edit_comment(comment, body) if comment else github.add_comment(result.pull, body)
    )
    say(f"Wrote {comment.html_url}")
    if result.is_acceptable and not result.labelling:
        github.offer_label(LABEL, "Accepts the slowdown that torchrec-asv found in this head")
