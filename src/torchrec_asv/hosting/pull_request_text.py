"""A pull request's result, as its comment and as the status of its head."""

import shlex
from dataclasses import dataclass

from torchrec_asv.core.console import printable
from torchrec_asv.hosting.github import LONGEST_BODY, LONGEST_DESCRIPTION
from torchrec_asv.hosting.github_records import PullRequest, Run, State, Status
from torchrec_asv.hosting.handover import Report
from torchrec_asv.hosting.label import LABEL, Labelling, has_label
from torchrec_asv.hosting.untrusted_markdown import defused
from torchrec_asv.report.text import code_span

MARKER = "<!-- torchrec-asv pull request -->"
CONTEXT = "torchrec-asv"

_STATES: tuple[State, ...] = ("success", "failure", "error", "success")
_NO_REPORT = "Nothing could be decided: the run left no report."


@dataclass(frozen=True)
class Result:
    """All that is known of a pull request's head. `workspace` is a folder of the repository."""

    pull: PullRequest
    run: Run
    report: Report | None
    labelling: Labelling | None
    workspace: str

    @property
    def is_acceptable(self) -> bool:
        return bool(self.report and self.report.status == 1 and self.report.is_acceptable)

    @property
    def accepted_by(self) -> str:
        holds = self.is_acceptable and self.labelling and self.labelling.holds
        return self.labelling.by if self.labelling and holds else ""

    def status(self, url: str) -> Status:
        state: State = _STATES[self.report.status] if self.report else "error"
        text = printable(self.report.conclusion) if self.report else _NO_REPORT
        if self.run.status != "completed":
            state, text = "pending", "Measuring."
        elif self.accepted_by:
            state, text = "success", f"Accepted by {self.accepted_by}. {text}"
        # GitHub refuses a description with a character of four bytes.
        text = text.encode("ascii", "replace").decode()
        if len(text) > LONGEST_DESCRIPTION:
            text = text[: LONGEST_DESCRIPTION - 3] + "..."
        return Status(CONTEXT, state, text, url)

    def comment(self) -> str:
        head, log = self.pull.head.sha[:8], f"[the run](<{self.run.html_url}>)"
        footer = f"<sub>torchrec-asv, for {head} in {log}. This comment is kept up to date.</sub>"
        if not self.report:
            advice = f"It failed, was cancelled or has expired. See {log}, and run it again."
            return "\n\n".join([MARKER, f"### {_NO_REPORT}", advice, footer])
        before = [MARKER, *self._acceptance()]
        after = [*self._repetition(self.report), *self._decision(), footer]
        room = LONGEST_BODY - len("\n\n".join([*before, "", *after]).encode())
        return "\n\n".join([*before, defused(self.report.markdown, room), *after])

    def _acceptance(self) -> list[str]:
        if not self.accepted_by:
            return []
        return [
            f"### Accepted by {code_span(self.accepted_by)}",
            f"The label `{LABEL}` holds for {self.pull.head.sha[:8]}, and a push ends it. The "
            "nightly job opens no issue for the slowdown below.",
        ]

    def _repetition(self, report: Report) -> list[str]:
        selection = (word for pattern in report.patterns for word in ("-b", pattern))
        ends = f"{report.merge[:12]}~1", report.merge[:12]
        command = shlex.join(["diff", *ends, "--workspace", self.workspace, *selection])
        return [
            "To repeat it, at the top of a clone. This runs the pull request's code:",
            f"    git fetch origin {report.merge}\n    torchrec-asv {printable(command)}",
        ]

    def _decision(self) -> list[str]:
        """What a maintainer can do about a failed check."""
        if self.accepted_by or not (self.report and self.report.status):
            return []
        if not self.is_acceptable:
            limit = "accepts a slowdown, but not a case that broke or code that was not judged"
            return [f"The label `{LABEL}` {limit}."] * has_label(self.pull)
        offer = f"If the slowdown is intended, a maintainer can set the label `{LABEL}`."
        return [f"{offer} {self._why_the_label_fails()}".strip()]

    def _why_the_label_fails(self) -> str:
        last = self.labelling
        if last and not last.may_write:
            return f"{code_span(last.by)} set it, but may not write to this repository."
        if last and last.is_void:
            return f"It was set for {last.head[:8]}, and the push since then ended it."
        if has_label(self.pull):
            return "No run shows on which commit it was set: remove it, and set it again."
        return ""
