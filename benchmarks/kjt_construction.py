"""Building a KeyedJaggedTensor (KJT)."""

import functools
from typing import Any

import torch
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

from . import _odd_jagged
from ._checks import bags_of, check_equal, check_jagged_dict, check_kjt, check_synced, offsets_of
from ._compat import require_variable_batch
from ._counts import LOCAL
from ._inputs import jagged, jagged_bytes, variable_jagged
from ._modes import warmed

only_counts = LOCAL


class _Construction:
    check_other_inputs = staticmethod(_odd_jagged.construction)
    check_other_inputs_then_to_dict = staticmethod(_odd_jagged.to_dict)
    param_names = ["keys", "batch", "pooling"]
    params = [[500], [16], [5]]
    bytes_needed = staticmethod(jagged_bytes)

    def setup(self, keys: int, batch: int, pooling: float) -> None:
        self.data = jagged(keys, batch, pooling)
        self.keys, self.values, self.lengths, _ = self.data

    def check_output(self, output: Any, *_: object) -> None:
        check_kjt(output, bags_of(self.data))

    def check_output_from_lengths_sync(self, output: Any, *_: object) -> None:
        check_synced(output, bags_of(self.data))

    def check_output_then_to_dict(self, output: Any, *_: object) -> None:
        check_jagged_dict(output, bags_of(self.data))


class Construction(_Construction):
    """Every batch builds several KJTs, so any work per key is paid many times a step."""

    def time_constructor(self, *_: object) -> Any:
        return KeyedJaggedTensor(keys=self.keys, values=self.values, lengths=self.lengths)

    def time_from_lengths_sync(self, *_: object) -> Any:
        return KeyedJaggedTensor.from_lengths_sync(
            keys=self.keys, values=self.values, lengths=self.lengths
        )

    def time_then_to_dict(self, *_: object) -> Any:
        """Work that leaves the constructor may only have moved to the first use."""
        return KeyedJaggedTensor(keys=self.keys, values=self.values, lengths=self.lengths).to_dict()


class LargeBatch(_Construction):
    """At a large batch, a needless pass over the data or a copy of it outweighs all else."""

    # At ten times this batch, the time depends on where the buffers lie, by 4% between runs.
    params = [[128], [1024], [10]]

    time_from_lengths_sync = Construction.time_from_lengths_sync


class Memory(_Construction):
    """Building a KJT should allocate offsets, and nothing the size of the ids."""

    params = [[128], [10240], [1]]

    peakmem_from_lengths_sync = Construction.time_from_lengths_sync
    peakmem_then_to_dict = Construction.time_then_to_dict


class VariableBatch(_Construction):
    """A batch size per key sends the constructor down a path of its own."""

    def setup(self, keys: int, batch: int, pooling: float) -> None:
        require_variable_batch()
        self.data = variable_jagged(keys, batch, pooling)
        self.keys, self.values, self.lengths, strides = self.data
        self.strides = [[stride] for stride in strides]

    def time_constructor(self, *_: object) -> Any:
        return KeyedJaggedTensor(
            keys=self.keys,
            values=self.values,
            lengths=self.lengths,
            stride_per_key_per_rank=self.strides,
        )


class _BuildInside(torch.nn.Module):
    """Returns parts of the KJT, since handing the object to Python costs more than building it."""

    def __init__(self, keys: list[str]) -> None:
        super().__init__()
        self.keys = keys

    def forward(self, values: torch.Tensor, lengths: torch.Tensor) -> tuple[int, torch.Tensor]:
        kjt = KeyedJaggedTensor(keys=self.keys, values=values, lengths=lengths)
        return kjt.stride(), kjt.values()


class _Producer(torch.nn.Module):
    def __init__(self, keys: list[str]) -> None:
        super().__init__()
        self.keys = keys

    def forward(self, values: torch.Tensor, lengths: torch.Tensor) -> KeyedJaggedTensor:
        return KeyedJaggedTensor(keys=self.keys, values=values, lengths=lengths)


class _Consumer(torch.nn.Module):
    def forward(self, kjt: KeyedJaggedTensor) -> tuple[torch.Tensor, torch.Tensor]:
        return kjt.values(), kjt.offsets()


@functools.cache
def _scripted(builder: Any, keys: int, batch: int, pooling: float) -> Any:
    data = jagged(keys, batch, pooling)
    return warmed(torch.jit.script(builder(data.keys)), lambda: (data.values, data.lengths))


@functools.cache
def _scripted_consumer(keys: int, batch: int, pooling: float) -> Any:
    data, produce = jagged(keys, batch, pooling), _scripted(_Producer, keys, batch, pooling)
    return warmed(torch.jit.script(_Consumer()), lambda: (produce(data.values, data.lengths),))


class Scripted(_Construction):
    """Served models build their KJTs inside TorchScript, where other things are slow."""

    def setup(self, keys: int, batch: int, pooling: float) -> None:
        _, self.values, self.lengths, _ = jagged(keys, batch, pooling)
        self.build = _scripted(_BuildInside, keys, batch, pooling)

    def time_constructor(self, *_: object) -> Any:
        return self.build(self.values, self.lengths)

    def check_output(self, output: Any, *params: object) -> None:
        check_equal("stride", output[0], params[1])
        check_equal("values", output[1], self.values)


class BetweenScriptedModules(_Construction):
    """A KJT that leaves one scripted module for another is converted twice, field by field."""

    def setup(self, keys: int, batch: int, pooling: float) -> None:
        _, self.values, self.lengths, _ = jagged(keys, batch, pooling)
        self.produce = _scripted(_Producer, keys, batch, pooling)
        self.consume = _scripted_consumer(keys, batch, pooling)

    def time_hand_over(self, *_: object) -> Any:
        return self.consume(self.produce(self.values, self.lengths))

    def check_output(self, output: Any, *_: object) -> None:
        check_equal("values", output[0], self.values)
        check_equal("offsets", output[1], offsets_of(self.lengths))
