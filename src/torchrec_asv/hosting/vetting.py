"""What may be believed of a pull request's run. GitHub vouches for its commits and its settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from posixpath import join, normpath

import msgspec

from torchrec_asv.accept.entries import ACCEPTED_FILE, Accepted, parse_accepted
from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.console import warn
from torchrec_asv.core.debug_command import debug_command
from torchrec_asv.diff.report import as_markdown
from torchrec_asv.hosting.github import MOST_LISTED_FILES, GitHub
from torchrec_asv.hosting.github_records import PullRequest, Run
from torchrec_asv.hosting.handover import IN_A_QUEUE, Report, Unusable, fetch_report

MEASURING_WORKFLOW = "torchrec-asv-pull-request.yml"


@dataclass(frozen=True)
class Measured:
    """The latest run for a pull request's head. With no `report`, `doubt` says why."""

    run: Run
    report: Report | None = None
    doubt: str = ""


def find_measured(
    github: GitHub, pull: PullRequest, workspace: str, named: Run | None = None
) -> Measured | None:
    """Finds the last run that has measured this pull request's head, and vets its report.

    A branch may have runs for two bases. `workspace` is a folder of the repository.
    """
    runs = github.runs(MEASURING_WORKFLOW, pull, named, head_sha=pull.head.sha)
    ended = (r for r in reversed(runs) if (r.status, r.head_sha) == ("completed", pull.head.sha))
    return next(filter(None, (measured_by(github, run, pull, workspace) for run in ended)), None)


def measured_by(github: GitHub, run: Run, pull: PullRequest, workspace: str) -> Measured | None:
    """Vets a run's report. It gives none if that is about another pull request."""
    try:
        report = fetch_report(github, run)
        if report.number not in (pull.number, IN_A_QUEUE):
            return None
        return Measured(run, _vetted(github, pull, report, workspace))
    except Unusable as why:
        return Measured(run, doubt=str(why))


def _vetted(github: GitHub, pull: PullRequest, report: Report, workspace: str) -> Report:
    if report.head != pull.head.sha or not github.is_on_branch(report.base, pull.base.ref):
        raise Unusable("the report is about other commits than this head and its base")
    if pull.head.repo != pull.base.repo and _may_edit_the_workflow(github, pull):
        raise Unusable(
            f"it comes from a fork and may edit {MEASURING_WORKFLOW}, which chooses what is "
            "measured. A maintainer can propose it from a branch of this repository"
        )
    listed: list[Accepted] = []
    if any(item.acceptances for item in report.found.comparisons):
        path = normpath(join(workspace, ACCEPTED_FILE))
        listed = parse_accepted(github.file_at(report.base, path))
    try:
        rule = Rule(report.found.threshold / 100)
        comparisons = [_judged(item, rule, listed, report) for item in report.found.comparisons]
        base, head = report.base[:8], report.head[:8]
        found = replace(report.found, comparisons=comparisons, base=base, head=head, command="")
        as_markdown(found)
    # Fields of the right type can still make no sense together, as a ratio of 0 does.
    except Exception as error:
        warn(f"The report cannot be used: {error!r:.200}.")
        raise Unusable("the numbers of the report make no sense") from None
    return msgspec.structs.replace(report, found=found)


def _may_edit_the_workflow(github: GitHub, pull: PullRequest) -> bool:
    """Tells whether a pull request may edit the measuring workflow.

    GitHub runs the pull request's own copy of that file, with any options and variables.
    """
    files = github.changed_files(pull)
    names = {name for file in files for name in (file.filename, file.previous_filename)}
    return f".github/workflows/{MEASURING_WORKFLOW}" in names or len(files) >= MOST_LISTED_FILES


def _judged(
    claimed: Comparison, rule: Rule, listed: Sequence[Accepted], report: Report
) -> Comparison:
    """Decides anew what is a regression. Only an entry of the base's accepted.toml excuses one."""
    item = replace(claimed, accepted=None, accepted_counts={})
    is_cleared, own = item.is_decided, rule.for_case(item.case)
    if is_cleared and item.cost and own.on(item.case.metric).verdict(item.cost) == "slower":
        item.verdict = "slower"
    item.count_changes = [
        replace(change, regression=True) if change.name in claimed.accepted_counts else change
        for change in item.count_changes
    ]
    if item.failure:
        commit = report.head if item.failure.side else report.base
        item.failure = replace(item.failure, debug=debug_command(item.case, commit[:12]))
    # Whether an entry is in force takes the history, which only the measuring job has.
    in_force = {_for_any_commit(entry) for entry in claimed.acceptances}
    entries = [entry for entry in map(_for_any_commit, listed) if entry in in_force]
    item.hold_against(entries, [known.case.benchmark for known in claimed.regressions], ())
    return item


def _for_any_commit(entry: Accepted) -> Accepted:
    return msgspec.structs.replace(entry, commit="")
