"""The label that accepts a pull request's slowdown, and the one head for which it does.

GitHub records who set a label and when, but not on which commit. So setting it starts a workflow
that does nothing, and the head of that run is the label's.
"""

from dataclasses import dataclass

from torchrec_asv.core.outcome import Outcome
from torchrec_asv.diff.outcome_rule import Evidence
from torchrec_asv.hosting.github import GitHub
from torchrec_asv.hosting.github_records import Event, PullRequest, Run

LABEL = "slowdown accepted"
LABEL_WORKFLOW = "torchrec-asv-label.yml"


@dataclass(frozen=True)
class Labelling:
    """The last time that the label was set. `head` is empty if no run shows it."""

    pull: PullRequest
    by: str
    may_write: bool
    head: str

    @property
    def is_void(self) -> bool:
        """Tells whether the label can never hold: the head moved on, or no maintainer set it."""
        return not self.may_write or self.head not in ("", self.pull.head.sha)

    @property
    def holds(self) -> bool:
        return has_label(self.pull) and bool(self.head) and not self.is_void


def has_label(pull: PullRequest) -> bool:
    return any(label.name.lower() == LABEL for label in pull.labels)


def can_accept(found: Evidence) -> bool:
    """Tells whether the change would be fine, but for what got slower or larger."""
    is_broken = any(item.is_newly_broken for item in found.comparisons)
    return found.outcome is Outcome.REGRESSION and not is_broken and not any(found.doubts())


def find_labelling(github: GitHub, pull: PullRequest, named: Run | None = None) -> Labelling | None:
    settings = [
        event
        for event in github.events(pull)
        if event.event == "labeled" and event.label and event.label.name.lower() == LABEL
    ]
    last = max(reversed(settings), key=lambda event: event.created_at, default=None)
    if not last or not last.actor:
        return None
    by = last.actor.login
    return Labelling(pull, by, github.may_write(by), _head_at(github, pull, last, by, named))


def _head_at(github: GitHub, pull: PullRequest, setting: Event, by: str, named: Run | None) -> str:
    if pull.closed_at and setting.created_at >= pull.closed_at:
        return pull.head.sha
    # The run for any other label is skipped.
    runs = github.runs(LABEL_WORKFLOW, pull, named, actor=by)
    own = (run for run in runs if run.actor and run.actor.login == by)
    return next((run.head_sha for run in own if run.created_at >= setting.created_at), "")
