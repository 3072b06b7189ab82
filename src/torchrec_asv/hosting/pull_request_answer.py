"""The half of a pull request's check that writes: one comment, one check run and the label.

It runs no code of the pull request and keeps no state. Each run reads what is true now and mends
what differs, so runs may be repeated, dropped or killed.
"""

from torchrec_asv.core.console import say
from torchrec_asv.hosting.github import GitHub
from torchrec_asv.hosting.label import LABEL, find_labelling, has_label
from torchrec_asv.hosting.pull_request_text import MARKER, Result
from torchrec_asv.hosting.vetting import find_measured


def report_pull_requests(github: GitHub, head: str, workspace: str) -> None:
    """Updates the pull requests from OWNER:BRANCH. That name comes from GitHub, never a report."""
    pulls = github.pull_requests_from(head)
    if not pulls:
        say(f"No open pull request of {github.repository} comes from {head}.")
    for pull in pulls:
        measured = find_measured(github, pull, workspace)
        if measured and measured.run.status == "completed":
            _update(github, Result(pull, measured, find_labelling(github, pull), workspace))
        else:
            say(f"No run has measured the head of #{pull.number} yet.")


def _update(github: GitHub, result: Result) -> None:
    pull = result.pull
    try:
        _keep_comment(github, result)
    finally:  # A locked conversation must not hold back the verdict.
        check = result.check_run()
        github.set_check(check)
        say(f"#{pull.number}: {check.output.title}")
    if has_label(pull) and result.labelling and result.labelling.is_void:
        github.remove_label(pull, LABEL)
        say(f"Removed the label {LABEL!r}, which does not hold for this head.")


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
