"""A pull request's result, as its comment and as the check run of its head."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from torchrec_asv.core.case_names import pattern_for
from torchrec_asv.core.console import printable
from torchrec_asv.core.outcome import Outcome
from torchrec_asv.core.plain_text import code_span
from torchrec_asv.diff.report import as_markdown
from torchrec_asv.hosting.github import LONGEST_BODY, LONGEST_TITLE
from torchrec_asv.hosting.github_records import CheckOutput, CheckRun, PullRequest
from torchrec_asv.hosting.handover import Report
from torchrec_asv.hosting.label import LABEL, Labelling, can_accept, has_label
from torchrec_asv.hosting.vetting import Measured

MARKER = "<!-- torchrec-asv pull request -->"
CHECK = "torchrec-asv"
MOST_PATTERNS, LONGEST_PATTERN = 5, 300

# GitHub lets a required check pass with "success", "neutral" or "skipped" alone.
_CONCLUSIONS = {
    Outcome.FINE: "success",
    Outcome.REGRESSION: "failure",
    Outcome.UNDECIDED: "action_required",
    Outcome.NOT_JUDGED: "neutral",
}
_WORST_FIRST = Outcome.REGRESSION, Outcome.UNDECIDED, Outcome.NOT_JUDGED, Outcome.FINE
_CUT = "The rest is too long for a comment. The run's summary has all of it."
_FOLD, _UNFOLD = "\n<details>", "</details>"


@dataclass(frozen=True)
class Result:
    """All that is known of a pull request's head. `workspace` is a folder of the repository."""

    pull: PullRequest
    measured: Measured
    labelling: Labelling | None
    workspace: str

    @property
    def outcome(self) -> Outcome:
        if self.accepted_by:
            return Outcome.FINE
        report = self.measured.report
        return report.found.outcome if report else Outcome.UNDECIDED

    @property
    def blocks(self) -> bool:
        return self.outcome in (Outcome.REGRESSION, Outcome.UNDECIDED)

    @property
    def is_news(self) -> bool:
        """Tells whether there is more to say than "all the same"."""
        if not (report := self.measured.report):
            return False
        cases = report.found.comparisons
        has_changed = any(c.has_changed or c.count_changes or c.has_new_leak for c in cases)
        return report.found.outcome is not Outcome.FINE or has_changed or any(report.found.gaps())

    @property
    def is_acceptable(self) -> bool:
        return bool(self.measured.report and can_accept(self.measured.report.found))

    @property
    def accepted_by(self) -> str:
        holds = self.is_acceptable and self.labelling and self.labelling.holds
        return self.labelling.by if self.labelling and holds else ""

    def check_run(self, name: str) -> CheckRun:
        """Makes the check run of the pull request's head.

        It has the comment's text too, since a workflow's token cannot choose where it links.
        """
        report = self.measured.report
        title = report.found.conclusion() if report else self._undecided()
        if self.accepted_by:
            title = f"Accepted by {self.accepted_by}. {title}"
        if len(title) > LONGEST_TITLE:
            title = title[: LONGEST_TITLE - 3] + "..."
        output = CheckOutput(title, self.comment())
        return CheckRun(name, self.pull.head.sha, _CONCLUSIONS[self.outcome], output)

    def comment(self) -> str:
        head, log = self.pull.head.sha[:8], f"[the run](<{self.measured.run.html_url}>)"
        footer = f"<sub>torchrec-asv, for {head} in {log}. This comment is kept up to date.</sub>"
        if not (report := self.measured.report):
            return "\n\n".join([MARKER, f"### {self._undecided()}", footer])
        before = [MARKER, *self._acceptance()]
        after = [*self._repetition(report), *self._decision(), footer]
        room = LONGEST_BODY - len("\n\n".join([*before, "", *after]).encode())
        return "\n\n".join([*before, _cut(as_markdown(report.found), room), *after])

    def _undecided(self) -> str:
        return f"Nothing could be decided: {self.measured.doubt}."

    def _acceptance(self) -> list[str]:
        if not self.accepted_by:
            return []
        return [
            f"### Accepted by {code_span(self.accepted_by)}",
            f"The label `{LABEL}` holds for {self.pull.head.sha[:8]}, and a push ends it. The "
            "nightly job opens no issue for the cases below, unless they turn out much worse.",
        ]

    def _repetition(self, report: Report) -> list[str]:
        """Gives the commands that repeat the measurement.

        They name only commits that GitHub has vouched for, and so not the merge.
        """
        cases = [item.case for item in report.found.shown if item.is_regression]
        worst = dict.fromkeys(map(pattern_for, cases if all(c.is_listed for c in cases) else ()))
        patterns = [text for text in worst if len(text) <= LONGEST_PATTERN][:MOST_PATTERNS]
        selection = (word for pattern in patterns for word in ("-b", pattern))
        ends = f"{report.base[:12]}...{report.head[:12]}"
        command = shlex.join(["diff", ends, "--workspace", self.workspace, *selection])
        fetch = f"git fetch origin {report.base} {report.head}"
        return [
            "To repeat it, at the top of a clone. This runs the pull request's code:",
            f"    {fetch}\n    torchrec-asv {printable(command)}",
        ]

    def _decision(self) -> list[str]:
        """Says what a maintainer can do about a check that blocks."""
        if not self.blocks:
            return []
        if self.is_acceptable:
            offer = f"If the slowdown is intended, a maintainer can set the label `{LABEL}`."
            return [f"{offer} {self._why_the_label_fails()}".strip()]
        limit = "accepts a slowdown, but not a case that broke or what was left undecided"
        return [f"The label `{LABEL}` {limit}."] if has_label(self.pull) else []

    def _why_the_label_fails(self) -> str:
        last = self.labelling
        if last and not last.may_write:
            return f"{code_span(last.by)} set it, but may not write to this repository."
        if last and last.is_void:
            return f"It was set for {last.head[:8]}, and the push since then ended it."
        if has_label(self.pull):
            return "No run shows on which commit it was set: remove it, and set it again."
        return ""


def check_runs(results: Sequence[Result]) -> list[CheckRun]:
    """Makes the checks of one head, which may be proposed to several bases.

    GitHub keeps checks by commit. So each base then has one of its own, and the required one
    takes the worst.
    """
    worst = sorted(results, key=lambda result: _WORST_FIRST.index(result.outcome))[:1]
    own = [r.check_run(f"{CHECK} ({r.pull.base.ref})") for r in results] if results[1:] else []
    return [*own, *(result.check_run(CHECK) for result in worst)]


def _cut(markdown: str, most_bytes: int) -> str:
    """Shortens a text after a whole line, so that no code span is left open."""
    encoded = markdown.encode()
    if len(encoded) <= most_bytes:
        return markdown
    room = most_bytes - len(f"\n\n{_UNFOLD}\n\n{_CUT}")
    kept = encoded[:room].rpartition(b"\n")[0].decode()
    return "\n\n".join([kept, _UNFOLD, _CUT] if _FOLD in kept else [kept, _CUT])
