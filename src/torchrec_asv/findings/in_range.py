"""Gathering all that is stored for a range of commits, from this run or from earlier ones."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.debug_command import debug_command
from torchrec_asv.core.finding_records import Change, Findings, Gap
from torchrec_asv.findings.conclusion import conclude
from torchrec_asv.findings.report import describe_conclusion
from torchrec_asv.findings.steps import (
    placed,
    stored_steps,
)
from torchrec_asv.results.series import History, Series
from torchrec_asv.workspace.workspace import Workspace


def findings_in_range(
    workspace: Workspace, history: History, start: int, names: Collection[str]
) -> Findings:
    """Gathers the findings of the named cases from `start`, which is the baseline, to the tip."""
    rule, own = Rule(workspace.threshold), [history.current(name)[0] for name in names]
    steps = [s for series in own for s in stored_steps(history, series, rule)]
    steps = [step for step in steps if step.stretch[-1] > start]
    steps.sort(key=lambda step: (step.stretch[-1], step.stretch.start, step.change.name))
    every = [model for series in own for model in history.on_every_model(series)]
    gaps = (gap for series in every if series.case.decides for gap in _gaps(history, series, start))
    ends = start, len(history.commits) - 1
    conclusion = conclude(history, ends, names, workspace.threshold, workspace.accepted)
    return Findings(
        changes=[step.change for step in steps],
        failures=_failures(history, every, start),
        undecided=conclusion.undecided,
        gaps=list(dict.fromkeys(gaps)),
        commits=conclusion.commits,
        commits_measured=conclusion.commits_measured,
        reach=None if workspace.is_built_in or workspace.tracks_stacks else conclusion.reach,
        outcome=conclusion.outcome,
        headline=describe_conclusion(conclusion),
    )


def _failures(history: History, every: Sequence[Series], start: int) -> list[Change]:
    """Lists the failures, but not those whose commit has run since, as with another requirement."""
    found = {
        (stretch[-1], change.name): change
        for series in reversed(every)
        for change, stretch in placed(history, series.failures)
        if stretch[-1] > start and stretch[-1] not in series.valued
    }
    return [found[key] for key in sorted(found)]


def _gaps(history: History, series: Series, start: int) -> Iterator[Gap]:
    in_range = (at for at in series.points if at >= start)
    for status, group in groupby(in_range, key=lambda at: series.points[at].status):
        run = list(group)
        if status != "ok":
            ends = history.commits[run[0]].id, history.commits[run[-1]].id
            debug = "" if status == "skipped" else debug_command(series.case, ends[0][:12])
            yield Gap(series.case.name, *ends, status, series.points[run[0]].reason, debug)
