"""From the changes of every series to one entry for each commit that is to blame, or to thank."""

import math
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from torchrec_asv.accept.entries import Accepted, Regression, accepted_for, pinned
from torchrec_asv.compare.readings import ratio_of
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.case_names import exact_pattern, pattern_for
from torchrec_asv.core.finding_records import Change
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import Commit
from torchrec_asv.findings.fates import Aftermath, Remainder, runs_again_at
from torchrec_asv.findings.steps import Step, placed, standing, suggested_steps
from torchrec_asv.results.series import History, Series

State = Literal["open", "accepted", "fixed", "improvement"]
STATES: tuple[State, ...] = get_args(State)


@dataclass(eq=False)
class Effect:
    """A change of one case on one line, and what has become of it.

    Each regression but a failure has a `remainder`. `fixed_by` is the change that undid it. Where
    the case came back with no such change, `recovered_at` is the commit from which it has.
    `exceeded` is an entry of accepted.toml that names an open one, but does not go as far.
    """

    series: Series
    change: Change
    stretch: range
    state: State = "improvement"
    remainder: Remainder | None = None
    fixed_by: "Effect | None" = None
    recovered_at: Commit | None = None
    accepted: Accepted | None = None
    exceeded: Accepted | None = None

    @property
    def remaining(self) -> float | None:
        """What is left of an open regression, where that is clearly less than it was."""
        total, own = self._costs
        is_eased = total and own and total.high < own.low and self.state == "open"
        return self._total.value if self._total and is_eased else None

    @property
    def has_grown(self) -> bool:
        """Whether the remainder is clearly more than this change, so that it holds later ones."""
        total, own = self._costs
        return bool(total and own and total.low > own.high)

    @property
    def size(self) -> float:
        """The logarithm by which entries are ordered."""
        return abs(math.log(self.remaining) if self.remaining else self.change.growth)

    @property
    def _total(self) -> Interval | None:
        return self.remainder.ratio if self.remainder else None

    @property
    def _costs(self) -> list[Interval | None]:
        higher_is_better = self.series.case.benchmark.higher_is_better
        return [r and r.as_cost(higher_is_better) for r in (self._total, ratio_of(self.change))]

    @property
    def regression(self) -> Regression:
        change = self.change
        value = change.values[1] if change.values else None
        return Regression(self.series.case, ratio_of(change), value, (change.commit, change.merge))

    @property
    def accept_command(self) -> str:
        return _accept_command(self.change.commit[:12], "-b", exact_pattern(self.change.name))

    @property
    def step(self) -> Step:
        return Step(self.change, self.stretch)

    @property
    def is_slower(self) -> bool:
        return self.change.is_worse

    def bears_out(self, wide: "Effect") -> bool:
        """Tells whether this is a commit in the other's range, with the same main cause."""
        if self.change.kind != "commit" or self.stretch[-1] not in wide.stretch:
            return False
        cause = self._main_cause
        return bool(cause) and (cause, self.is_slower) == (wide._main_cause, wide.is_slower)

    @property
    def _main_cause(self) -> list[tuple[str, str]]:
        causes = self.change.explanation.causes if self.change.explanation else []
        return [(cause.file, cause.name) for cause in causes[:1]]

    @property
    def culprit_id(self) -> str:
        change = self.change
        if change.kind == "commit":
            return change.commit[:12]
        return f"{change.kind}-{change.since[:12]}-{change.commit[:12]}"

    @property
    def rank(self) -> tuple[int, float]:
        return STATES.index(self.state), -self.size


@dataclass(eq=False)
class Culprit:
    """A commit, or a range that ends in it, with its effects, the worst first.

    `id` is the same in every run, and safe in a file name. `merge` brought in a commit that lies
    off the main line. `fixes` holds the regressions that this one undid. A range's `suspect` is a
    commit in it that another case blames for the same code.
    """

    id: str
    commit: Commit
    since: Commit
    merge: Commit | None
    effects: list[Effect]
    fixes: list["Culprit"] = field(default_factory=list)
    suspect: "Culprit | None" = None

    @property
    def kind(self) -> str:
        return self.effects[0].change.kind

    @property
    def state(self) -> State:
        return self.effects[0].state

    @property
    def leading(self) -> list[Effect]:
        """The effects that give the culprit its state."""
        return [effect for effect in self.effects if effect.state == self.state]

    @property
    def confirmed(self) -> bool:
        return any(effect.change.confirmed for effect in self.leading)

    @property
    def is_estimate(self) -> bool:
        """Whether its state rests on an estimate. One measured case is enough to hold it open."""
        estimated = [bool(e.remainder and e.remainder.is_estimate) for e in self.leading]
        return any(estimated) if self.state == "fixed" else all(estimated)

    @property
    def states(self) -> set[State]:
        return {effect.state for effect in self.effects}

    @property
    def accepted(self) -> list[Effect]:
        return [effect for effect in self.effects if effect.state == "accepted"]

    @property
    def is_partly_accepted(self) -> bool:
        return self.state == "open" and bool(self.accepted)

    @property
    def can_be_accepted(self) -> bool:
        return any(e.state == "open" and not e.change.is_failure for e in self.effects)

    @property
    def command(self) -> str:
        """The command that measures the worst case again."""
        ends = (_revision(end) for end in (self.since, self.commit))
        pattern = pattern_for(self.effects[0].series.case)
        return shlex.join(["torchrec-asv", "diff", *ends, "-b", pattern])

    @property
    def accept_command(self) -> str:
        ends = [self.commit] if self.kind == "commit" else [self.since, self.commit]
        return _accept_command("..".join(map(_revision, ends)))


def find_culprits(
    history: History, threshold: float, accepted: Sequence[Accepted] = ()
) -> list[Culprit]:
    """Lists the culprits: open, accepted, fixed, then improvements, each the largest first."""
    effects: list[Effect] = []
    rule = history.rule(threshold)
    for name, case in history.cases.items():
        if case.can_regress:
            effects += _effects_of_case(history, history.by_case[name], rule.for_case(case))
    entries = list(accepted)
    # An earlier version's slowdown gets an entry with no commit only if no later one's takes it.
    for age in sorted({effect.series.line.age for effect in effects}):
        entries = list(pinned(entries, open_slowdowns(effects, age)))
    for effect in effects:
        if effect.state == "open":
            _hold_against(entries, effect)
    # Nothing accepts a failure.
    effects += (effect for series in history.series for effect in _failures_of(history, series))
    culprits: dict[str, Culprit] = {}
    for effect in sorted(effects, key=lambda effect: effect.rank):
        id_, change = effect.culprit_id, effect.change
        commit, since = history.find(change.commit), history.find(change.since)
        assert commit and since
        culprit = Culprit(id_, commit, since, history.find(change.merge), [])
        culprits.setdefault(id_, culprit).effects.append(effect)
    for culprit in culprits.values():
        for id_ in {effect.fixed_by.culprit_id for effect in culprit.effects if effect.fixed_by}:
            culprits[id_].fixes.append(culprit)
        if culprit.kind != "commit":
            alike = (effect for effect in effects if effect.bears_out(culprit.effects[0]))
            culprit.suspect = next((culprits[effect.culprit_id] for effect in alike), None)
    return list(culprits.values())


def open_slowdowns(effects: Iterable[Effect], age: int = 0) -> list[tuple[range, Regression]]:
    """Lists one version's regressions that are still there, as `pinned` takes them."""
    lasting = (e for e in effects if e.state == "open" and e.series.line.age == age)
    return [(effect.stretch, effect.regression) for effect in lasting]


def _effects_of_case(history: History, lines: Sequence[Series], rule: Rule) -> list[Effect]:
    found = [(series, step) for series in lines for step in _steps_of(history, series, rule)]
    # A closer look counts on any line.
    kept = standing((step for _, step in found), rule)
    effects = [Effect(series, *step) for series, step in found if step in kept]
    for series in lines:
        timeline = _timeline(history, series, effects)
        for effect in effects:
            if effect.series is series and effect.is_slower:
                _follow(history, effect, timeline[timeline.index(effect) + 1 :], rule)
    return effects


def _failures_of(history: History, series: Series) -> Iterator[Effect]:
    for change, stretch in placed(history, series.failures):
        back = runs_again_at(history, series, stretch[-1])
        yield Effect(series, change, stretch, "fixed" if back else "open", recovered_at=back)


def _steps_of(history: History, series: Series, rule: Rule) -> list[Step]:
    stored = placed(history, series.changes)
    # What was paired directly speaks for its stretch, also where it found less than the readings.
    closely_seen = [step for step in stored if step.change.kind != "creep"]
    suggested = suggested_steps(history, series, rule, rule.is_step)
    return stored + [step for step in suggested if not any(map(step.overlaps, closely_seen))]


def _timeline(history: History, series: Series, effects: Sequence[Effect]) -> list[Effect]:
    """Lists the series' changes and, where it did not look, those of other lines, oldest first.

    A runner of another model, or a later epoch, may be the only one that saw the fix.
    """
    timeline = [effect for effect in effects if effect.series is series]
    others = [effect for effect in effects if effect.series is not series]
    if timeline and others:
        valued = set(series.valued)
        seen = history.settled(series.spans)
        seen |= {position for position in valued if position - 1 in valued}
        for effect in sorted(others, key=lambda e: (not e.change.confirmed, len(e.stretch))):
            if not seen.issuperset(effect.stretch) and not any(
                effect.step.overlaps(known.step) for known in timeline
            ):
                timeline.append(effect)
    return sorted(timeline, key=lambda effect: effect.stretch[-1])


def _follow(history: History, effect: Effect, later: Sequence[Effect], rule: Rule) -> None:
    """Sets the regression's remainder, and what fixed it."""
    steps = [item.step for item in later]
    aftermath = Aftermath(history, effect.series, effect.step, steps, rule)
    effect.remainder = aftermath.remainder()
    effect.state = "fixed" if effect.remainder.is_gone else "open"
    if effect.remainder.is_gone:
        fix = aftermath.fix(effect.remainder)
        if isinstance(fix, Commit):
            effect.recovered_at = fix
        else:
            effect.fixed_by = later[steps.index(fix)]


def _hold_against(entries: Sequence[Accepted], effect: Effect) -> None:
    regression = effect.regression
    effect.accepted = accepted_for(entries, regression)
    if effect.accepted:
        effect.state = "accepted"
    else:
        effect.exceeded = next((e for e in reversed(entries) if e.concerns(regression)), None)


def _accept_command(*arguments: str) -> str:
    return shlex.join(["torchrec-asv", "accept", *arguments, "--reason", "TEXT"])


def _revision(commit: Commit) -> str:
    return commit.tags[0] if commit.tags else commit.id[:12]
