"""EmbeddingBagCollection sharded over real rank processes by DistributedModelParallel."""

import importlib
from typing import Any

import torch
from torchrec.modules.embedding_modules import EmbeddingBagCollection

from ._checks import check_keyed_tensor, pooled_after_step, pooled_sums, table_gradients
from ._compat import find, fused_optimizers
from ._ebc import bag_configs, table_index
from ._inputs import (
    LEARNING_RATE,
    Jagged,
    Model,
    dense,
    lookups,
    table_weights,
    tables_bytes,
    uniform_model,
)
from ._kjt import new_kjt
from ._ranks import Ranks, added_bytes, prepare_for_weighing, rank_device

SHARDINGS = ["table_wise", "column_wise", "row_wise"]


def _placement(sharding: str, table: int, world_size: int) -> Any:
    arguments: dict[str, dict[str, Any]] = {
        "table_wise": {"rank": table % world_size},
        "column_wise": {"ranks": list(range(world_size))},
        "row_wise": {},
    }
    return find("distributed.sharding_plan", sharding)(**arguments[sharding])


@fused_optimizers()
def _sharded_ebc(model: Model, sharding: str, world_size: int, device: torch.device) -> Any:
    ebc = EmbeddingBagCollection(tables=bag_configs(model), device=torch.device("meta"))
    fuse = find("optim.apply_optimizer_in_backward", "apply_optimizer_in_backward")
    fuse(torch.optim.SGD, ebc.parameters(), {"lr": LEARNING_RATE})
    sharder = find("distributed.embeddingbag", "EmbeddingBagCollectionSharder")()
    # The plan is explicit: the planner refuses some shardings on CPUs, and its choices change.
    plan = find("distributed.sharding_plan", "construct_module_sharding_plan")(
        ebc,
        {f"t{index}": _placement(sharding, index, world_size) for index in range(len(model))},
        sharder=sharder,
        local_size=world_size,
        world_size=world_size,
        device_type=device.type,
    )
    module = find("distributed.model_parallel", "DistributedModelParallel")(
        ebc,
        device=device,
        plan=find("distributed.types", "ShardingPlan")({"": plan}),
        sharders=[sharder],
    )
    for key, table in module.state_dict().items():
        for shard in table.local_shards():
            (top, left), (rows, width) = shard.metadata.shard_offsets, shard.metadata.shard_sizes
            weights = table_weights(model, table_index(key))
            shard.tensor.copy_(weights[top : top + rows, left : left + width])
    return module


class _Rank:
    def __init__(self, rank: int, model: Model, batch: int, sharding: str, world_size: int) -> None:
        self.module = _sharded_ebc(model, sharding, world_size, rank_device(rank))
        data = lookups(model, batch)
        self.data = data._replace(values=(data.values + rank) % model[0].rows)
        self.upstream = dense(batch, len(model) * model[0].width, seed=rank)
        # The first step sets up the exchanges; this one leaves the weights as they are.
        self.embed().values().backward(torch.zeros_like(self.upstream))

    def embed(self) -> Any:
        return self.module(new_kjt(self.data)).wait()

    def forward(self) -> None:
        with torch.no_grad():
            self.embed()

    def train_step(self) -> None:
        self.embed().values().backward(self.upstream)


class _WeighedRank(_Rank):
    def __init__(self, *arguments: Any) -> None:
        prepare_for_weighing()
        super().__init__(*arguments)

    def memory_of(self, method: str) -> int:
        return added_bytes(getattr(self, method))


def _inspect(rank: _Rank) -> tuple[Jagged, torch.Tensor, dict[str, torch.Tensor]]:
    """A rank's input, the gradient that it feeds back, and its output as of now."""
    with torch.no_grad():
        output = rank.embed()
    data = rank.data._replace(values=rank.data.values.cpu(), lengths=rank.data.lengths.cpu())
    # The order of the output's columns depends on the sharding.
    columns = dict(zip(output.keys(), rank.upstream.chunk(len(data.keys), 1), strict=True))
    upstream = torch.cat([columns[key] for key in data.keys], dim=1).cpu()
    return data, upstream, {key: output[key].cpu().clone() for key in data.keys}


class _Sharded:
    tier = "full"
    param_names = ["tables", "rows", "width", "batch", "pooling", "sharding", "world_size"]
    all_cores = True
    counts = False
    ranks: Ranks

    def start(self, worker: type[_Rank], *params: Any) -> None:
        tables, rows, width, batch, pooling, sharding, world_size = params
        # This import takes half a second, which every rank would otherwise spend again.
        importlib.import_module("torch.distributed.optim")
        self.model = model = uniform_model(tables, rows, width, pooling)
        self.ranks = Ranks(
            world_size, lambda rank: worker(rank, model, batch, sharding, world_size)
        )

    def teardown(self, *_: object) -> None:
        if hasattr(self, "ranks"):
            self.ranks.close()

    @staticmethod
    def bytes_needed(*params: Any) -> int:
        return int(params[6] * (2**28 + tables_bytes(*params)))


class Step(_Sharded):
    """A sharded step adds two exchanges to the lookup, and lasts as long as its slowest rank."""

    params = [[4], [1000], [128], [256], [10], SHARDINGS, [2]]

    def setup(self, *params: Any) -> None:
        self.start(_Rank, *params)

    def time_forward(self, *_: object) -> Any:
        return self.ranks.call(_Rank.forward)

    def time_train_step(self, *_: object) -> Any:
        return self.ranks.call(_Rank.train_step)

    def check_output_forward(self, *_: object) -> None:
        for data, _upstream, output in self.ranks.call(_inspect):
            check_keyed_tensor(output, pooled_sums(self.model, data))

    def check_output_train_step(self, *_: object) -> None:
        ranks = self.ranks.call(_inspect)
        by_rank = [table_gradients(self.model, data, upstream) for data, upstream, _ in ranks]
        gradients = [torch.stack(table).mean(0) for table in zip(*by_rank, strict=True)]
        for data, _upstream, output in ranks:
            expected = pooled_after_step(self.model, data, gradients, LEARNING_RATE)
            check_keyed_tensor(output, expected)


class Memory(_Sharded):
    """The rank whose step needs the most memory decides how large a batch fits."""

    param_names = [*_Sharded.param_names, "rank"]
    params = [[4], [1000], [128], [4096], [5], SHARDINGS, [2], [0, 1]]
    unit = "bytes"

    def setup(self, *params: Any) -> None:
        world_size, self.rank = params[6:]
        if not 0 <= self.rank < world_size:
            raise NotImplementedError(f"a world of size {world_size} has no rank {self.rank}")
        self.start(_WeighedRank, *params[:7])

    def track_forward(self, *_: object) -> Any:
        return self.ranks.call(_WeighedRank.memory_of, "forward")[self.rank]

    def track_train_step(self, *_: object) -> Any:
        return self.ranks.call(_WeighedRank.memory_of, "train_step")[self.rank]
