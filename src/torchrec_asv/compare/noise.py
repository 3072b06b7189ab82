"""The one model of noise: a couple's log ratio is the change, its round's luck and its own.

A couple is two pairs of processes, in which each side starts first once. The couples of a round
descend from the same two imports. docs/method.md explains it, and tests/test_replay.py checks it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple


class Spread(NamedTuple):
    """A standard deviation of log ratios, and how many observations it is worth."""

    size: float
    weight: float


class Noise(NamedTuple):
    """What is known of one case's noise on one machine."""

    couple: Spread
    round: Spread


@dataclass(frozen=True)
class Model:
    """Every constant of the model and of its sequential test."""

    # Of a case that was never timed here: about the largest that the recorded cases show.
    unknown: Noise = Noise(couple=Spread(0.01, 2), round=Spread(0.005, 4))  # noqa: RUF009
    # Earlier runs are worth at most this many observations, since a machine's load changes.
    memory: float = 6
    # A few quiet runs must not make the next one sure of anything.
    least_spread: float = 0.0025
    # A case whose couples spread by more gets longer slices and runs. Quiet ones would lose time.
    noisy_couple: float = 0.015
    # The runs grow with its variance, up to this factor.
    most_lengthening: float = 4
    # The host's states affect unlike code differently. This error is added per e-fold of a ratio.
    distance_error: float = 0.02
    # Of all the comparisons of a run together, if each were as large as half the threshold.
    false_alarm_rate: float = 0.05
    # Each look at the data is a chance of a false alarm. Close looks repeat each other.
    looks: int = 4
    # A round shows its own spread only from two couples on.
    fewest_couples: int = 2
    # One import's luck has read as 13%. So a change takes so many rounds, unless it is far larger.
    rounds_for_a_change: int = 3
    beyond_doubt: float = 1.25
    # At this part of the threshold each way, an open verdict means a change of about that size.
    finest: float = 1 / 3
    # A change that is reported is known to this part of its size, or to half the threshold.
    part_of_a_change: float = 1 / 8
    # An open verdict gets these seconds, or in `diff` these couples, and more while it is vague.
    most_couples: int = 30
    most_seconds: float = 60
    patience_when_vague: float = 3
    # A single round is for a size, and not for a verdict.
    most_couples_once: int = 5


MODEL = Model()


class Fit(NamedTuple):
    """A log ratio with its standard error, and the case's noise as it is now known."""

    centre: float
    error: float
    freedom: float
    noise: Noise


def fit(rounds: Sequence[Sequence[float]], known: Noise) -> Fit:
    """Fits the model to the pairs' ratios. A round weighs by how well it knows the change."""
    couples = list(map(couples_of, rounds))
    means = list(map(fmean, couples))
    squares = sum((x - mean) ** 2 for own, mean in zip(couples, means, strict=True) for x in own)
    couple = _pooled(known.couple, squares, sum(len(own) - 1 for own in couples))
    within = [couple.size**2 / len(own) for own in couples]
    weights = [1 / (known.round.size**2 + variance) for variance in within]
    centre = fmean(means, weights)
    # Rounds that disagree by more than was expected widen the error, and the reverse.
    surprise = sum(w * (mean - centre) ** 2 for w, mean in zip(weights, means, strict=True))
    scale = _pooled(Spread(1, known.round.weight), surprise, len(means) - 1)
    luck = scale.size**2 * len(means) / sum(weights) - fmean(within, weights)
    own_part = fmean(within, weights) * sum(weights) / len(means)
    own_part = min(1, own_part / scale.size**2)
    # Satterthwaite's rule: the error is as sure as the larger of its two parts.
    freedom = 1 / (own_part**2 / couple.weight + (1 - own_part) ** 2 / scale.weight)
    noise = Noise(couple, Spread(math.sqrt(max(luck, 0)), scale.weight))
    return Fit(centre, scale.size / math.sqrt(sum(weights)), freedom, noise)


def remembered(noise: Noise, model: Model = MODEL) -> Noise:
    """Gives what a later run may assume."""
    return Noise(
        *(Spread(max(s.size, model.least_spread), min(s.weight, model.memory)) for s in noise)
    )


def couples_in_a_round(noise: Noise, start_cost: float, model: Model = MODEL) -> float:
    """Gives the size from which another round tells more for its time than another couple.

    `start_cost` is the time that it takes to start a round, in couples.
    """
    luck = max(noise.round.size, model.least_spread)
    return max(model.fewest_couples, noise.couple.size / luck * math.sqrt(start_cost))


def couples_of(ratios: Sequence[float]) -> list[float]:
    """Returns each couple's mean log ratio. The side that starts second reads up to 1% faster."""
    return [fmean(map(math.log, ratios[at : at + 2])) for at in range(0, len(ratios), 2)]


def _pooled(known: Spread, squares: float, count: float) -> Spread:
    weight = known.weight + count
    return Spread(math.sqrt((known.weight * known.size**2 + squares) / weight), weight)
