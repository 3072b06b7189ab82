"""KeyedJaggedTensors over the seeded inputs."""

import functools
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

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


def _new_in_mode(mode: str, is_synced: bool, *sizes: Any) -> KeyedJaggedTensor:
    kjt = kjt_in_mode(mode, data_in_mode(mode, *sizes))
    return kjt.sync() if is_synced else kjt


@functools.cache
def _lasting(function: Callable[..., Any], mode: str, is_synced: bool, *sizes: Any) -> Any:
    if mode in ("eager", "variable"):
        return function
    return warmed(translated(mode, function), lambda: (_new_in_mode(mode, is_synced, *sizes),))


class _Modes:
    """Eager, scripted, compiled, or eager with a batch size per key."""

    param_names = ["keys", "batch", "pooling", "mode"]
    choices = {"mode": ["eager", "script", "compile", "variable"]}
    bytes_needed = staticmethod(jagged_bytes)


class _Cached(_Modes):
    """A function whose result the KJT keeps, so that each call needs a new one."""

    number = 1

    def prepare(self, function: Callable[..., Any], is_synced: bool, *params: Any) -> None:
        *sizes, mode = params
        self.run = _lasting(function, mode, is_synced, *sizes)
        self.data, self.kjt = data_in_mode(mode, *sizes), _new_in_mode(mode, is_synced, *sizes)


class _Operation(_Modes):
    """A function of KJTs that can be called again and again."""

    tier = "full"

    def synced(self, keys: int, batch: int, pooling: float, mode: str) -> KeyedJaggedTensor:
        self.data = data_in_mode(mode, keys, batch, pooling)
        return kjt_in_mode(mode, self.data).sync()

    def prepare(self, mode: str, function: Callable[..., Any], *arguments: Any) -> None:
        runner = function if mode in ("eager", "variable") else translated(mode, function)
        # Warming also fills the caches of the arguments, so that all timed calls are alike.
        self.run = functools.partial(warmed(runner, lambda: arguments), *arguments)

    def setup_new_inputs(self: Any, *params: Any) -> None:
        """Leaves out the warming calls, after which the inputs would no longer be new."""
        with patch(f"{__name__}.warmed", lambda runner, _: runner):
            self.setup(*params)
