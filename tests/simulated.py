"""Lanes whose workers are imagined, on a fake clock. All above the workers is the real engine."""

import itertools
import math
import os
import random
import uuid
from contextlib import closing, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from torchrec_asv.pool import engine
from torchrec_asv.pool.lane_options import Options
from torchrec_asv.pool.limits import Limits
from torchrec_asv.pool.workers import CaseError


class Named(str):
    """A target."""

    stack = SimpleNamespace(interpreter="the same")


BASE, HEAD = Named("base"), Named("head")


class SimulatedLane:
    """`cost(lane, target, case)` is the true time of a call.

    The host swings 2x, each process is biased by `spread`, and each slice has noise of its own.
    All processes of one import share a bias of `import_spread`.
    """

    def __init__(self, cost, spread, seed, cores):
        self.cost, self.spread, self.cores = cost, spread, cores
        self.draw = random.Random(seed)
        self.now = 0.0
        self.generation = uuid.uuid4()
        self.import_spread, self._imports = 0, {}
        # For each process that was timed: its generation, its target and its case.
        self.processes = []
        self.is_own_work = self.runs_apart = False
        self.waiting = 0
        self.swing = 1
        # By target, the collector's visits that each call is spared.
        self.visits = {}
        # How many full collections were timed.
        self.collections = 0
        # For each process that was timed: whether it flushed the caches.
        self.flushed = []
        # The factor on a process's call, from its target and its number.
        self.habit = lambda target, call: 1
        # For each slice that ran beside another: when it began.
        self.begun = []
        self.profiled = {}
        self.folder = None

    def clock(self):
        return self.now

    def load(self):
        return 1 + self.waiting

    def reimport(self, *targets):
        self.generation = uuid.uuid4()
        self._imports.clear()

    restart = reimport

    def luck(self, *targets):
        if not self._imports:
            self.now += 0.5
        for target in targets:
            self._imports.setdefault(target, self.draw.gauss(0, self.import_spread))
        return self.generation.hex

    def primed(self, target, case):
        return SimpleNamespace(sites=None, needs_own_setup=False)

    @contextmanager
    def worker(self, target, case):
        self.processes.append((self.generation, target, case.name))
        bias = self._imports.get(target, 0) + self.draw.gauss(0, self.spread)
        cost = self.cost(self, target, case) * math.exp(bias)

        calls = itertools.count(1)

        def slice_from(start):
            host = 1 + self.swing * (int(start / 0.37) % 2)
            spent = (
                cost
                * self.habit(target, next(calls))
                * host
                * math.exp(self.draw.gauss(0, self.spread))
            )
            self.now += spent
            return spent, spent

        def call(operation, *_, **named):
            if operation == "timing.start":
                self.flushed.append(named.get("flush", False))
            if operation == "timing.seconds_per_visit":
                self.collections += 1
            if operation.startswith(("profile.", "operators.", "outputs.")):
                raise CaseError("failed", "an imagined worker has no code to look into")
            answers = {
                "timing.start": (1, 0 if self.runs_apart else cost),
                "timing.is_own_work": self.is_own_work,
                "timing.spared_visits": self.visits.get(target, 0),
                "timing.seconds_per_visit": 3e-7,
                "timing.observe": [[cost], [cost], [0], [0], [0], [0]],
            }
            return answers[operation] if operation in answers else slice_from(self.now)

        def begin(operation):
            self.begun.append(self.now)
            return partial(slice_from, self.now)

        yield SimpleNamespace(call=call, begin=begin, timeout=60)

    def end_job(self):
        pass

    begin_try = interrupt = close = end_job


@contextmanager
def simulated_engine(cost, lanes=1, spread=0.005, seed=0):
    """The lanes are in `engine.simulated`."""
    made = []
    random.seed(seed)  # The engine draws which side starts.

    def new_lane(options, cores, all_cores):
        made.append(SimulatedLane(cost, spread, seed + len(made), os.sched_getaffinity(0)))
        return made[-1]

    with (
        patch.object(engine, "Lane", new_lane),
        patch.object(engine, "_idlest_first", list),  # It would wait to see the real cores' load.
        patch.object(engine, "read_limits", lambda: Limits([[cpu] for cpu in range(lanes)])),
    ):
        started = engine.LocalEngine(Options(suite=None), "cpu", lanes)
    started.simulated, started.prepare = made, lambda stack: None
    with closing(started):
        yield started
