"""Accepting what one commit made worse: from its regressions to entries of accepted.toml."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context

from msgspec.structs import replace

from torchrec_asv.accept.entries import Accepted, Regression, accepted_for
from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.verdict_rule import LEAK_THRESHOLD
from torchrec_asv.core.case_names import compile_patterns
from torchrec_asv.core.console import plural, say, warn
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Commit
from torchrec_asv.diff.run import Choice, run_diff
from torchrec_asv.findings.culprits import find_culprits
from torchrec_asv.results.series import History
from torchrec_asv.workspace.workspace import Workspace

# A second measurement has an error of its own, so an entry allows the interval twice over.
ROOM = 2


@dataclass
class Acceptance:
    """The `new` entries that a commit needs, and the cases that earlier ones cover."""

    commit: Commit
    new: list[Accepted] = field(default_factory=list)
    covered: list[str] = field(default_factory=list)


def plan_acceptance(workspace: Workspace, revision: str, choice: Choice, reason: str) -> Acceptance:
    """Takes the stored regressions of the commit or, with none, pairs it with its parent.

    OLD..NEW names those of a range, in which no single commit is to blame.
    """
    history = workspace.history
    # One with no commit may stand for another slowdown.
    entries = [entry for entry in workspace.accepted if entry.commit]
    start, _, end = revision.rpartition("..")
    commit = history.commit(history.resolve_typed(end))
    since = start and history.resolve_typed(start)
    regressions = _stored(workspace, since, commit, choice.patterns)
    if since and not regressions:
        raise UserError(f"No regression is stored for the range {revision}. Name one commit.")
    regressions = regressions or _paired(workspace, commit, choice)
    plan = Acceptance(commit)
    # Accepting the rest of a commit leaves the reasons of the others as they are.
    is_again = all(accepted_for(entries, regression) for regression in regressions)
    # The worst first, since its entry covers the same case on other machines.
    for regression in sorted(regressions, key=_severity, reverse=True):
        old, name = accepted_for(entries, regression), regression.case.name
        if old and (old.reason == reason or not is_again):
            plan.covered.append(name)
        elif not accepted_for(plan.new, regression):
            reworded = old and old.case == name and replace(old, reason=reason)
            plan.new.append(
                reworded or entry_for(regression, commit.id, reason, workspace.threshold)
            )
    return plan


def entry_for(regression: Regression, commit: str, reason: str, threshold: float) -> Accepted:
    """Returns an entry for this case and commit alone, with room to measure it again."""
    case, ratio, limit = regression.case, None, regression.value
    if regression.ratio and (not regression.takes_limit or limit is None):
        cost = regression.ratio.as_cost(case.benchmark.higher_is_better)
        ratio, limit = _rounded_up(cost.widened(ROOM).high), None
    elif limit and case.metric == "leaked_bytes":
        limit = _rounded_up(limit * (1 + LEAK_THRESHOLD))
    elif limit and limit != round(limit):
        sign = -1 if case.benchmark.higher_is_better else 1
        limit = sign * _rounded_up(sign * limit + abs(limit) * threshold)
    return Accepted(case=case.name, commit=commit[:12], ratio=ratio, limit=limit, reason=reason)


def _rounded_up(value: float) -> float:
    return float(Context(prec=3, rounding=ROUND_CEILING).create_decimal(f"{value:.12g}"))


def _severity(regression: Regression) -> float:
    ratio = regression.ratio
    return abs(math.log(ratio.value)) if ratio else math.inf


def _stored(
    workspace: Workspace, since: str, commit: Commit, patterns: Sequence[str]
) -> list[Regression]:
    with progress("Reading the results"):
        history = workspace.load_history()
    filters = compile_patterns(patterns, [series.case for series in history.series])

    def is_selected(regression: Regression) -> bool:
        names = regression.case.name, regression.case.workload
        return not filters or any(regex.search(name) for regex in filters for name in names)

    effects = [
        effect
        for culprit in find_culprits(history, workspace.threshold)
        for effect in culprit.effects
        if effect.is_slower and commit.id in effect.regression.commits
        if is_selected(effect.regression) and not effect.change.is_failure
    ]
    if since:
        effects = [effect for effect in effects if effect.change.since == since]
    else:
        effects = [effect for effect in effects if effect.change.kind == "commit"] or effects
    if not effects:
        return []
    if not (lasting := [effect.regression for effect in effects if effect.state != "fixed"]):
        raise UserError(f"What {commit.label} made worse is fixed, so there is nothing to accept.")
    gated = _gated_rises(history, commit, workspace.settings.gate_counts)
    return [*lasting, *filter(is_selected, gated)]


def _gated_rises(history: History, commit: Commit, gated: Sequence[str]) -> Iterator[Regression]:
    """Yields the gated counts that rose. They are no findings in a history, but fail `diff`."""
    position = history.position.get(commit.id, -1)
    for series in history.series:
        before, after = (series.points.get(at) for at in (position - 1, position))
        if series.case.metric in gated and before and after:
            old, new = before.value, after.value
            if old is not None and new is not None and new > old:
                yield Regression(series.case, None, new, [commit.id])


def _paired(workspace: Workspace, commit: Commit, choice: Choice) -> list[Regression]:
    if not commit.parents:
        raise UserError(
            f"{commit.label} has no parent to be compared with. Name a later commit or, if the "
            "clone is shallow, run `git fetch --unshallow` in it."
        )
    say(f"No regression is stored for {commit.label}, so it is paired with its parent.")
    parent = workspace.history.commit(commit.parents[0])
    sides = workspace.target_at(parent), workspace.target_at(commit)
    comparisons = run_diff(workspace, sides, choice).comparisons
    for comparison in comparisons:
        _warn_if_left_out(comparison)
    if found := [regression for item in comparisons for regression in item.regressions]:
        return found
    decided = plural(sum(item.is_decided for item in comparisons), "case")
    raise UserError(
        f"There is nothing to accept: {commit.label} is no worse than its parent in the {decided} "
        "that could be decided. Select others with -b, or name the commit that made the change."
    )


def _warn_if_left_out(comparison: Comparison) -> None:
    name = comparison.case.name
    if comparison.is_newly_broken:
        warn(f"{name} no longer runs, which no entry can accept: {comparison.reason}")
    elif comparison.verdict == "inconclusive" and not comparison.regressions:
        warn(f"{name} could not be decided, and gets no entry. Try it again with -b.")
