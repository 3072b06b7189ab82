"""Narrowing a change between two commits down to the commits that made it."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, Protocol

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.sequential import Policy
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.finding_records import Change
from torchrec_asv.core.records import Case, Commit, Reading, Side

# Beyond this many commits in a row that cannot run, only every second, fourth, ... is tried.
TRIED_ONE_BY_ONE = 8


class Probe(Protocol):
    """What a search can find out about one case."""

    case: Case
    rule: Rule

    def reading(self, commit: Commit) -> Reading: ...

    def obstacle(self, commit: Commit) -> Side | None:
        """Says why the case cannot run there, if it cannot. It stores no reading."""

    def compare(self, base: Commit, head: Commit, policy: Policy) -> Comparison: ...

    def explain(self, base: Commit, head: Commit, comparison: Comparison) -> None: ...

    def merged_lines(self, merge: Commit) -> list[list[Commit]]:
        """Lists for each branch the commit that it started from, and those that it brought in."""

    def is_brought_in(self, commit: str, merge: Commit) -> bool: ...

    def next_candidate(self, commits: Sequence[Commit], start: int, end: int) -> int:
        """Returns the first commit after `start` at which the case is to be read, or `end`."""


class Search:
    """Halves stretches of commits, given by position. Off the main line no readings are stored.

    `blamed` holds the commits that are known to have broken the case, and `failed_before` those at
    which an earlier run saw it fail.
    """

    def __init__(
        self,
        probe: Probe,
        commits: Sequence[Commit],
        is_main_line: bool = True,
        blamed: Collection[int] = (),
        failed_before: Iterable[int] = (),
    ) -> None:
        self.probe = probe
        self.commits = commits
        self._is_main_line = is_main_line
        self._blamed = blamed
        # A failure that may be the machine's is believed once something else bears it out.
        self._believed = set(failed_before)
        # Stretches whose ends failed to pair, were too noisy for a verdict, or may have failed
        # through the machine's fault.
        self.undecided: set[tuple[int, int]] = set()

    def obstacle(self, index: int) -> Side | Reading | None:
        """Says why the case cannot run there, if it cannot."""
        if not self._is_main_line:
            return self.probe.obstacle(self.commits[index])
        reading = self.probe.reading(self.commits[index])
        if reading.transient and index not in self._believed:
            self.undecided.add((index - 1, index))
        return None if reading.status == "ok" else reading

    def is_suspicious(self, low: int, high: int) -> bool:
        if not self._is_main_line:
            return True
        return self.probe.rule.is_suspicious(*self._readings(low, high), self.probe.case.metric)

    def is_noise(self, low: int, high: int) -> bool:
        """Says whether one pairing will do for two readings that only may differ.

        Where it is too noisy to tell, the stretch stays open: its parts would be no clearer.
        """
        if self.probe.rule.is_worth_pairing(*self._readings(low, high), self.probe.case.metric):
            return False
        whole = self.probe.compare(self.commits[low], self.commits[high], Policy.BISECT)
        if whole.is_vague:
            self.undecided.add((low, high))
        return whole.is_vague or whole.verdict == "same"

    def locate(self, low: int, high: int) -> list[Change]:
        return self.narrow(low, high) if low < high and self.is_suspicious(low, high) else []

    def narrow(self, low: int, high: int) -> list[Change]:
        """Finds the changes between two commits that can both run, by halving the stretch."""
        whole = self.compare(low, high, Policy.BLAME if high - low == 1 else Policy.BISECT)
        if not whole.has_changed:
            return []
        if high - low == 1:
            return self._inside_merge(high, whole) or [self._change("commit", low, high, whole)]
        middle = self._runnable_near_middle(low, high)
        if middle is None:
            obstacle = self.obstacle(low + 1)
            assert obstacle
            reason = f"the commits between cannot run: {obstacle.reason or obstacle.status}"
            return self._confirmed(low, high, reason)
        halves = (low, middle), (middle, high)
        likely = [half for half in halves if self.is_suspicious(*half)]
        found = [change for half in likely for change in self.narrow(*half)] or [
            change for half in halves if half not in likely for change in self.narrow(*half)
        ]
        return found or self._confirmed(low, high)

    def compare(self, low: int, high: int, policy: Policy) -> Comparison:
        whole = self.probe.compare(self.commits[low], self.commits[high], policy)
        # No later try could decide a peak that is too small.
        if not (whole.is_decided or whole.is_too_small):
            self.undecided.add((low, high))
        return whole

    def blame_failure(self, first: int, last: int) -> list[Change]:
        """Confirms by pairing that `first` broke the case, which does not run up to `last`."""
        found = []
        if first not in self._blamed:
            since, commit = self.commits[first - 1], self.commits[first]
            whole = self.probe.compare(since, commit, Policy.BLAME)
            if not (whole.is_newly_broken or whole.newly_needs_stack):
                self.undecided.add((first - 1, first))
                return []
            found = [_failure(self.probe.case, since, commit, self.probe.reading(commit))]
        self._believed.update(range(first, last + 1))
        self.undecided -= {(index - 1, index) for index in range(first, last + 1)}
        return found

    def is_decided(self, low: int, high: int) -> bool:
        return not any(low <= start and end <= high for start, end in self.undecided)

    def unpinned(self, low: int, high: int, whole: Comparison, reason: str = "") -> Change:
        """Gives a change that has no commit. It is creep only if no step may hide in it."""
        if not (reason or self.is_decided(low, high)):
            reason = "a part of it could not be decided"
        return self._change("range" if reason else "creep", low, high, whole, reason)

    def _confirmed(self, low: int, high: int, reason: str = "") -> list[Change]:
        whole = self.compare(low, high, Policy.BLAME)
        return [self.unpinned(low, high, whole, reason)] if whole.has_changed else []

    def _change(
        self,
        kind: Literal["commit", "range", "creep"],
        low: int,
        high: int,
        comparison: Comparison,
        reason: str = "",
    ) -> Change:
        ratio = comparison.ratio
        self.probe.explain(self.commits[low], self.commits[high], comparison)
        return Change(
            kind=kind,
            commit=self.commits[high].id,
            since=self.commits[low].id,
            name=comparison.case.name,
            metric=comparison.case.metric,
            version=comparison.case.benchmark.version,
            ratio=ratio.value if ratio else None,
            low=ratio.low if ratio else None,
            high=ratio.high if ratio else None,
            values=comparison.values,
            unit=comparison.case.benchmark.unit,
            confirmed=True,
            reason=reason,
            explanation=comparison.explanation,
            breakdown=comparison.breakdown,
            # The difference itself may hold a user's data, and findings are published.
            output_differs=comparison.output.status == "differs",
            higher_is_better=comparison.case.benchmark.higher_is_better,
        )

    def runnable_ends(self) -> tuple[int, int] | None:
        indices = range(len(self.commits))
        low = next((index for index in indices if not self.obstacle(index)), None)
        if low is None:
            return None
        high = next(index for index in reversed(indices) if not self.obstacle(index))
        return (low, high) if low < high else None

    def _readings(self, low: int, high: int) -> tuple[Reading, Reading]:
        return self.probe.reading(self.commits[low]), self.probe.reading(self.commits[high])

    def _runnable_near_middle(self, low: int, high: int) -> int | None:
        middle = (low + high) // 2
        far = (TRIED_ONE_BY_ONE * 2**power for power in range((high - low).bit_length()))
        near = [middle + sign * d for d in (*range(TRIED_ONE_BY_ONE), *far) for sign in (1, -1)]
        inside = (index for index in [*near, low + 1, high - 1] if low < index < high)
        return next((index for index in inside if not self.obstacle(index)), None)

    def _inside_merge(self, index: int, whole: Comparison) -> list[Change]:
        """Finds the culprits that a merge brought in, unless it made most of the change itself."""
        merge = self.commits[index]
        if len(merge.parents) < 2:
            return []
        found: dict[str, Change] = {}
        for line in self.probe.merged_lines(merge):
            branch = Search(self.probe, line, is_main_line=False)
            if not (ends := branch.runnable_ends()):
                continue
            # A branch that merged the main line into itself holds its old changes too.
            for change in branch.narrow(*ends):
                if self.probe.is_brought_in(change.commit, merge):
                    change.merge = merge.id
                    found[change.commit] = change
        growth = sum(change.growth for change in found.values())
        if not whole.ratio:
            is_worse = (growth > 0) != whole.case.benchmark.higher_is_better
            is_explained = bool(found) and is_worse == (whole.verdict == "slower")
        else:
            is_explained = growth / math.log(whole.ratio.value) >= 0.5
        return list(found.values()) if is_explained else []


def _failure(case: Case, since: Commit, commit: Commit, reading: Reading) -> Change:
    return Change(
        kind="commit",
        commit=commit.id,
        since=since.id,
        name=case.name,
        metric=case.metric,
        version=case.benchmark.version,
        ratio=None,
        low=None,
        high=None,
        confirmed=True,
        status=reading.status,
        reason=reading.reason,
    )
