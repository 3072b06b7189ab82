"""One issue for each new, confirmed regression that is still open, and never a second."""

import time
from collections.abc import Iterable

import msgspec

from torchrec_asv.analysis.culprits import Culprit, find_culprits
from torchrec_asv.analysis.series import History
from torchrec_asv.core.cache import digest
from torchrec_asv.core.console import say, warn
from torchrec_asv.hosting.github import GitHub
from torchrec_asv.hosting.issue_text import confirmed_effects, issue_body, issue_title, read_marker
from torchrec_asv.hosting.journal import Journal, Reported, fingerprint
from torchrec_asv.hosting.plan import backfill_end
from torchrec_asv.report.site.text import web_url
from torchrec_asv.report.text import plural
from torchrec_asv.workspace.workspace import Workspace

# GitHub asks for a second between requests that create content.
PAUSE_SECONDS = 1


def open_issues(workspace: Workspace, journal: Journal, github: GitHub | None) -> None:
    history = workspace.load_history()
    position, backfilled = history.position, backfill_end(journal, history)
    waiting: list[tuple[Culprit, Reported]] = []
    for culprit in find_culprits(history, workspace.threshold, workspace.accepted):
        record = _record(culprit, history.commits[culprit.effects[0].stretch.start - 1].id)
        if not confirmed_effects(culprit) or _find(record, journal.reported, history):
            continue
        if position[record.commit] <= backfilled:
            journal.add([record])
        else:
            waiting.append((culprit, record))
    if not waiting:
        say("No new regression.")
        return
    if not github:
        warn(
            f"No issue is opened for {plural(len(waiting), 'new regression')}. "
            "Set GITHUB_TOKEN and GITHUB_REPOSITORY, or pass --no-issues."
        )
        return
    # A job may have died after opening an issue and before pushing its journal.
    trusted = (issue for issue in github.issues() if issue.is_trusted)
    journal.add(filter(None, (read_marker(issue.body or "", issue.number) for issue in trusted)))
    commit_url = web_url(workspace.config.get("show_commit_url"))
    for index, (culprit, record) in enumerate(waiting):
        if earlier := _find(record, journal.reported, history):
            say(f"Issue {earlier.issue} already covers {culprit.commit.label}.")
            continue
        if index:
            time.sleep(PAUSE_SECONDS)
        issue = github.open_issue(issue_title(culprit), issue_body(culprit, record, commit_url))
        journal.add([msgspec.structs.replace(record, issue=issue.number)])
        say(f"Opened {issue.html_url}")


def _record(culprit: Culprit, since: str) -> Reported:
    return Reported(
        kind=culprit.kind,
        since=since,
        commit=(culprit.merge or culprit.commit).id,
        fingerprint=fingerprint(culprit.commit),
        cases=tuple(sorted({digest(effect.change.name)[:8] for effect in culprit.leading})),
    )


def _find(new: Reported, known: Iterable[Reported], history: History) -> Reported | None:
    return next((old for old in known if _is_same(new, old, history)), None)


def _is_same(new: Reported, old: Reported, history: History) -> bool:
    position = history.position
    if old.since not in position or old.commit not in position:
        return new.fingerprint == old.fingerprint  # It was rebased.
    if new.kind == old.kind == "commit":
        # A change that lands again after a revert keeps its fingerprint, and is news.
        # One line may blame a merge itself, and another a commit that it brought in.
        landed = fingerprint(history.commits[position[new.commit]])
        prints = {new.fingerprint, old.fingerprint}
        return new.commit == old.commit and len(prints - {landed}) <= 1
    if (new.kind, new.since, new.commit) == (old.kind, old.since, old.commit):
        return True
    # A range may be narrowed later, or end elsewhere on another machine's line.
    return (
        not set(new.cases).isdisjoint(old.cases)
        and position[new.since] < position[old.commit]
        and position[old.since] < position[new.commit]
    )
