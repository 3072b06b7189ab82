"""An estimate with its lower and upper end."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    def over(self, base: "Interval") -> "Interval":
        """Returns the ratio of two independent estimates."""
        ratio = self.value / base.value
        below = math.hypot(math.log(self.value / self.low), math.log(base.high / base.value))
        above = math.hypot(math.log(self.high / self.value), math.log(base.value / base.low))
        return Interval(ratio, ratio / math.exp(below), ratio * math.exp(above))

    def as_cost(self, higher_is_better: bool) -> "Interval":
        """Turns a ratio so that a rise is the worse way."""
        return self.inverse() if higher_is_better else self

    def inverse(self) -> "Interval":
        return Interval(1 / self.value, 1 / self.high, 1 / self.low)

    def widened(self, times: float) -> "Interval":
        low, high = (math.pow(end / self.value, times) for end in (self.low, self.high))
        return Interval(self.value, self.value * low, self.value * high)

    @property
    def half_width(self) -> float:
        return math.log(self.high / self.low) / 2
