"""The worker's functions, named for `Worker.call` without importing them.

Most of them import torch, which the controlling process never does. So a type checker and an
editor see the real modules here, while at run time `remote.timing.start` is only its own name.
"""

from typing import TYPE_CHECKING, TypeVar

import msgspec

T = TypeVar("T")


def received(value: T, kind: type[T]) -> T:
    """Rebuilds a worker's value as the `kind` that it sent: JSON turns records into lists."""
    return msgspec.convert(value, kind)


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, function: str) -> str:
        return f"{self._name}.{function}"


if TYPE_CHECKING:
    from torchrec_asv.worker.cases import discovery, renewal, seeds, sizing, subject
    from torchrec_asv.worker.instruments import (
        chrome_trace,
        counts,
        debugging,
        hooked_counts,
        instructions,
        kernel_figures,
        leaks,
        memory,
        operators,
        outputs,
        profile,
        timing,
        tracing,
    )
    from torchrec_asv.worker.runtime import forks, inputs, loading

__all__ = [
    "chrome_trace",
    "counts",
    "debugging",
    "discovery",
    "forks",
    "hooked_counts",
    "inputs",
    "instructions",
    "kernel_figures",
    "leaks",
    "loading",
    "memory",
    "operators",
    "outputs",
    "profile",
    "renewal",
    "seeds",
    "sizing",
    "subject",
    "timing",
    "tracing",
]

if not TYPE_CHECKING:
    globals().update({name: _Module(name) for name in __all__})
