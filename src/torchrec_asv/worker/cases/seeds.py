"""Seeding every generator, and shifting the seeds that a benchmark sets itself."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

# A prime, so that a shifted seed does not meet another that the benchmark sets.
STEP = 1_000_003
SEEDS = 2**32


def seed_all(seed: int) -> None:
    """Seeds the global generators, so that both sides draw the same weights and inputs."""
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)


class ShiftedSeeds:
    """From now on, a fixed seed in this process gives other numbers after each `advance`."""

    def __init__(self) -> None:
        self._shift, self._is_used = 0, False
        self._states: object = None
        shifted = self._shifted

        class Generator(torch.Generator):
            def manual_seed(self, seed: int) -> Any:
                return super().manual_seed(shifted(seed))

        torch.Generator = Generator
        change_seeds(shifted)

    def advance(self) -> None:
        self._shift += STEP
        seed_all(0)
        self._is_used, self._states = False, _states()

    @property
    def has_drawn(self) -> bool:
        """Whether anything was seeded or drawn since the last `advance`."""
        return self._is_used or _states() != self._states

    def _shifted(self, seed: Any) -> Any:
        self._is_used = True
        return (seed + self._shift) % SEEDS if isinstance(seed, int) else seed


def change_seeds(change: Callable[[Any], Any]) -> None:
    """From now on, passes every seed of a global generator through the function."""

    def changing(function: Callable[..., Any]) -> Callable[..., Any]:
        def with_changed_seed(*given: Any, **named: Any) -> Any:
            changed = {name: change(value) for name, value in named.items()}
            return function(*map(change, given[:1]), *given[1:], **changed)

        return with_changed_seed

    functions = (random, "seed"), (torch, "manual_seed"), (np.random, "seed")
    for module, name in (*functions, (np.random, "default_rng")):
        setattr(module, name, changing(getattr(module, name)))


def _states() -> object:
    numpy_state: Any = np.random.get_state()
    of_numpy = numpy_state[1].tobytes(), numpy_state[2]
    return random.getstate(), torch.get_rng_state().numpy().tobytes(), of_numpy
