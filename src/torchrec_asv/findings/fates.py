"""What has become of a regression: how a later commit compares with the one before it."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torchrec_asv.compare.readings import ratio_of
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.finding_records import Change, FollowUp
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.numbers import format_from_to, format_interval, format_ratio
from torchrec_asv.core.records import Commit
from torchrec_asv.findings.steps import Step
from torchrec_asv.results.series import History, Series

Values = tuple[float, float]


@dataclass(frozen=True)
class Remainder:
    """How `at` compares with `since`, the last commit on the main line before the regression.

    `at` is the tip or, where the case was mended and then regressed anew, the commit before that.
    `machine` paired the two directly. Without one, the figures are an estimate, and
    need not be `is_sure` to show either that it is gone or that it lasts.
    """

    since: Commit
    at: Commit
    ratio: Interval | None
    values: Values | None
    is_gone: bool
    machine: str = ""
    is_sure: bool = True

    @property
    def is_estimate(self) -> bool:
        return not self.machine

    def figures(self, unit: str) -> str:
        if ratio := self.ratio:
            return f"{format_ratio(ratio.value)} ({format_interval(ratio.low, ratio.high)})"
        return format_from_to(self.values, unit) if self.values else "unknown"


def runs_again_at(history: History, failed: Series, position: int) -> Commit | None:
    """Finds the first commit from `position` on at which a case that failed there has a value.

    Another processor may never have failed, and an earlier epoch or version says nothing of today.
    """
    line, lines, found = failed.line, history.by_case[failed.case.name], []
    failed_at = {line.machine.name: position}
    for series in lines:
        for at, point in series.points.items():
            if point.value is None and at >= position:
                machine = series.line.machine.name
                failed_at[machine] = min(at, failed_at.get(machine, at))
    for series in lines:
        if series.line.era != line.era:
            is_later = series.line.epoch.started_at >= line.epoch.started_at
            if not is_later or series.line.age > line.age:
                continue
        since = failed_at.get(series.line.machine.name, len(history.commits))
        found += [at for at in series.valued if at >= since][:1]
    return history.commits[min(found)] if found else None


@dataclass
class Aftermath:
    """One regression of a series, and the `later` steps of its case, oldest first."""

    history: History
    series: Series
    step: Step
    later: Sequence[Step]
    rule: Rule

    def remainder(self) -> Remainder:
        """Tells what became of it. One that was gone before the next regression stays fixed."""
        relapses = (step.stretch.start - 1 for step in self.later if step.change.is_worse)
        ends = {end for end in relapses if end > self.step.stretch[-1]}
        for end in sorted({*ends, len(self.history.commits) - 1}):
            if (remainder := self._paired(end) or self._estimated(end)).is_gone:
                break
        return remainder

    def fix(self, remainder: Remainder) -> Step | Commit:
        """Finds the improvement that undid it or else the commit from which it is gone."""
        end = self.history.position[remainder.at.id]
        improvements = self._improvements(end)
        if found := next((s for s in improvements if self._estimated(s.stretch[-1]).is_gone), None):
            return found
        back = None
        for position in reversed(self._read_until(end)):
            if not self._is_gone(*self._readings(position)):
                break
            back = self.history.commits[position]
        return back or (improvements[-1] if improvements else remainder.at)

    @property
    def _start(self) -> int:
        return self.step.stretch.start - 1

    def _paired(self, end: int) -> Remainder | None:
        own = [(self.series, self.step.change)] if self.step.change.confirmed else []
        since, at = self.history.commits[self._start], self.history.commits[end]
        for series, pairing in [*self._follow_ups(), *own]:
            if (pairing.since, pairing.commit) == (since.id, at.id):
                ratio, values = ratio_of(pairing), pairing.values
                if (is_gone := self._is_gone(ratio, values)) is not None:
                    return Remainder(since, at, ratio, values, is_gone, series.line.machine.name)
        return None

    def _follow_ups(self) -> Iterator[tuple[Series, FollowUp | Change]]:
        """Yields the follow-ups that decide it: this series' first, and then this machine's."""
        since, machine = self.history.commits[self._start].id, self.series.line.machine.name
        lines, age = self.history.by_case[self.series.case.name], self.series.line.age
        for series in sorted(
            lines, key=lambda s: (s is not self.series, s.line.machine.name != machine)
        ):
            for pairing in series.follow_ups:
                end = self.history.position.get(pairing.commit)
                if pairing.since != since or end is None or end < self.step.stretch[-1]:
                    continue
                is_gone = self._is_gone(ratio_of(pairing), pairing.values)
                # Another processor, or another version of the benchmark, may never have felt it.
                is_alike = (series.line.machine.name, series.line.age) == (machine, age)
                is_witness = is_alike or self._improvements(end)
                if is_gone is False or (is_gone and is_witness):
                    yield series, pairing

    def _estimated(self, end: int) -> Remainder:
        """Estimates the remainder from the last that is known, times the steps found after that."""
        reached, ratio, values = self._last_known(end)
        for step in self.later:
            if reached < step.stretch[-1] <= end:
                factor, after = ratio_of(step.change), step.change.values
                ratio = ratio.over(factor.inverse()) if ratio and factor else None
                values = (values[0], after[1]) if values and after and not ratio else None
        is_gone = self._is_gone(ratio, values)
        is_sure = is_gone is not None
        if not is_sure and ratio and self._improvements(end):
            is_gone = self.rule.is_likely_gone(self.step.change, ratio)
        since, at = self.history.commits[self._start], self.history.commits[end]
        return Remainder(since, at, ratio, values, bool(is_gone), is_sure=is_sure)

    def _last_known(self, end: int) -> tuple[int, Interval | None, Values | None]:
        """Gives the last known position and figures: of a pairing, a reading or the regression."""
        position = self.history.position
        earlier = [p for _, p in self._follow_ups() if position[p.commit] <= end]
        if last := max(earlier, key=lambda pairing: position[pairing.commit], default=None):
            return position[last.commit], ratio_of(last), last.values
        if read := self._read_until(end):
            return read[-1], *self._readings(read[-1])
        return self.step.stretch[-1], ratio_of(self.step.change), self.step.change.values

    def _read_until(self, end: int) -> list[int]:
        """Lists the later positions whose readings compare with the one before the regression."""
        points, valued = self.series.points, self.series.valued
        is_time, before = self.series.case.metric == "time", points.get(self._start)
        if not before or before.value is None or (is_time and not before.paired):
            return []
        between = valued[bisect_right(valued, self.step.stretch[-1]) : bisect_right(valued, end)]
        return [position for position in between if points[position].paired or not is_time]

    def _readings(self, position: int) -> tuple[Interval | None, Values]:
        before, after = self.series.points[self._start], self.series.points[position]
        ratio = self.rule.between(before, after, self.series.case.metric)
        return ratio, (before.value or 0, after.value or 0)

    def _improvements(self, end: int) -> list[Step]:
        return [s for s in self.later if not s.change.is_worse and s.stretch[-1] <= end]

    def _is_gone(self, ratio: Interval | None, values: Values | None) -> bool | None:
        return self.rule.is_gone(self.step.change, ratio, values)
