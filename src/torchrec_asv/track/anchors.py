"""Choosing what each timed case is paired with: the reference, or a commit that stands in for it.

The host's states affect unlike code differently, so a ratio of 10 is several times as noisy as a
ratio of 1. A commit that is far from the reference becomes an anchor for those that are like it.
"""

import math
from collections.abc import Sequence

from torchrec_asv.analysis.estimate import estimate
from torchrec_asv.history.git import Commit
from torchrec_asv.measure.options import Target
from torchrec_asv.records import Case, Measurement
from torchrec_asv.store.results import Store
from torchrec_asv.workspace import Workspace

REFERENCE = ""
FARTHEST = math.log(1.3)

# An anchor, and what pairing a commit with it gave.
Pairing = tuple[str, Measurement]


class Anchors:
    """An anchor is named by its commit's id."""

    def __init__(self, workspace: Workspace, store: Store) -> None:
        self._workspace = workspace
        self._store = store
        self._last_used: dict[str, str] = {}
        self._targets: dict[str, Target | None] = {REFERENCE: workspace.reference}

    def likely(self, case: Case) -> str:
        return self._last_used.get(case.name, REFERENCE)

    def target(self, anchor: str) -> Target | None:
        """None for a commit that the history has lost."""
        if anchor not in self._targets:
            history = self._workspace.history
            self._targets[anchor] = (
                self._workspace.target_at(history.commit(anchor)) if history.find(anchor) else None
            )
        return self._targets[anchor]

    def better(self, case: Case, commit: Commit, pairings: Sequence[Pairing]) -> str | None:
        """What to pair the commit with next. None, if the last pairing stands."""
        used, measured = pairings[-1]
        if measured.head.status != "ok":
            return None
        if not measured.ratios:
            return None if used == REFERENCE else REFERENCE
        is_settled = any(anchor != used for anchor, _ in pairings)
        nearest = used if is_settled else self._nearest(case, used, measured.ratios)
        if nearest is None:
            if len(pairings) == 1:
                return used  # A wrong link would shift every later value, so it is taken twice.
            ratios = [ratio for _, linked in pairings for ratio in linked.ratios]
            self._store.calibrate(case, self._seconds(case, used, ratios), commit.id)
            nearest = commit.id
        self._last_used[case.name] = nearest
        return None if nearest == used else nearest

    def _nearest(self, case: Case, used: str, ratios: Sequence[float]) -> str | None:
        seconds = self._seconds(case, used, ratios)
        distances = {
            anchor: abs(math.log(seconds / value))
            for anchor, value in self._store.calibrations(case).items()
            if self.target(anchor)
        }
        nearest = min(distances, key=distances.__getitem__)
        if distances[nearest] > FARTHEST:
            return None
        # Halfway between two, noise must not pick the other for every second commit.
        return used if distances[used] < distances[nearest] + FARTHEST / 2 else nearest

    def _seconds(self, case: Case, anchor: str, ratios: Sequence[float]) -> float:
        return estimate(ratios).value * self._store.calibrations(case)[anchor]
