"""Finding the regressions that a label accepted before their pull request was merged."""

import re
from functools import cache, partial

import msgspec

from torchrec_asv.accept.entries import Accepted
from torchrec_asv.core.console import plural, say
from torchrec_asv.diff.accepting import entry_for
from torchrec_asv.hosting.github import GitHub
from torchrec_asv.hosting.github_records import PullRequest
from torchrec_asv.hosting.journal import Journal, Labelled
from torchrec_asv.hosting.label import LABEL, can_accept, find_labelling, has_label
from torchrec_asv.hosting.regressions import find_regressions, open_effects
from torchrec_asv.hosting.vetting import find_measured
from torchrec_asv.sources.repository import Repository
from torchrec_asv.workspace.workspace import Workspace

# How bots name the pull request that they land: at the subject's end, or in a line of its own.
_LANDED = re.compile(r"\A.*\(#(\d+)\)$|^Pull Request resolved: \S+/pull/(\d+)$", re.MULTILINE)


def note_labels(workspace: Workspace, journal: Journal, github: GitHub) -> None:
    """Adds what labels accepted to the journal, where it outlasts the runs that GitHub deletes."""
    history = workspace.load_history()
    merged_by = cache(partial(_pull_request_of, github, workspace.history))
    noted = [entry for entry in journal.entries if isinstance(entry, Labelled)]
    rebased = {old.fingerprint: old.entries for old in noted if old.commit not in history.position}
    for culprit, record in find_regressions(workspace, journal, history):
        if record.is_failure or not open_effects(culprit):
            continue
        entries = rebased.get(record.fingerprint, ())
        if not entries and (pull := merged_by(record.commit)) and has_label(pull):
            # A range is the pull request's only if it begins there too.
            first = merged_by(history.commits[history.position[record.since] + 1].id)
            if first and first.number == pull.number:
                entries = _accepted_by_label(workspace, github, pull)
        here = tuple(msgspec.structs.replace(entry, commit=record.commit) for entry in entries)
        labelled = Labelled(record.commit, record.fingerprint, here)
        if here and labelled not in noted:
            journal.add([labelled])
            cases = plural(len(here), "case")
            say(f"{culprit.commit.label} is accepted in {cases}: {here[0].reason}.")


def _pull_request_of(github: GitHub, history: Repository, commit: str) -> PullRequest | None:
    """Finds the pull request that was merged as this commit, or that a bot closed on pushing it."""
    if pull := github.pull_request_that_merged(commit):
        return pull
    named = _LANDED.search(history.text("log", "-1", "--format=%B", commit))
    pull = github.pull_request(int(named[1] or named[2])) if named else None
    if not pull or not pull.closed_at or pull.merged_at:
        return None
    # A fork's history also holds upstream's commits, whose numbers mean other pull requests.
    closings = (event for event in github.events(pull) if event.event == "closed")
    is_landed = any(
        event.commit_id == commit if event.commit_id else event.actor and event.actor.type == "Bot"
        for event in closings
    )
    return pull if is_landed else None


def _accepted_by_label(
    workspace: Workspace, github: GitHub, pull: PullRequest
) -> tuple[Accepted, ...]:
    """Returns an entry for each regression that the comment showed, with the bounds of `accept`."""
    labelling = find_labelling(github, pull)
    if not (labelling and labelling.holds):
        return ()
    folder = str(workspace.root.relative_to(workspace.history.path))
    measured = find_measured(github, pull, folder)
    if not (measured and measured.report and can_accept(measured.report.found)):
        return ()
    reason = f"{labelling.by} set the label '{LABEL}' on pull request {pull.number}"
    return tuple(
        entry_for(regression, pull.head.sha, reason, workspace.threshold)
        for item in measured.report.found.comparisons
        for regression in item.regressions
        if regression.case.can_regress
    )
