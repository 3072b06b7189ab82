"""Paired timing: two processes on one core take turns, so what the host does hits both."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from torchrec_asv.analysis.estimate import pairs_needed
from torchrec_asv.measure.options import Sampling

# Returns the cost and the wall time per call of one slice.
TakeSlice = Callable[[], Sequence[float]]
Clock = Callable[[], float]

MIN_ROUNDS = 4
# Calls this slow average over the host's swings by themselves.
SLOW_ROUND_SECONDS = 0.1


@dataclass(frozen=True)
class Sample:
    """One process per side. `ratio` is the first side over the last."""

    costs: list[float]
    walls: list[float]
    ratio: float


def take_turns(sides: Sequence[TakeSlice], seconds: float, clock: Clock = time.monotonic) -> Sample:
    """The order flips each round, so a steady drift favours neither side."""
    order = random.sample(range(len(sides)), len(sides))
    rounds: list[list[Sequence[float]]] = []
    started = clock()
    while True:
        slices = {index: sides[index]() for index in order}
        rounds.append([slices[index] for index in range(len(sides))])
        order.reverse()
        spent = clock() - started
        is_slow = spent / len(rounds) > SLOW_ROUND_SECONDS and _slowest(rounds) > seconds
        if is_slow or (spent >= seconds and len(rounds) >= MIN_ROUNDS and len(rounds) % 2 == 0):
            break
    columns = list(zip(*rounds, strict=True))
    return Sample(
        costs=[median(cost for cost, _ in column) for column in columns],
        walls=[median(wall for _, wall in column) for column in columns],
        ratio=median(turn[0][0] / turn[-1][0] for turn in rounds),
    )


def _slowest(rounds: list[list[Sequence[float]]]) -> float:
    return min(max(cost for cost, _ in turn) for turn in rounds)


def sample_adaptively(
    take_sample: Callable[[int], Sample], sampling: Sampling, clock: Clock = time.monotonic
) -> list[Sample]:
    samples = [take_sample(index) for index in range(sampling.min_pairs)]
    spread = [sample.ratio if len(sample.costs) > 1 else sample.costs[0] for sample in samples]
    wanted = min(sampling.max_pairs, pairs_needed(spread, sampling.precision))
    deadline = clock() + sampling.extra_seconds
    while len(samples) < wanted and clock() < deadline:
        # Two at a time, so that each side has started first equally often.
        samples += [take_sample(len(samples)), take_sample(len(samples) + 1)]
    return samples
