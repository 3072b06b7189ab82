"""Timing one case on a lane, in pairs of fresh processes."""

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean, median

from torchrec_asv.compare.counting import is_fresh
from torchrec_asv.compare.sampling import (
    Sample,
    Sampling,
    run_at_once,
    sample_adaptively,
    take_turns,
)
from torchrec_asv.compare.timed_sides import SideError, TimedSide, blaming, started_sides
from torchrec_asv.core.records import Case, Manner, Measurement, Side
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.worker.runtime.failures import KILLED
from torchrec_asv.worker.runtime.long_job import (
    MOST_FOLLOWED_SECONDS,
    calls_to_follow,
    most_in_a_slice,
)

# The host changes state between two calls this slow, so they run at once where they can.
AT_ONCE_SECONDS = 0.01
# The slices of a noisy case.
LONG_SLICE_SECONDS = 0.01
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
    """Times one round of pairs. Where the base cannot run the case, it times the head alone."""
    targets = [head, base] if base else [head]
    pairs = None
    try:
        fresh = _is_any_fresh(lane, case, targets)
        pairs = _Pairs(lane, case, targets, fresh, sampling, deepcopy(sampling.manner) or Manner())
        samples = pairs.take_all()
    except SideError as failure:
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


def _is_any_fresh(lane: Lane, case: Case, targets: list[Target]) -> bool:
    """Says whether a side needs a `setup` for each call. Both sides then get one."""
    fresh = False
    for target in targets:
        with blaming(target):
            fresh |= is_fresh(lane, case, target)
    return fresh


def _turns_to_follow(sides: list[TimedSide]) -> int:
    """Returns the turns in which each side that can afford it makes the calls of a long job."""
    turns = max(
        math.ceil(calls_to_follow(side.seconds_per_call) / side.calls_in_a_slice) for side in sides
    )
    # Beside a far slower side, they would take too long, and tell nothing new.
    longest_slice = max(side.calls_in_a_slice * side.seconds_per_call for side in sides)
    return turns if turns * longest_slice <= 2 * MOST_FOLLOWED_SECONDS else 0


def _even_out(sides: list[TimedSide]) -> None:
    """Shortens both sides' slices for a dear `setup`, since a slice's first call is a cold one."""
    dearest = max(side.call(remote.timing.setup_seconds) for side in sides)
    for side in sides:
        side.resize_slices(min(side.calls_in_a_slice, most_in_a_slice(dearest)))


def _lengthen(sides: list[TimedSide]) -> None:
    """Dilutes each slice's first call, which finds as much in the caches as luck has left."""
    # A side that runs apart is not warmed up. Each of its calls is a first one.
    for side in (side for side in sides if side.seconds_per_call):
        calls = round(LONG_SLICE_SECONDS / side.seconds_per_call)
        side.resize_slices(max(side.calls_in_a_slice, calls))


@dataclass
class _Pairs:
    """The pairs of processes of one round.

    `numbers` has the calls in a slice of each pair's head. `visit_share` is the cost of one visit
    by the collector, as a part of the base's call.
    """

    lane: Lane
    case: Case
    targets: list[Target]
    fresh: bool
    sampling: Sampling
    manner: Manner
    numbers: list[int] = field(default_factory=list)
    visit_share: float = 0

    def take_all(self) -> list[Sample]:
        clock, manner = self.lane.clock, self.manner
        first = None if self.sampling.manner else self._find_manner()
        take = partial(self._take, is_long=manner.is_long)
        # One side's flush would empty the caches in the middle of the other's call.
        can_overlap = len(self.targets) > 1 and not self.sampling.flush
        if can_overlap and manner.are_busy and manner.are_slow:
            samples = sample_adaptively(partial(take, is_at_once=True), self.sampling, clock)
            # The rival would have stretched a thread or a process that a call waited for.
            if manner.are_busy:
                return samples

        def in_turns(index: int) -> Sample:
            return first if first and index == 0 else take(index)

        return sample_adaptively(in_turns, self.sampling, clock)

    def _find_manner(self) -> Sample:
        """Takes the first pair as a long run in turns, and notes how the others must be taken."""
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
        """Says whether the next long run must last until a rare call has come.

        A rare call shows in every pair that is long enough, where the host's blows even out.
        """
        is_open = not self.manner.gaps or self._is_uneven(fmean(self.manner.gaps))
        return is_open and self.sampling.sees_rare_calls(self.case)

    def _take(self, index: int, is_long: bool, is_at_once: bool = False) -> Sample:
        """Times the round's pair of this index, in new processes."""
        opens_couple = index % 2 == 0
        # The process that sets up second reads faster on memory-bound cases.
        step = 1 if opens_couple else -1
        targets, flush = self.targets[::step], self.sampling.flush
        with started_sides(self.lane, self.case, targets, self.fresh, flush) as started:
            sides = started[::step]
            if self.fresh:
                _even_out(sides)
            # A long run tells rare calls from typical ones by the slices that have none.
            elif self.sampling.is_noisy and not (is_long or flush):
                _lengthen(sides)
            self.numbers.append(sides[0].calls_in_a_slice)
            sampling, turns = self._long_run(sides) if is_long else (self.sampling.short_run(), 0)
            sample = (self._at_once if is_at_once else self._in_turns)(sides, sampling, turns)
            sample = self._with_garbage(sample, sides, opens_couple)
            if turns:
                self.manner.gaps.append(sample.gap)
            if min(sample.costs) > AT_ONCE_SECONDS or is_at_once:
                for side in sides:
                    self.manner.are_busy &= side.call(remote.timing.is_own_work)
            return sample

    def _long_run(self, sides: list[TimedSide]) -> tuple[Sampling, int]:
        """Returns the sampling of a long run, and the fewest turns that it must take."""
        slowest = max(side.seconds_per_call for side in sides)
        seconds = self.manner.stretched or len(sides) * long_run_seconds(slowest)
        turns = _turns_to_follow(sides) if self._follows_rare_calls() else 0
        return replace(self.sampling, seconds_per_pair=(seconds, seconds)), turns

    def _with_garbage(self, sample: Sample, sides: list[TimedSide], opens_couple: bool) -> Sample:
        """Adds the full collections that frozen imports spare, where the sides differ in them."""
        if self.manner.counts_garbage is False:
            return sample
        visits = [side.call(remote.timing.spared_visits) for side in sides]
        if self.manner.counts_garbage is None:
            shares = [
                count * USUAL_VISIT_SECONDS / cost
                for count, cost in zip(visits, sample.costs, strict=True)
            ]
            self.manner.counts_garbage = max(shares) - min(shares) > LEAST_GARBAGE
        if not self.manner.counts_garbage:
            return sample
        # Timing a collection is dear, so a couple's second pair scales the first one's by its base.
        base_cost = sample.costs[-1]
        if opens_couple:
            self.visit_share = sides[0].call(remote.timing.seconds_per_visit) / base_cost
        seconds = self.visit_share * base_cost
        costs = [
            max(cost + count * seconds, cost / 2)
            for count, cost in zip(visits, sample.costs, strict=True)
        ]
        charged = replace(sample, costs=costs)
        # It is spread over all calls, so it is no reason for long runs.
        return replace(charged, typical=sample.typical * charged.ratio / sample.ratio)

    def _in_turns(self, sides: list[TimedSide], sampling: Sampling, turns: int) -> Sample:
        return take_turns([side.take_slice for side in sides], sampling, self.lane.clock, turns)

    def _at_once(self, sides: list[TimedSide], sampling: Sampling, turns: int) -> Sample:
        for side in sides:
            side.worker.timeout *= len(sides)
        return run_at_once([side.begin_slice for side in sides], sampling, self.lane.clock, turns)
