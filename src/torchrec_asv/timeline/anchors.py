"""Choosing what each timed case is paired with: the reference, or a commit that stands in for it.

The host's states affect unlike code differently, so a ratio of 10 is several times as noisy as a
ratio of 1. A commit that is far from the reference becomes an anchor for those that are like it.
A user's own code has no reference, so the first commit that runs a case becomes its anchor.
"""

import math
from collections.abc import Sequence
from statistics import median

from torchrec_asv.compare.estimate import estimate
from torchrec_asv.core.records import Case, Commit, Measurement
from torchrec_asv.pool.targets import Target
from torchrec_asv.results.store import Store
from torchrec_asv.workspace.workspace import Workspace

REFERENCE = ""
FARTHEST = math.log(1.3)

# An anchor, and what pairing a commit with it gave.
Pairing = tuple[str, Measurement]


class Anchors:
    """Chooses and remembers each case's anchor, which is named by its commit's id."""

    def __init__(self, workspace: Workspace, store: Store) -> None:
        self._workspace = workspace
        self._store = store
        self._last_used: dict[str, str] = {}
        self._targets: dict[str, Target | None] = {REFERENCE: workspace.reference}

    def likely(self, case: Case, commit: Commit) -> str:
        """Returns the anchor to try first.

        A new run goes on with its parent's anchor, or the series could zigzag between two.
        """
        if case.name not in self._last_used:
            stored = (self._store.readings(parent).get(case.name) for parent in commit.parents[:1])
            anchor = next((reading.anchor for reading in stored if reading), REFERENCE)
            self._last_used[case.name] = anchor if anchor in self._usable(case) else REFERENCE
        if self.target(case, anchor := self._last_used[case.name]):
            return anchor
        return next(reversed(self._usable(case)), REFERENCE)

    def target(self, case: Case, anchor: str) -> Target | None:
        """Returns the anchor's target, or None if the history has lost it or has no reference."""
        workspace = self._workspace
        if anchor == REFERENCE and case.benchmark.is_own and workspace.own_code(workspace.history):
            return None
        if anchor not in self._targets:
            history = self._workspace.history
            self._targets[anchor] = (
                self._workspace.target_at(history.commit(anchor)) if history.find(anchor) else None
            )
        return self._targets[anchor]

    def better(self, case: Case, commit: Commit, pairings: Sequence[Pairing]) -> str | None:
        """Returns the anchor to pair the commit with next, or None if the last pairing stands."""
        used, measured = pairings[-1]
        if measured.head.status != "ok":
            return None
        tried = [anchor for anchor, _ in pairings]
        usable = self._usable(case)
        if not measured.ratios:
            if self.target(case, REFERENCE):
                return None if used == REFERENCE else REFERENCE
            if commit.id in tried or not self._workspace.settings.pairing:
                return None
            if untried := [anchor for anchor in usable if anchor not in tried]:
                return untried[-1]
            self._store.calibrate(case, median(measured.head.values), commit.id)
            return commit.id
        seconds = estimate(measured.ratios).value * usable[used]
        distances = {anchor: abs(math.log(seconds / value)) for anchor, value in usable.items()}
        nearest = min(distances, key=distances.__getitem__)
        # Halfway between two, noise must not pick the other for every second commit.
        if nearest not in tried and distances[nearest] + FARTHEST / 2 < distances[used]:
            return nearest
        if distances[nearest] <= FARTHEST or commit.id in tried:
            self._last_used[case.name] = used
            return None
        if tried.count(used) == 1:
            return used  # A wrong link would shift every later value, so it is taken twice.
        ratios = [r for anchor, link in pairings if anchor == used for r in link.ratios]
        self._store.calibrate(case, estimate(ratios).value * usable[used], commit.id)
        self._last_used[case.name] = commit.id
        return commit.id

    def _usable(self, case: Case) -> dict[str, float]:
        calibrations = self._store.calibrations(case)
        return {
            anchor: seconds for anchor, seconds in calibrations.items() if self.target(case, anchor)
        }
