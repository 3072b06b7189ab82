"""What a job builds before its first step."""

import functools
from typing import Any

import torch
from torchrec.modules.embedding_modules import EmbeddingBagCollection, EmbeddingCollection

from ._checks import check_equal, check_initialised
from ._cluster import empty_ebc, local_shards
from ._compat import embedding_configs, find
from ._counts import DISTRIBUTED
from ._dlrm import new_dlrm, sharded_dlrm
from ._ebc import bag_configs
from ._ec import empty_collection
from ._inputs import DEVICE, uniform_model

only_counts = DISTRIBUTED
runs_once = True


class Tables:
    """Unsharded tables are allocated and filled with random numbers one by one."""

    tier = "full"
    param_names = ["tables", "rows", "width", "module"]
    params = [[25], [800], [64], ["ebc", "ec"]]
    choices = {"module": ["ebc", "ec"]}

    def setup(self, tables: int, rows: int, width: int, module: str) -> None:
        model = uniform_model(tables, rows, width, 1)
        self.kind = EmbeddingBagCollection if module == "ebc" else EmbeddingCollection
        self.configs = (
            bag_configs(model) if module == "ebc" else embedding_configs(empty_collection(model))
        )
        torch.manual_seed(0)

    def time_build(self, *_: object) -> Any:
        return self.kind(tables=self.configs, device=DEVICE)

    peakmem_build = time_build

    def check_output(self, output: Any, tables: int, rows: int, width: int, _: str) -> None:
        weights = list(output.state_dict().values())
        check_equal("shapes", [tuple(table.shape) for table in weights], [(rows, width)] * tables)
        for table in weights:
            check_initialised(table)

    @staticmethod
    def bytes_needed(tables: int, rows: int, width: int, _module: str) -> int:
        return 8 * tables * rows * width


@functools.cache
def _try_sharding(sharding: str, world_size: int) -> None:
    sharded_dlrm(uniform_model(1, world_size, 64, 1), sharding, world_size)


class _Sharding:
    tier = "full"

    def prepare(self, tables: int, rows: int, width: int, sharding: str, world_size: int) -> None:
        # A skip must come from `setup`, so one small table is sharded first.
        _try_sharding(sharding, world_size)
        self.model = uniform_model(tables, rows, width, 1)
        torch.manual_seed(0)

    def check_output(self, output: Any, tables: int, rows: int, width: int, *_: object) -> None:
        state = output.state_dict()
        shapes = [tuple(table.size()) for key, table in state.items() if "sparse_arch" in key]
        check_equal("shapes", shapes, [(rows, width)] * tables)
        shards = local_shards(state)
        check_equal("whether rank 0 has a shard", bool(shards), True)
        for _table, _place, weights in shards:
            check_initialised(weights)

    @staticmethod
    def bytes_needed(tables: int, rows: int, width: int, *others: Any) -> int:
        return int(8 * rows * width * (1 + tables // others[-1]) + 2000 * tables * others[-1])


class Parallel(_Sharding):
    """Every start and restart shards the model, allocates this rank's part and initialises it."""

    param_names = ["tables", "rows", "width", "sharding", "world_size"]
    params = [[16], [16_000], [64], ["table_row_wise"], [16]]
    choices = {"sharding": ["table_wise", "column_wise", "row_wise", "table_row_wise"]}

    def setup(self, *params: Any) -> None:
        self.prepare(*params)

    def time_shard(self, *params: Any) -> Any:
        return sharded_dlrm(self.model, *params[3:])

    peakmem_shard = time_shard


class Planned(_Sharding):
    """Given no plan, DistributedModelParallel has rank 0 make one and send it to the others."""

    param_names = ["tables", "rows", "width", "world_size"]
    params = [[4], [1000], [64], [1]]

    def setup(self, tables: int, rows: int, width: int, world_size: int) -> None:
        self.prepare(tables, rows, width, "table_wise", world_size)
        self.parallel = find("distributed.model_parallel", "DistributedModelParallel")

    def time_plan_and_shard(self, *_: object) -> Any:
        return self.parallel(new_dlrm(self.model, empty_ebc(self.model)), device=DEVICE)
