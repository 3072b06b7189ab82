"""One issue for each new, confirmed regression: opened once, and closed once it is settled."""

from collections.abc import Iterable

import msgspec

from torchrec_asv.core.console import plural, say, warn
from torchrec_asv.findings.culprits import Effect
from torchrec_asv.hosting.github import GitHub
from torchrec_asv.hosting.github_records import Issue
from torchrec_asv.hosting.issue_text import (
    CLOSING_MARKER,
    closing_comment,
    issue_body,
    issue_title,
    read_marker,
)
from torchrec_asv.hosting.journal import Journal, Reported
from torchrec_asv.hosting.night_start import backfill_end
from torchrec_asv.hosting.regressions import (
    Regression,
    confirmed_effects,
    find_regressions,
    find_same,
    is_same,
    open_effects,
)
from torchrec_asv.results.series import History
from torchrec_asv.site.public_text import web_url
from torchrec_asv.workspace.workspace import Workspace


def update_issues(workspace: Workspace, journal: Journal, github: GitHub | None) -> None:
    history = workspace.load_history()
    regressions = find_regressions(workspace, journal, history)
    commit_url = web_url(workspace.config.get("show_commit_url"))
    backfilled = backfill_end(journal, history)
    recent = [item for item in regressions if history.position[item[1].commit] > backfilled]
    waiting = unreported(regressions, journal, history)
    old = (item for item in regressions if item not in recent)
    journal.add(record for _, record in _unknown(old, journal, history))
    if waiting and github:
        _open(github, waiting, journal, history, commit_url)
    elif waiting:
        warn(
            f"No issue is opened for {plural(len(waiting), 'new regression')}. "
            "Set GITHUB_TOKEN and GITHUB_REPOSITORY, or pass --no-issues."
        )
    may_have_issues = recent or any(record.issue for record in journal.reported)
    if github and may_have_issues and not all(open_effects(item) for item, _ in regressions):
        _close(github, regressions, history, commit_url)


def unreported(found: Iterable[Regression], journal: Journal, history: History) -> list[Regression]:
    """Returns the open regressions after the backfill that have no issue yet."""
    backfilled = backfill_end(journal, history)
    recent = (item for item in found if history.position[item[1].commit] > backfilled)
    return _unknown(recent, journal, history)


def _unknown(found: Iterable[Regression], journal: Journal, history: History) -> list[Regression]:
    return [
        (culprit, record)
        for culprit, record in found
        if open_effects(culprit) and not find_same(record, journal.reported, history)
    ]


def _own_issues(github: GitHub, state: str) -> list[tuple[Issue, Reported]]:
    """Reads our issues from GitHub, since a job may have died before it pushed its journal."""
    trusted = (issue for issue in github.issues(state) if issue.is_trusted)
    marked = ((issue, read_marker(issue.body or "", issue.number)) for issue in trusted)
    return [(issue, record) for issue, record in marked if record]


def _open(
    github: GitHub, waiting: list[Regression], journal: Journal, history: History, commit_url: str
) -> None:
    journal.add(record for _, record in _own_issues(github, "all"))
    for culprit, record in waiting:
        if earlier := find_same(record, journal.reported, history):
            say(f"Issue {earlier.issue} already covers {culprit.commit.label}.")
            continue
        issue = github.open_issue(issue_title(culprit), issue_body(culprit, record, commit_url))
        journal.add([msgspec.structs.replace(record, issue=issue.number)])
        say(f"Opened {issue.html_url}")


def _close(github: GitHub, found: list[Regression], history: History, commit_url: str) -> None:
    for issue, reported in _own_issues(github, "open"):
        culprits = (culprit for culprit, record in found if is_same(record, reported, history))
        effects = [effect for culprit in culprits for effect in confirmed_effects(culprit)]
        if not effects or not all(map(_is_settled, effects)):
            continue
        if not github.find_comment(issue, CLOSING_MARKER):
            github.add_comment(issue, closing_comment(effects, commit_url))
        elif issue.state_reason == "reopened":
            continue  # Someone disagrees, and has the last word.
        github.close_issue(issue, is_fixed=all(effect.state == "fixed" for effect in effects))
        say(f"Closed {issue.html_url}")


def _is_settled(effect: Effect) -> bool:
    """Tells whether an effect is accepted, or was measured to be fixed.

    An estimate closes no issue. That a case runs again is always a measurement.
    """
    is_measured = effect.remainder is None or not effect.remainder.is_estimate
    return effect.state == "accepted" or (effect.state == "fixed" and is_measured)
