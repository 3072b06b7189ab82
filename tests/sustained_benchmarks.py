"""Benchmarks of `torchrec.habits`, a module that test_sustained.py adds to a clone."""

import os
import time
from pathlib import Path

import torchrec

from torchrec_asv.worker.instruments import growth

# The cache here fills within a fifth of a second.
growth.PATIENCE_SECONDS = 1


class Habit:
    params = ("rare", "garbage", "faults", "leak", "small_leak", "cache")

    def setup(self, name):
        self.call = getattr(torchrec.habits, name)

    def time_it(self, name):
        self.call()


class CoarseClock:
    def setup(self):
        exact = time.thread_time
        time.thread_time = lambda: exact() // 0.01 * 0.01

    def time_it(self):
        sum(range(150 + 850 * torchrec.habits.IS_HEAD))


class Flaky:
    def setup(self):
        marker = Path(os.environ["MARKER"])
        if torchrec.habits.IS_HEAD and not marker.exists():
            marker.touch()
            os.abort()

    def time_it(self):
        sum(range(1000))


class Value:
    params = ("zero", "nan", "samples", "infinite")

    def track_it(self, name):
        nan = float("nan")
        return {
            "zero": (0, 3),
            "nan": (nan, nan),
            "samples": (1, {"samples": [nan, nan]}),
            "infinite": (1, float("inf")),
        }[name][torchrec.habits.IS_HEAD]
