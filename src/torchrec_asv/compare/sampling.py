"""Paired timing: two processes on one core take turns, so what the host does hits both."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import fmean, median

from torchrec_asv.compare.estimate import estimate
from torchrec_asv.compare.noise import MODEL, Noise, Spread
from torchrec_asv.compare.rising import may_rise, rise_per_turn
from torchrec_asv.core.records import Case, Manner

# Raise this when values stop being comparable with stored ones. It starts a new epoch.
METHOD_VERSION = 2


@dataclass(frozen=True)
class Sampling:
    """How many process pairs a round takes: until `precision`, or for `seconds` beyond the first.

    A case that `is_closest` to an edit is followed for long enough to see its rare calls. `noise`
    is the case's own, and `manner` what earlier pairs have shown of how to take them. With `flush`,
    the processor's caches are emptied before each call.
    """

    min_pairs: int = 4
    max_pairs: int = 30
    precision: float = 0.01
    seconds_per_pair: tuple[float, float] = (0.06, 0.15)
    seconds: float = 2.5
    is_closest: bool = False
    noise: Noise = MODEL.unknown
    manner: Manner | None = None
    flush: bool = False

    @property
    def is_noisy(self) -> bool:
        return self.noise.couple.size > MODEL.noisy_couple

    def short_run(self) -> "Sampling":
        """Gives a noisy case more turns, which cost less than more processes.

        Its pairs cannot tell when to stop: their error comes from a few slices far from the rest.
        """
        if not self.is_noisy:
            return self
        factor = min((self.noise.couple.size / MODEL.noisy_couple) ** 2, MODEL.most_lengthening)
        seconds = factor * self.seconds_per_pair[1]
        return replace(self, seconds_per_pair=(seconds, seconds))

    def sees_rare_calls(self, case: Case) -> bool:
        """Says whether the case is followed that long. A user's script is, as it is their job."""
        return (self.is_closest or bool(case.benchmark.script)) and not case.benchmark.runs_once


# Returns the cost and the wall time per call of one slice.
TakeSlice = Callable[[], Sequence[float]]
# Starts a slice, and returns what waits for its end.
BeginSlice = Callable[[], TakeSlice]
Clock = Callable[[], float]
_Slices = list[list[Sequence[float]]]

MIN_ROUNDS = 6
SLOW_CALL_SECONDS = 0.03


@dataclass(frozen=True)
class Sample:
    """The mean call of each side, from one process of each.

    `typical` is the ratio of the usual slices, where a side that runs alone has its own mean for a
    base. `rise` is what each turn added to the ratio, as a part of the first.
    """

    costs: list[float]
    walls: list[float]
    typical: float = 1.0
    rise: float = 0
    may_rise: bool = False

    @property
    def ratio(self) -> float:
        """The first side's cost over the last side's."""
        return self.costs[0] / self.costs[-1]

    @property
    def gap(self) -> float:
        """The logarithm of the mean call's ratio over the typical one's."""
        return math.log(self.ratio / self.typical)


def take_turns(
    sides: Sequence[TakeSlice],
    sampling: Sampling,
    clock: Clock = time.monotonic,
    least_turns: int = 0,
) -> Sample:
    """Times the sides in strict turns, so each slice finds the caches as the other left them."""
    order = random.sample(range(len(sides)), len(sides))
    slices: _Slices = [[] for _ in sides]
    started = clock()
    while True:
        for index in order:
            slices[index].append(sides[index]())
        spent = clock() - started
        if spent < sampling.seconds_per_pair[0] or len(slices[0]) < least_turns:
            continue
        costs = [[cost for cost, _ in side] for side in slices]
        logs = _log_ratios(costs, order[0])
        # Of a test, the cost is only that of the edited functions.
        is_slow = max(min(wall for _, wall in side) for side in slices) > SLOW_CALL_SECONDS
        if (is_slow or len(costs[0]) >= MIN_ROUNDS) and _is_enough(logs, spent, sampling):
            break
    quarter = len(logs) // 4
    typical = math.exp(fmean(logs[quarter : len(logs) - quarter]))
    if len(sides) == 1:
        typical /= fmean(costs[0])
    return _summed(slices, typical)


def run_at_once(
    sides: Sequence[BeginSlice], sampling: Sampling, clock: Clock, least_turns: int = 0
) -> Sample:
    """Times both sides at once. The kernel switches between them, also in the middle of a call."""
    order = random.sample(range(len(sides)), len(sides))
    slices: _Slices = [[] for _ in sides]
    deadline = clock() + sampling.seconds_per_pair[1]
    while len(slices[0]) < max(1, least_turns) or clock() < deadline:
        for index, wait in [(index, sides[index]()) for index in order]:
            slices[index].append(wait())
        order.reverse()
    return _summed(slices, median(head[0] / base[0] for head, base in zip(*slices, strict=True)))


def _summed(slices: _Slices, typical: float) -> Sample:
    costs = [fmean(cost for cost, _ in side) for side in slices]
    walls = [fmean(wall for _, wall in side) for side in slices]
    ratios = [head[0] / base[0] for head, base in zip(slices[0], slices[-1], strict=True)]
    return Sample(costs, walls, typical, rise_per_turn(ratios), may_rise(ratios))


def _log_ratios(costs: list[list[float]], starter: int) -> list[float]:
    """Returns the sorted log ratios of each slice to both its neighbours, which cancels drift."""
    if len(costs) == 1:
        return sorted(map(math.log, costs[0]))
    head, base = costs
    across_rounds = zip(head[1:], base, strict=False)
    if starter == 1:
        across_rounds = zip(head, base[1:], strict=False)
    return sorted(math.log(a / b) for a, b in chain(zip(head, base, strict=True), across_rounds))


def _is_enough(logs: list[float], spent: float, sampling: Sampling) -> bool:
    _, longest = sampling.seconds_per_pair
    if len(logs) < MIN_ROUNDS:
        return spent >= longest
    quartile_range = logs[len(logs) * 3 // 4] - logs[len(logs) // 4]
    # Neighbouring ratios share a slice, so only every second one counts as independent.
    error = 0.8 * quartile_range / math.sqrt(len(logs) / 2)
    return spent >= longest or error <= sampling.precision


def sample_adaptively(
    take_sample: Callable[[int], Sample], sampling: Sampling, clock: Clock = time.monotonic
) -> list[Sample]:
    """Takes one round, in couples. It sees the spread and never the effect, so it adds no alarm."""
    deadline, samples = clock() + sampling.seconds, list[Sample]()
    # No number of couples could average the round's own luck away.
    noise = sampling.noise._replace(round=Spread(0, sampling.noise.round.weight))

    def is_enough() -> bool:
        if len(samples) < sampling.min_pairs:
            return False
        values = [sample.ratio if len(sample.costs) > 1 else sample.costs[0] for sample in samples]
        return clock() > deadline or estimate(values, noise).half_width <= sampling.precision

    while len(samples) + 2 <= sampling.max_pairs and not is_enough():
        samples += [take_sample(len(samples)), take_sample(len(samples) + 1)]
    return samples
