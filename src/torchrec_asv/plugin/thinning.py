"""Fitting steps to a long series, by fitting a sample of it and then placing each step exactly."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# First index, index after the last, median, minimum and mean deviation, as in asv.
Piece = tuple[int, int, float, float, float]

SAMPLED = 100
NEWEST = 20


def fit_thinned(
    series: NDArray[np.float64], fit: Callable[[list[float]], list[Piece]]
) -> list[Piece]:
    """Splits a series into level pieces. NaN is a missing value.

    A level that lasts for less than a hundredth of the series may be passed over, except among
    the newest values, which are all kept.
    """
    present = np.flatnonzero(np.isfinite(series))
    values = series[present]
    count = len(values)
    if not count:
        return []
    jumps = np.flatnonzero(np.diff(values)) + 1
    # An exact count needs no fit.
    starts = jumps.tolist() if len(jumps) < count // 50 else _step_positions(values, fit)
    pieces = []
    for start, stop in pairwise([0, *starts, count]):
        part = values[start:stop]
        median = float(np.median(part))
        spread = float(np.abs(part - median).mean())
        ends = int(present[start]), int(present[stop - 1]) + 1
        pieces.append((*ends, median, float(part.min()), spread))
    return pieces


def _step_positions(
    values: NDArray[np.float64], fit: Callable[[list[float]], list[Piece]]
) -> list[int]:
    count = len(values)
    evenly = np.linspace(0, count - 1, SAMPLED).astype(int)
    kept = np.union1d(evenly, np.arange(max(0, count - NEWEST), count))
    positions = []
    for before, after in pairwise(fit(values[kept].tolist())):
        first, stop = kept[before[1] - 1] + 1, kept[after[0]]
        between = values[first:stop]
        # What it costs to give the first n of these to the old level rather than the new.
        costs = np.cumsum(np.abs(between - before[2]) - np.abs(between - after[2]))
        positions.append(int(first + np.argmin([0, *costs])))
    return positions
