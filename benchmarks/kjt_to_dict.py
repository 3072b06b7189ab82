"""Splitting a KJT into one JaggedTensor per key."""

from typing import Any

from torchrec.sparse.jagged_tensor import JaggedTensor, KeyedJaggedTensor

from ._checks import bags_of, check_jagged_dict
from ._inputs import jagged, jagged_bytes
from ._kjt import new_kjt
from ._modes import in_mode


def _to_dict(kjt: KeyedJaggedTensor) -> dict[str, JaggedTensor]:
    tensors: dict[str, JaggedTensor] = kjt.to_dict()
    return tensors


def _arguments(keys: int, batch: int, pooling: float) -> tuple[KeyedJaggedTensor]:
    return (new_kjt(jagged(keys, batch, pooling)).sync(),)


class _ToDict:
    param_names = ["keys", "batch", "pooling", "mode"]
    choices = {"mode": ["eager", "script", "compile"]}
    bytes_needed = staticmethod(jagged_bytes)
    number = 1  # A KJT caches its dict.

    def setup(self, keys: int, batch: int, pooling: float, mode: str) -> None:
        self.to_dict = in_mode(mode, _to_dict, _arguments, keys, batch, pooling)
        (self.kjt,) = _arguments(keys, batch, pooling)

    def check_output(self, output: Any, keys: int, batch: int, pooling: float, _: str) -> None:
        check_jagged_dict(output, bags_of(jagged(keys, batch, pooling)))


class ToDict(_ToDict):
    """Unsharded embedding modules start every forward pass with `to_dict`."""

    params = [[500], [16], [5], ["eager", "script"]]

    def time_to_dict(self, *_: object) -> Any:
        return self.to_dict(self.kjt)


class LargeBatch(ToDict):
    """At a large batch, `to_dict` should cost one pass over the lengths and copy no ids."""

    # At ten times this batch, the time depends on where the buffers lie, by 5% between runs.
    params = [[128], [1024], [10], ["eager"]]


class Memory(_ToDict):
    """`to_dict` should allocate offsets, and nothing the size of the ids."""

    params = [[128], [10240], [1], ["eager"]]

    peakmem_to_dict = ToDict.time_to_dict
