"""What the causes of a change in time and in memory have in common."""

from collections.abc import Iterable, Mapping
from math import copysign
from typing import NamedTuple, TypeVar

from torchrec_asv.core.explanation_records import Amounts

CAUSES_KEPT = 25
# A cause amounts to this much of the change, and of the whole.
LEAST_OF_CHANGE, LEAST_OF_WHOLE = 0.03, 0.002

# The two sides, as indices of a pair.
BASE, HEAD = 0, 1

K = TypeVar("K")


class Measured(NamedTuple):
    """The paired measurement. It `is_sure` if it has a verdict of a change."""

    values: Amounts
    is_sure: bool = True

    @property
    def gain(self) -> float:
        return self.values[1] - self.values[0]

    @property
    def least(self) -> float:
        return max(LEAST_OF_CHANGE * abs(self.gain), LEAST_OF_WHOLE * min(self.values))

    def worth_showing(self, gains: Mapping[K, float], own: Mapping[K, float]) -> list[K]:
        """Picks the causes to show, or none if together they contradict the change.

        Those that go the change's way come first. They rank by their `own` gains, which leave out
        what results from another cause.
        """
        large = [key for key, gain in gains.items() if abs(gain) >= self.least]
        sign = copysign(1, self.gain) if self.is_sure and self.gain else 0
        ranked = sorted(large, key=lambda key: (sign * gains[key] < 0, -abs(own[key])))
        kept = set(sorted(large, key=lambda key: -abs(gains[key]))[:CAUSES_KEPT])
        if sign and sign * sum(gains[key] for key in kept) < self.least:
            return []
        return [key for key in ranked if key in kept]


def larger_side(gain: float) -> int:
    return HEAD if gain > 0 else BASE


def shifted(profiled: Iterable[float], gain: float) -> Amounts:
    """Returns two amounts that differ by `gain`, from the smaller one as it was profiled."""
    least = _short(min(profiled))
    return (least, least + _short(gain)) if gain > 0 else (least + _short(-gain), least)


def short(pair: Iterable[float]) -> Amounts:
    base, head = map(_short, pair)
    return base, head


def _short(value: float) -> float:
    return float(round(value) if abs(value) >= 1000 else f"{value:.4g}")
