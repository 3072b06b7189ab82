"""Whether a call gets dearer the more often it is made."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

PARTS, FEWEST_IN_A_PART = 4, 8
# From the first part of a run to the last. Two processes of the same code drift by less.
LEAST_RISE = 0.01
ERRORS_TO_BE_SURE = 4
# The standard error of a median, from the median gap between neighbours.
_ERROR_PER_GAP = 1.25 / 0.954


def rise_per_turn(ratios: Sequence[float]) -> float:
    """Returns what each turn adds, as a part of the first one. It is 0 unless that is steady.

    `ratios` has the head's slice over the base's, for each turn of a pair.
    """
    length = len(ratios) // PARTS
    if length < FEWEST_IN_A_PART:
        return 0
    levels = [float(np.median(ratios[n * length : (n + 1) * length])) for n in range(PARTS)]
    rise = levels[-1] - levels[0]
    error = _ERROR_PER_GAP * float(np.median(np.abs(np.diff(ratios)))) * math.sqrt(2 / length)
    is_sure = rise > max(LEAST_RISE * levels[0], ERRORS_TO_BE_SURE * error)
    # A change of the host's state makes one step, and a warm-up levels off.
    is_steady = min(after - before for before, after in pairwise(levels)) > rise / (3 * PARTS)
    if not (is_sure and is_steady):
        return 0
    slope = rise / ((PARTS - 1) * length)
    return slope / max(levels[0] - slope * length / 2, float(np.median(ratios[:3])) / 2)
