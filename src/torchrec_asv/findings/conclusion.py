"""The rule that gives a range of commits its outcome, from what is stored of it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from torchrec_asv.accept.entries import Accepted
from torchrec_asv.core.console import plural
from torchrec_asv.core.edit_records import CommitReach
from torchrec_asv.core.finding_records import Undecided
from torchrec_asv.core.outcome import Outcome
from torchrec_asv.findings.culprits import find_culprits
from torchrec_asv.findings.steps import open_stretches
from torchrec_asv.results.series import History


@dataclass(kw_only=True)
class Conclusion:
    """What is known of a range. `regressions` and `unconfirmed` hold the ids of open culprits.

    Commits are counted with the baseline, as on the site. `compared` counts the cases that were
    followed to the end, and `lost` those that once ran and fail there. `reach` has the commits
    that edit a library function, or only code that no case runs.
    """

    commits: int
    commits_measured: int
    compared: int
    lost: int
    regressions: set[str]
    unconfirmed: set[str]
    undecided: list[Undecided]
    reach: list[CommitReach]
    is_cut: bool = False

    @property
    def outcome(self) -> Outcome:
        if self.regressions:
            return Outcome.REGRESSION
        if any(self.doubts()):
            return Outcome.UNDECIDED
        return Outcome.NOT_JUDGED if self.not_judged else Outcome.FINE

    @property
    def not_judged(self) -> int:
        """How many commits edited code of which no case runs any."""
        return len([item for item in self.reach if not item.is_reached])

    def doubts(self) -> Iterator[str]:
        """Says what could have been judged, and was not."""
        if self.is_cut:
            yield "the sweep stopped before its end"
        elif not self.compared and not self.lost:
            yield "no case ran at both the last commit and an earlier one"
        if cases := {item.name for item in self.undecided}:
            yield f"a stretch of commits stays open in {plural(len(cases), 'case')}"
        if self.unconfirmed:
            yield f"{plural(len(self.unconfirmed), 'possible regression')} could not be confirmed"
        if self.lost:
            yield f"{plural(self.lost, 'case')} that ran before cannot run at the last commit"


def conclude(
    history: History,
    ends: tuple[int, int],
    names: Collection[str],
    threshold: float,
    accepted: Sequence[Accepted],
) -> Conclusion:
    """Judges the named cases from one position to another. The first is only the baseline.

    Only the changes of their current versions count.
    """
    first, last = ends
    inside = range(first + 1, last + 1)
    current = {series for name in names for series in history.current(name)}
    effects = [
        effect
        for culprit in find_culprits(history, threshold, accepted)
        for effect in culprit.effects
        if effect.state == "open" and effect.series in current and effect.stretch[-1] in inside
    ]
    deciding = [name for name in names if name in history.cases and history.cases[name].decides]
    endings = [_ending(history, name, last) for name in deciding]
    measured = {at for series in current for at in series.points}
    ids = (history.commits[position].id for position in inside)
    return Conclusion(
        commits=len(inside) + 1,
        commits_measured=len(measured.intersection([first, *inside])),
        compared=endings.count("ok"),
        lost=endings.count("failed") + endings.count("needs_stack"),
        regressions={effect.culprit_id for effect in effects if effect.change.confirmed},
        unconfirmed={effect.culprit_id for effect in effects if not effect.change.confirmed},
        undecided=undecided_in(history, names, threshold, inside),
        reach=[history.reach[id_] for id_ in ids if id_ in history.reach],
    )


def undecided_in(
    history: History, names: Collection[str], threshold: float, inside: range | None = None
) -> list[Undecided]:
    """Lists the open stretches of the named cases: all, or those that reach `inside`."""
    rule, commits = history.rule(threshold), history.commits
    return [
        Undecided(name, history.cases[name].benchmark.version, commits[low].id, commits[high].id)
        for name in names
        for low, high in open_stretches(history, name, rule)
        if inside is None or (high >= inside.start and low + 1 < inside.stop)
    ]


def _ending(history: History, name: str, last: int) -> str | None:
    """Returns the case's status at `last`, if it was tried there and had a value before.

    A value of any version shows that it once ran. Only one of the current version compares.
    """
    lines, status = history.current(name), None
    if tried := [series.points[last] for series in lines if last in series.points]:
        status = max(tried, key=lambda point: point.measured_at).status
    elif last in history.settled(span for series in lines for span in series.spans):
        status = "ok"
    before = lines if status == "ok" else history.by_case[name]
    return status if any(series.valued and series.valued[0] < last for series in before) else None
