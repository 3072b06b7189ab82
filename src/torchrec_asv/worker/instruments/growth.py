"""Telling a leak from a cache that fills, and from memory that only comes and goes."""

import math
import time
from array import array
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from torchrec_asv.worker.runtime.long_job import (
    FOLLOWED_CALLS,
    MOST_FOLLOWED_SECONDS,
    calls_to_follow,
)

FIRST_WINDOW_SECONDS, WIDENING = 0.05, 1.5
# What still grows after all of these is a leak. A cache that has stopped by then is not.
PATIENCE_SECONDS, ENOUGH_WINDOWS = 3.0, 6
# Growth is sure once a window lies wholly above the one before the last.
FEWEST_WINDOWS = 3
MOST_BYTES = 2**30
LEAST_BYTES_PER_CALL = 8
# Two ranks settle by up to 4 kB in their first calls, which may be all that a slow case makes.
LEAST_BYTES = 2**13
READINGS_IN_A_WINDOW, MOST_SECONDS_UNREAD = 6, 0.25
# Those of half an hour. A search takes under a minute, or a few calls.
MOST_READINGS = 2**13


class Growth(NamedTuple):
    """A rate of growth. `windows` has the calls in each window that it took to find it."""

    bytes_per_call: float
    windows: list[int]


class _Window(NamedTuple):
    """For each reading, the calls so far and the bytes. The first ended the window before."""

    calls: Sequence[int]
    levels: Sequence[int]

    @property
    def length(self) -> int:
        return self.calls[-1] - self.calls[0]

    @property
    def is_flat(self) -> bool:
        return max(self.levels) - min(self.levels) < LEAST_BYTES_PER_CALL * self.length


class _Readings:
    """Holds the readings in room taken beforehand, or they would pass for a slow call's leak."""

    def __init__(self) -> None:
        self.calls, self.levels, self._ends = (array("q", [0]) * MOST_READINGS for _ in range(3))
        self.last, self.window_count = -1, 0

    def add(self, calls: int, level: int) -> None:
        self.last += 1
        self.calls[self.last], self.levels[self.last] = calls, level

    def end_window(self) -> None:
        self.window_count += 1
        self._ends[self.window_count] = self.last

    def windows(self) -> list[_Window]:
        return [
            _Window(self.calls[low : high + 1], self.levels[low : high + 1])
            for low, high in pairwise(self._ends[: self.window_count + 1])
        ]


class Watch:
    """Makes calls in windows, and reads the allocated bytes several times in each."""

    def __init__(
        self,
        step: Callable[[], object],
        read: Callable[[], int],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._step, self._read, self._clock = step, read, clock
        self._readings = _Readings()
        self._quickest = math.inf

    def find_leak(self, sees_rare_calls: bool) -> Growth:
        """Returns the rate of a leak, or 0. It usually ends at once, with a flat first window."""
        started = self._clock()

        def progress(calls: int, spent: float) -> float:
            least_calls = max(2, calls_to_follow(self._quickest) if sees_rare_calls else 0)
            seconds = FIRST_WINDOW_SECONDS * WIDENING**self._readings.window_count
            return min(calls / least_calls, spent / seconds)

        while True:
            self._add_window(progress)
            if (rate := self._settled_rate(self._clock() - started)) is not None:
                return self._growth(rate)

    def repeat(self, windows: Sequence[int]) -> Growth:
        """Gives the rate over the same calls in which another process was seen to leak."""

        def progress(calls: int, spent: float) -> float:
            return max(calls / windows[self._readings.window_count], spent / MOST_FOLLOWED_SECONDS)

        for _ in windows:
            self._add_window(progress)
        return self._growth(self._rates()[-1])

    def _settled_rate(self, seconds: float) -> float | None:
        """Returns the rate, or None while it takes another window to tell."""
        windows = self._readings.windows()
        if windows[-1].is_flat:
            return 0
        if len(windows) < FEWEST_WINDOWS:
            return None
        rates = self._rates()
        is_above = min(windows[-1].levels) > max(windows[-3].levels)
        if not is_above or rates[-1] < LEAST_BYTES_PER_CALL:
            return 0
        shortest = min(window.length for window in windows[-FEWEST_WINDOWS:])
        is_long = len(windows) >= ENOUGH_WINDOWS or shortest >= FOLLOWED_CALLS
        grown = windows[-1].levels[-1] - windows[0].levels[0]
        if not (grown > MOST_BYTES or (is_long and seconds >= PATIENCE_SECONDS)):
            return None
        if grown < LEAST_BYTES:
            return 0
        # A cache that takes random keys fills ever more slowly.
        return rates[-1] if rates[-1] > median(rates) / 2 else 0

    def _add_window(self, progress: Callable[[int, float], float]) -> None:
        """Makes a window of calls. `progress` says from calls and seconds which part is done."""
        readings = self._readings
        if readings.last < 0:
            readings.add(0, self._read())
        first, levels = readings.last, readings.levels
        calls, spent, done = 0, 0.0, 0.0
        while done < 1 and levels[readings.last] - levels[first] < MOST_BYTES / FEWEST_WINDOWS:
            part, deadline = min(1, done + 1 / READINGS_IN_A_WINDOW), spent + MOST_SECONDS_UNREAD
            while done < part and spent < deadline:
                spent += self._timed_step()
                calls += 1
                done = progress(calls, spent)
            level = self._read()
            readings.add(readings.calls[first] + calls, level)
        readings.end_window()

    def _timed_step(self) -> float:
        started = self._clock()
        self._step()
        seconds = self._clock() - started
        self._quickest = min(self._quickest, max(seconds, 1e-9))
        return seconds

    def _rates(self) -> list[float]:
        """Returns the rates between the middles of windows, which evens out uneven growth."""
        middles = [(fmean(w.calls[1:]), fmean(w.levels[1:])) for w in self._readings.windows()]
        return [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(middles)]

    def _growth(self, rate: float) -> Growth:
        return Growth(float(f"{rate:.3g}"), [window.length for window in self._readings.windows()])
