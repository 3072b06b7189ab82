"""Whether a call gets dearer the more often it is made."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

PARTS, FEWEST_IN_A_PART = 4, 8
# From the first part of a run to the last. Two processes of the same code drift by less.
LEAST_RISE = 0.01
ERRORS_TO_SUSPECT, ERRORS_TO_BE_SURE = 2, 4
# The standard error of a median, from the median gap between neighbours.
_ERROR_PER_GAP = 1.25 / 0.954


def may_rise(ratios: Sequence[float]) -> bool:
    """Says whether the turns' ratios of head over base hint at a rise that merits a longer run."""
    if len(ratios) < PARTS * FEWEST_IN_A_PART:
        return False
    (early, late), error = _levels(ratios, 2)
    return late - early > max(LEAST_RISE / 2 * early, ERRORS_TO_SUSPECT * error)


def rise_per_turn(ratios: Sequence[float]) -> float:
    """Returns what each turn adds, as a part of the first one. It is 0 unless that is steady."""
    length = len(ratios) // PARTS
    if length < FEWEST_IN_A_PART:
        return 0
    levels, error = _levels(ratios, PARTS)
    rise = levels[-1] - levels[0]
    is_sure = rise > max(LEAST_RISE * levels[0], ERRORS_TO_BE_SURE * error)
    # A change of the host's state makes one step, and a warm-up levels off.
    is_steady = min(after - before for before, after in pairwise(levels)) > rise / (3 * PARTS)
    if not (is_sure and is_steady):
        return 0
    slope = rise / ((PARTS - 1) * length)
    # Where the rise is steep, the line says little of where it began.
    return slope / max(levels[0] - slope * length / 2, float(np.median(ratios[:3])) / 2)


def _levels(ratios: Sequence[float], parts: int) -> tuple[list[float], float]:
    """Returns each part's median, and the standard error of a difference between two."""
    length = len(ratios) // parts
    levels = [float(np.median(ratios[n * length : (n + 1) * length])) for n in range(parts)]
    gap = float(np.median(np.abs(np.diff(ratios))))
    return levels, _ERROR_PER_GAP * gap * math.sqrt(2 / length)
