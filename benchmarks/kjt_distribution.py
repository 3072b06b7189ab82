"""The local work on either side of a KJT's all-to-all exchange."""

from typing import Any

import torch
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

from . import _odd_jagged
from ._checks import bags_of, check_equal, check_kjt
from ._compat import dist_init_function, require_method
from ._counts import LOCAL
from ._inputs import DEVICE, even_parts, jagged_bytes
from ._kjt import _Operation, data_in_mode

only_counts = LOCAL


def _dist_splits(kjt: KeyedJaggedTensor, key_splits: list[int]) -> list[list[int]]:
    splits: list[list[int]] = kjt.dist_splits(key_splits)
    return splits


class DistSplits(_Operation):
    """Before the exchange, each rank works out how much it sends to every other."""

    check_other_inputs = staticmethod(_odd_jagged.dist_splits)
    param_names = ["keys", "batch", "pooling", "world_size", "mode"]
    params = [[500], [16], [5], [4], ["eager", "variable"]]

    def setup(self, keys: int, batch: int, pooling: float, world_size: int, mode: str) -> None:
        require_method(KeyedJaggedTensor, "dist_splits")
        self.key_splits = even_parts(keys, world_size)
        self.prepare(mode, _dist_splits, self.synced(keys, batch, pooling, mode), self.key_splits)

    def time_dist_splits(self, *_: object) -> Any:
        return self.run()

    def check_output(self, output: Any, *_: object) -> None:
        sizes = torch.tensor([(len(n), len(ids)) for ids, n in bags_of(self.data).values()])
        per_rank = torch.stack([part.sum(0) for part in sizes.split(self.key_splits)])
        check_equal("splits of lengths and values", output[:2], per_rank.T.tolist())


class DistInit(_Operation):
    """After the exchange, each rank sorts what it received by key and builds a KJT from it."""

    check_other_inputs = staticmethod(_odd_jagged.dist_init)
    param_names = ["keys", "batch", "pooling", "world_size", "mode"]
    params = [[500], [16], [5], [4], ["eager", "variable"]]

    def setup(self, keys: int, batch: int, pooling: float, world_size: int, mode: str) -> None:
        dist_init, variable = dist_init_function(), mode == "variable"
        self.data = data = data_in_mode(mode, keys * world_size, batch, pooling)
        received = [data.lengths, data.values]
        if variable:
            received.append(torch.tensor(data.strides, device=DEVICE))
        by_key = torch.arange(keys * world_size, device=DEVICE).view(world_size, keys).T.flatten()
        strides = [batch] * world_size
        self.prepare(mode, dist_init, data.keys[:keys], received, by_key.int(), strides, variable)

    def time_dist_init(self, *_: object) -> Any:
        return self.run()

    def check_output(self, output: Any, keys: int, *_: object) -> None:
        values, lengths = zip(*bags_of(self.data).values(), strict=True)
        by_key = {
            key: (torch.cat(values[index::keys]), torch.cat(lengths[index::keys]))
            for index, key in enumerate(self.data.keys[:keys])
        }
        check_kjt(output, by_key)

    @staticmethod
    def bytes_needed(keys: int, batch: int, pooling: float, *others: Any) -> int:
        return jagged_bytes(keys * others[0], batch, pooling)


class DistInitLargeBatch(DistInit):
    """At a large batch, `dist_init` should copy each received id once."""

    params = [[32], [1024], [10], [4], ["eager"]]

    peakmem_dist_init = DistInit.time_dist_init
