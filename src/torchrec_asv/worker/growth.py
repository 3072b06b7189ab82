"""Telling a leak from a cache that fills, and from memory that only comes and goes."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from .long_job import FOLLOWED_CALLS, MOST_FOLLOWED_SECONDS, calls_to_follow

FIRST_WINDOW_SECONDS, WIDENING = 0.05, 1.5
# What still grows after all of these is a leak. A cache that has stopped by then is not.
PATIENCE_SECONDS, ENOUGH_WINDOWS = 3.0, 6
# Growth is sure once a window lies wholly above the one before the last.
FEWEST_WINDOWS = 3
MOST_BYTES = 2**30
LEAST_BYTES_PER_CALL = 8
READINGS_IN_A_WINDOW, MOST_SECONDS_UNREAD = 6, 0.25


class Growth(NamedTuple):
    """`windows` has the calls in each window that it took to find the rate."""

    bytes_per_call: float
    windows: list[int]


class _Window(NamedTuple):
    """For each reading, the calls so far and the bytes. The first ended the window before."""

    calls: list[int]
    levels: list[int]

    @property
    def length(self) -> int:
        return self.calls[-1] - self.calls[0]

    @property
    def is_flat(self) -> bool:
        return max(self.levels) - min(self.levels) < LEAST_BYTES_PER_CALL * self.length


class Watch:
    """Makes calls in windows, and reads the allocated bytes several times in each."""

    def __init__(
        self,
        step: Callable[[], object],
        read: Callable[[], int],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._step, self._read, self._clock = step, read, clock
        self._windows: list[_Window] = []
        self._quickest = math.inf

    def find_leak(self, sees_rare_calls: bool) -> Growth:
        """It ends at the first window in which nothing moves, which is usual."""
        started, windows = self._clock(), self._windows

        def least_calls() -> int:
            return max(2, calls_to_follow(self._quickest) if sees_rare_calls else 0)

        while True:
            seconds = FIRST_WINDOW_SECONDS * WIDENING ** len(windows)
            self._add_window(lambda calls, spent, s=seconds: min(calls / least_calls(), spent / s))  # type: ignore[misc]
            if windows[-1].is_flat:
                return self._growth(0)
            if len(windows) < FEWEST_WINDOWS:
                continue
            rates = self._rates()
            is_above = min(windows[-1].levels) > max(windows[-3].levels)
            if not is_above or rates[-1] < LEAST_BYTES_PER_CALL:
                return self._growth(0)
            if self._has_seen_enough(self._clock() - started):
                # A cache that takes random keys fills ever more slowly.
                return self._growth(rates[-1] if rates[-1] > median(rates) / 2 else 0)

    def repeat(self, windows: Sequence[int]) -> Growth:
        """Gives the rate over the same calls in which another process was seen to leak."""
        for length in windows:
            self._add_window(
                lambda calls, spent, n=length: max(calls / n, spent / MOST_FOLLOWED_SECONDS)  # type: ignore[misc]
            )
        return self._growth(self._rates()[-1])

    def _has_seen_enough(self, seconds: float) -> bool:
        windows = self._windows
        is_long = len(windows) >= ENOUGH_WINDOWS or windows[0].length >= FOLLOWED_CALLS
        is_huge = windows[-1].levels[-1] - windows[0].levels[0] > MOST_BYTES
        return is_huge or (is_long and seconds >= PATIENCE_SECONDS)

    def _add_window(self, progress: Callable[[int, float], float]) -> None:
        """`progress` says from the calls and their seconds which part of the window is done."""
        last = self._windows[-1] if self._windows else _Window([0], [self._read()])
        window = _Window(last.calls[-1:], last.levels[-1:])
        calls, spent, done = 0, 0.0, 0.0
        while done < 1 and window.levels[-1] - window.levels[0] < MOST_BYTES / FEWEST_WINDOWS:
            part, deadline = min(1, done + 1 / READINGS_IN_A_WINDOW), spent + MOST_SECONDS_UNREAD
            while done < part and spent < deadline:
                spent += self._timed_step()
                calls += 1
                done = progress(calls, spent)
            window.calls.append(window.calls[0] + calls)
            window.levels.append(self._read())
        self._windows.append(window)

    def _timed_step(self) -> float:
        started = self._clock()
        self._step()
        seconds = self._clock() - started
        self._quickest = min(self._quickest, max(seconds, 1e-9))
        return seconds

    def _rates(self) -> list[float]:
        """From the middle of each window to that of the next, which evens out what is uneven."""
        middles = [(fmean(w.calls[1:]), fmean(w.levels[1:])) for w in self._windows]
        return [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(middles)]

    def _growth(self, rate: float) -> Growth:
        return Growth(float(f"{rate:.3g}"), [window.length for window in self._windows])
