"""The other ways to a synced KJT."""

from typing import Any

import torch
from torchrec.sparse.jagged_tensor import JaggedTensor, KeyedJaggedTensor

from ._checks import bags_of, check_equal, check_kjt
from ._compat import require_method, scriptable
from ._inputs import jagged, running_sum
from ._kjt import _Operation, data_in_mode, kjt_in_mode


class _Source(_Operation):
    def check_output(self, output: Any, *_: object) -> None:
        check_kjt(output, bags_of(self.data))


def _from_jt_dict(tensors: dict[str, JaggedTensor]) -> KeyedJaggedTensor:
    return KeyedJaggedTensor.from_jt_dict(tensors)


class FromJtDict(_Source):
    """Feature processors take a KJT apart and put it together again in every step."""

    params = [[500], [16], [5], ["eager", "script"]]
    choices = {"mode": ["eager", "script", "compile"]}

    def setup(self, keys: int, batch: int, pooling: float, mode: str) -> None:
        require_method(KeyedJaggedTensor, "from_jt_dict")
        with scriptable("from_jt_dict"):
            self.prepare(mode, _from_jt_dict, self.synced(keys, batch, pooling, mode).to_dict())

    def time_from_jt_dict(self, *_: object) -> Any:
        return self.run()


def _from_offsets(
    keys: list[str], values: torch.Tensor, offsets: torch.Tensor
) -> KeyedJaggedTensor:
    return KeyedJaggedTensor.from_offsets_sync(keys=keys, values=values, offsets=offsets)


class FromOffsets(_Source):
    """Columnar readers deliver offsets, from which the KJT has to work out its lengths."""

    params = [[500], [16], [5], ["eager"]]
    choices = {"mode": ["eager", "script", "compile"]}

    def setup(self, keys: int, batch: int, pooling: float, mode: str) -> None:
        self.data = data = jagged(keys, batch, pooling)
        self.prepare(mode, _from_offsets, data.keys, data.values, running_sum(data.lengths))

    def time_from_offsets_sync(self, *_: object) -> Any:
        return self.run()


class Sync(_Source):
    """`sync` brings each key's length to the host, which most other operations wait for."""

    params = [[500], [16], [5], ["eager", "variable"]]
    choices = {"mode": ["eager", "variable"]}
    number = 1  # A second `sync` has nothing to do.

    def setup(self, keys: int, batch: int, pooling: float, mode: str) -> None:
        self.data = data_in_mode(mode, keys, batch, pooling)
        self.kjt = kjt_in_mode(mode, self.data)

    def time_sync(self, *_: object) -> Any:
        return self.kjt.sync()

    def check_output(self, output: Any, *params: object) -> None:
        # Asking through the methods would compute what `sync` had left undone.
        check_equal("state after sync", output._length_per_key is not None, True)
        super().check_output(output, *params)
