"""The other ways to a synced KJT."""

from typing import Any

import torch
from torchrec.sparse.jagged_tensor import JaggedTensor, KeyedJaggedTensor

from . import _odd_jagged
from ._checks import bags_of, check_kjt, check_synced
from ._compat import require_method, scriptable
from ._counts import LOCAL
from ._inputs import running_sum
from ._kjt import _Cached, _Operation, data_in_mode

only_counts = LOCAL


def _from_jt_dict(tensors: dict[str, JaggedTensor]) -> KeyedJaggedTensor:
    return KeyedJaggedTensor.from_jt_dict(tensors)


class FromJtDict(_Operation):
    """Feature processors take a KJT apart and put it together again in every step."""

    check_other_inputs = staticmethod(_odd_jagged.from_jt_dict)
    params = [[500], [16], [5], ["eager", "script", "variable"]]

    def setup(self, keys: int, batch: int, pooling: float, mode: str) -> None:
        require_method(KeyedJaggedTensor, "from_jt_dict")
        with scriptable("from_jt_dict"):
            self.prepare(mode, _from_jt_dict, self.synced(keys, batch, pooling, mode).to_dict())

    def time_from_jt_dict(self, *_: object) -> Any:
        return self.run()

    def check_output(self, output: Any, *_: object) -> None:
        check_kjt(output, bags_of(self.data))


class FromJtDictLargeBatch(FromJtDict):
    """At a large batch, `from_jt_dict` should copy each id once."""

    params = [[128], [1024], [10], ["eager"]]

    peakmem_from_jt_dict = FromJtDict.time_from_jt_dict


def _from_offsets(
    keys: list[str], values: torch.Tensor, offsets: torch.Tensor
) -> KeyedJaggedTensor:
    return KeyedJaggedTensor.from_offsets_sync(keys=keys, values=values, offsets=offsets)


def _from_variable_offsets(
    keys: list[str], values: torch.Tensor, offsets: torch.Tensor, strides: list[list[int]]
) -> KeyedJaggedTensor:
    return KeyedJaggedTensor.from_offsets_sync(
        keys=keys, values=values, offsets=offsets, stride_per_key_per_rank=strides
    )


class FromOffsets(_Operation):
    """Columnar readers deliver offsets, from which the KJT has to work out its lengths."""

    check_other_inputs = staticmethod(_odd_jagged.construction)
    params = [[500], [16], [5], ["eager", "script"]]

    def setup(self, keys: int, batch: int, pooling: float, mode: str) -> None:
        self.data = data = data_in_mode(mode, keys, batch, pooling)
        arguments = data.keys, data.values, running_sum(data.lengths)
        if mode == "variable":
            self.prepare(mode, _from_variable_offsets, *arguments, [[n] for n in data.strides])
        else:
            self.prepare(mode, _from_offsets, *arguments)

    def time_from_offsets_sync(self, *_: object) -> Any:
        return self.run()

    def check_output(self, output: Any, *params: object) -> None:
        # Under torch.compile, TorchRec leaves the sync out on purpose.
        (check_kjt if "compile" in params else check_synced)(output, bags_of(self.data))


def _sync(kjt: KeyedJaggedTensor) -> KeyedJaggedTensor:
    return kjt.sync()


class Sync(_Cached):
    """`sync` brings each key's length to the host, which most other operations wait for."""

    check_other_inputs = staticmethod(_odd_jagged.construction)
    tier = "full"
    params = [[500], [16], [5], ["eager", "variable"]]
    choices = {"mode": ["eager", "script", "variable"]}  # Compiled, it does nothing.

    def setup(self, *params: Any) -> None:
        self.prepare(_sync, False, *params)

    def time_sync(self, *_: object) -> Any:
        return self.run(self.kjt)

    def check_output(self, output: Any, *_: object) -> None:
        check_synced(output, bags_of(self.data))
