"""KeyedJaggedTensors over the seeded inputs."""

import functools
from collections.abc import Callable
from typing import Any

from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

from ._compat import require_variable_batch
from ._inputs import Jagged, jagged, jagged_bytes, variable_jagged
from ._modes import translated, warmed


def new_kjt(data: Jagged) -> KeyedJaggedTensor:
    """A KJT that has computed and cached nothing yet."""
    return KeyedJaggedTensor(keys=data.keys, values=data.values, lengths=data.lengths)


def data_in_mode(mode: str, keys: int, batch: int, pooling: float) -> Jagged:
    if mode != "variable":
        return jagged(keys, batch, pooling)
    require_variable_batch()
    return variable_jagged(keys, batch, pooling)


def kjt_in_mode(mode: str, data: Jagged) -> KeyedJaggedTensor:
    if mode != "variable":
        return new_kjt(data)
    return KeyedJaggedTensor(
        keys=data.keys,
        values=data.values,
        lengths=data.lengths,
        stride_per_key_per_rank=[[stride] for stride in data.strides],
    )


class _Operation:
    """A function of KJTs: eager, scripted, compiled, or eager with a batch size per key."""

    tier = "full"
    param_names = ["keys", "batch", "pooling", "mode"]
    choices = {"mode": ["eager", "script", "compile", "variable"]}
    bytes_needed = staticmethod(jagged_bytes)

    def synced(self, keys: int, batch: int, pooling: float, mode: str) -> KeyedJaggedTensor:
        self.data = data_in_mode(mode, keys, batch, pooling)
        return kjt_in_mode(mode, self.data).sync()

    def prepare(self, mode: str, function: Callable[..., Any], *arguments: Any) -> None:
        runner = function if mode in ("eager", "variable") else translated(mode, function)
        # Warming also fills the caches of the arguments, so that all timed calls are alike.
        self.run = functools.partial(warmed(runner, lambda: arguments), *arguments)
