"""Timing one case on a lane, in pairs of fresh processes."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean, median
from typing import Any, NamedTuple

from torchrec_asv.compare.counting import is_fresh
from torchrec_asv.compare.sampling import (
    Sample,
    Sampling,
    TakeSlice,
    run_at_once,
    sample_adaptively,
    take_turns,
)
from torchrec_asv.core.records import Case, Manner, Measurement, Side
from torchrec_asv.core.timings import spending
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError, Worker
from torchrec_asv.worker.runtime.failures import KILLED
from torchrec_asv.worker.runtime.long_job import (
    MOST_FOLLOWED_SECONDS,
    calls_to_follow,
    most_in_a_slice,
)

# The host changes state between two calls this slow, so they run at once where they can.
AT_ONCE_SECONDS = 0.01
# In a long run, each side goes on for the first time, and then up to the second for these calls.
LONG_RUN_SECONDS, LONG_RUN_CALLS = (0.5, 1.5), 64
# A gap between the mean call and the typical one, beyond this many precisions, needs long runs.
MOST_UNEVEN = 2
# A cost that rose in the long run is followed for this many times as long.
RISING_STRETCH = 4
# About what the collector takes to visit an object. It only decides whether to measure that.
USUAL_VISIT_SECONDS = 3e-7
# Below this part of a call, the sides' garbage is taken to cost the same.
LEAST_GARBAGE = 0.01
# Running and waiting processes for each core, ours included.
CROWDED_LOAD = 3
LOOPED = ". Its first call passed: with `number = 1`, each gets its own `setup`, as in asv"

_Sides = list[tuple[Target, Worker]]


def long_run_seconds(seconds_per_call: float) -> float:
    shortest, longest = LONG_RUN_SECONDS
    return min(max(shortest, LONG_RUN_CALLS * seconds_per_call), longest)


def time_case(
    lane: Lane,
    case: Case,
    head: Target,
    base: Target | None,
    sampling: Sampling,
    may_retry: bool = True,
) -> Measurement:
    """Where the base cannot run the case, the head is measured alone."""
    targets = [head, base] if base else [head]
    pairs = None
    try:
        fresh = True in [_on(side, partial(is_fresh, lane, case, side)) for side in targets]
        pairs = _Pairs(lane, case, targets, fresh, sampling, deepcopy(sampling.manner) or Manner())
        samples = pairs.take_all()
    except _SideError as failure:
        is_own = case.benchmark.is_own and not case.benchmark.script
        is_from_outside = failure.error.transient or KILLED in failure.error.reason
        if is_own and pairs and not (pairs.fresh or is_from_outside):
            failure.error.reason += LOOPED
        if failure.target is head:
            return Measurement(head=failure.error.as_side())
        if may_retry and failure.error.transient:
            lane.reimport(failure.target)
            return time_case(lane, case, head, base, sampling, may_retry=False)
        alone = time_case(lane, case, head, None, sampling)
        alone.base = failure.error.as_side()
        return alone
    sides = [
        Side(values=[s.costs[index] for s in samples], wall=[s.walls[index] for s in samples])
        for index in range(len(targets))
    ]
    return Measurement(
        head=sides[0],
        base=sides[1] if base else None,
        ratios=[sample.ratio for sample in samples] if base else [],
        typical=[sample.typical for sample in samples] if base else [],
        growth=median(sample.rise for sample in samples) / median(pairs.numbers),
        is_crowded=lane.load() > CROWDED_LOAD,
        fresh=fresh,
        number=min(pairs.numbers),
        manner=pairs.manner,
    )


class _Pace(NamedTuple):
    calls_in_a_slice: int
    seconds_per_call: float


def _turns_to_follow(paces: list[_Pace]) -> int:
    """Returns the turns in which each side that can afford it makes the calls of a long job."""
    turns = max(math.ceil(calls_to_follow(seconds) / calls) for calls, seconds in paces)
    # Beside a far slower side, they would take too long, and tell nothing new.
    longest_slice = max(calls * seconds for calls, seconds in paces)
    return turns if turns * longest_slice <= 2 * MOST_FOLLOWED_SECONDS else 0


class _SideError(Exception):
    def __init__(self, target: Target, error: CaseError) -> None:
        self.target = target
        self.error = error


def _on(target: Target, action: Callable[[], Any]) -> Any:
    try:
        return action()
    except CaseError as error:
        raise _SideError(target, error) from None


@dataclass
class _Pairs:
    """`numbers` has the calls in each head's slice."""

    lane: Lane
    case: Case
    targets: list[Target]
    fresh: bool
    sampling: Sampling
    manner: Manner
    numbers: list[int] = field(default_factory=list)

    def take_all(self) -> list[Sample]:
        clock, manner = self.lane.clock, self.manner
        first = None if self.sampling.manner else self._find_manner()
        take = partial(self._take, is_long=manner.is_long)
        if len(self.targets) > 1 and manner.are_busy and manner.are_slow:
            samples = sample_adaptively(partial(take, is_at_once=True), self.sampling, clock)
            # The rival would have stretched a thread or a process that a call waited for.
            if manner.are_busy:
                return samples
        return sample_adaptively(
            lambda i: take(i) if i or not first else first, self.sampling, clock
        )

    def _find_manner(self) -> Sample:
        """The first pair is a long run in turns, and shows how the others must be taken."""
        manner, first = self.manner, self._take(0, is_long=True)
        if first.rise or (first.may_rise and self.sampling.sees_rare_calls(self.case)):
            usual = len(self.targets) * long_run_seconds(max(first.walls))
            manner.stretched = min(RISING_STRETCH * usual, MOST_FOLLOWED_SECONDS)
            manner.gaps.clear()
            first = self._take(0, is_long=True)
            manner.stretched = manner.stretched if first.rise else 0
        # Short runs would miss whatever has set its mean call apart from its typical one.
        manner.is_long = bool(first.rise) or self._is_uneven(first.gap)
        manner.are_slow = min(first.costs) > AT_ONCE_SECONDS
        return first

    def _is_uneven(self, gap: float) -> bool:
        return abs(gap) > MOST_UNEVEN * self.sampling.precision

    def _follows_rare_calls(self) -> bool:
        """A rare call shows in every pair that is long enough, where the host's blows even out."""
        is_open = not self.manner.gaps or self._is_uneven(fmean(self.manner.gaps))
        return is_open and self.sampling.sees_rare_calls(self.case)

    def _take(self, index: int, is_long: bool, is_at_once: bool = False) -> Sample:
        with ExitStack() as on_error:
            workers, closers, by_side = {}, [], {}
            # The process that sets up second reads faster on memory-bound cases.
            for side, target in list(enumerate(self.targets))[:: -1 if index % 2 else 1]:
                closer = on_error.enter_context(ExitStack())
                forked = self.lane.worker(target, self.case)
                workers[side] = worker = _on(target, partial(closer.enter_context, forked))
                start = partial(worker.call, remote.timing.start, fresh=self.fresh)
                with spending("setup"):
                    by_side[side] = _Pace(*_on(target, start))
                closers.append(partial(_on, target, closer.close))
            sides = [(target, workers[side]) for side, target in enumerate(self.targets)]
            paces = self._even_out(sides, [by_side[side] for side in range(len(sides))])
            self.numbers.append(paces[0].calls_in_a_slice)
            shortest, longest = self.sampling.seconds_per_pair
            turns = 0
            if is_long:
                slowest = max(pace.seconds_per_call for pace in paces)
                shortest = longest = self.manner.stretched or len(sides) * long_run_seconds(slowest)
                turns = _turns_to_follow(paces) if self._follows_rare_calls() else 0
            sampling = replace(self.sampling, seconds_per_pair=(shortest, longest))
            sample = (self._at_once if is_at_once else self._in_turns)(sides, sampling, turns)
            sample = self._with_garbage(sample, sides)
            if turns:
                self.manner.gaps.append(sample.gap)
            if min(sample.costs) > AT_ONCE_SECONDS or is_at_once:
                for target, worker in sides:
                    self.manner.are_busy &= _on(
                        target, partial(worker.call, remote.timing.is_own_work)
                    )
            for close in closers:
                close()
            return sample

    def _even_out(self, sides: _Sides, paces: list[_Pace]) -> list[_Pace]:
        """A slice's first call finds the caches cold, so a dear `setup` shortens both sides'."""
        if not self.fresh:
            return paces
        dearest = max(
            _on(t, partial(worker.call, remote.timing.setup_seconds)) for t, worker in sides
        )
        most = most_in_a_slice(dearest)
        for (target, worker), pace in zip(sides, paces, strict=True):
            if pace.calls_in_a_slice > most:
                _on(target, partial(worker.call, remote.timing.shorten_slices, calls=most))
        return [_Pace(min(calls, most), seconds) for calls, seconds in paces]

    def _with_garbage(self, sample: Sample, sides: _Sides) -> Sample:
        """Adds the full collections that frozen imports spare, where the sides differ in them."""
        if self.manner.counts_garbage is False:
            return sample
        visits = [_on(t, partial(worker.call, remote.timing.spared_visits)) for t, worker in sides]
        if self.manner.counts_garbage is None:
            shares = [
                count * USUAL_VISIT_SECONDS / cost
                for count, cost in zip(visits, sample.costs, strict=True)
            ]
            self.manner.counts_garbage = max(shares) - min(shares) > LEAST_GARBAGE
        if not self.manner.counts_garbage:
            return sample
        target, worker = sides[0]
        seconds = _on(target, partial(worker.call, remote.timing.seconds_per_visit))
        costs = [
            max(cost + count * seconds, cost / 2)
            for count, cost in zip(visits, sample.costs, strict=True)
        ]
        charged = replace(sample, costs=costs)
        # It is spread over all calls, so it is no reason for long runs.
        return replace(charged, typical=sample.typical * charged.ratio / sample.ratio)

    def _in_turns(self, sides: _Sides, sampling: Sampling, turns: int) -> Sample:
        slicers = [partial(_on, t, partial(w.call, remote.timing.take_slice)) for t, w in sides]
        return take_turns(slicers, sampling, self.lane.clock, turns)

    def _at_once(self, sides: _Sides, sampling: Sampling, turns: int) -> Sample:
        def begin(target: Target, worker: Worker) -> TakeSlice:
            return partial(_on, target, worker.begin(remote.timing.take_slice))

        for _, worker in sides:
            worker.timeout *= len(sides)
        starters = [partial(begin, *side) for side in sides]
        return run_at_once(starters, sampling, self.lane.clock, turns)
