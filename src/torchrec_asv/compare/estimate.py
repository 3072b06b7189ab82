"""From one ratio per process pair to an estimate with an interval."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

import mpmath

from torchrec_asv.compare.noise import MODEL, Fit, Model, Noise, fit
from torchrec_asv.core.interval import Interval

DISTANCE_MARGIN = NormalDist().inv_cdf(0.975) * MODEL.distance_error


def normal_margin(confidence: float) -> float:
    """The half-width of an interval, in standard errors."""
    return NormalDist().inv_cdf((1 + confidence) / 2)


def widening_to(confidence: float) -> float:
    """Returns how much wider than a stored 95% interval one at this confidence is."""
    return normal_margin(confidence) / normal_margin(0.95)


@cache
def student_margin(confidence: float, freedom: int) -> float:
    """The same, where the error is itself estimated with so many degrees of freedom."""
    exact = mpmath.mp.clone()  # It changes its precision as it works, and lanes are threads.

    def excess(log_margin: float) -> float:
        limit = freedom / (freedom + exact.exp(2 * log_margin))
        tails = exact.betainc(freedom / 2, 0.5, 0, limit, regularized=True)
        return float(exact.log(tails / (1 - confidence)))

    start = math.log(normal_margin(confidence))
    return math.exp(exact.findroot(excess, start, tol=1e-12))


def estimate(samples: Sequence[float], noise: Noise = MODEL.unknown) -> Interval:
    """Gives the middle of one round's samples, with its 95% interval."""
    return _interval(fit([samples], noise), 0.95, other_error=0)


def ratio_interval(found: Fit, confidence: float = 0.95, model: Model = MODEL) -> Interval:
    """The further two sides are apart, the less alike the host treats them."""
    return _interval(found, confidence, model.distance_error * found.centre)


def estimate_ratio(*rounds: Sequence[float], noise: Noise = MODEL.unknown) -> Interval:
    return ratio_interval(fit(rounds, noise))


def _interval(found: Fit, confidence: float, other_error: float) -> Interval:
    own = student_margin(confidence, round(found.freedom)) * found.error
    margin = math.hypot(own, normal_margin(confidence) * other_error)
    return Interval(*(math.exp(found.centre + side * margin) for side in (0, -1, 1)))


def with_distance_error(ratio: Interval, links: Sequence[float] = ()) -> Interval:
    """For a 95% interval of two stored times' ratio. `links` are ratios that it went through."""
    distance = max(abs(math.log(ratio.value)), math.hypot(*map(math.log, links)))
    margin = math.exp(DISTANCE_MARGIN * distance)
    return ratio.over(Interval(1, 1 / margin, margin))
