"""Models sharded over the hosts of a mirrored world, of which this process is rank 0."""

from typing import Any

import torch
from torchrec.modules.embedding_modules import EmbeddingBagCollection

from ._compat import find, fused_optimizers
from ._ebc import bag_configs
from ._embeddings import table_index
from ._inputs import DEVICE, LEARNING_RATE, Model, table_weights
from ._world import join_world, peers_holding

RANKS_PER_HOST = 8
COLUMN_SHARDS = 4


def empty_ebc(model: Model) -> EmbeddingBagCollection:
    return EmbeddingBagCollection(tables=bag_configs(model), device=torch.device("meta"))


def _placement(sharding: str, table: int, world_size: int) -> Any:
    """Tables go round the ranks, or the hosts, and the first is always on rank 0."""
    hosts = max(1, world_size // RANKS_PER_HOST)
    columns = range(COLUMN_SHARDS * table, COLUMN_SHARDS * (table + 1))
    arguments: dict[str, dict[str, Any]] = {
        "table_wise": {"rank": table % world_size},
        "column_wise": {"ranks": [column % world_size for column in columns]},
        "table_row_wise": {"host_index": table % hosts},
        "grid_shard": {"host_indexes": sorted({2 * table % hosts, (2 * table + 1) % hosts})},
    }
    return find("distributed.sharding_plan", sharding)(**arguments.get(sharding, {}))


@fused_optimizers()
def distributed(model: Any, path: str, tables: int, sharding: str, world_size: int) -> Any:
    """`model` in DistributedModelParallel, with the tables of its module at `path` sharded."""
    if DEVICE.type != "cpu":
        raise NotImplementedError("a simulated world runs on the CPU only")
    join_world(world_size)
    sparse = model.get_submodule(path)
    fuse = find("optim.apply_optimizer_in_backward", "apply_optimizer_in_backward")
    fuse(
        torch.optim.SGD,
        [table for table in sparse.parameters() if table.requires_grad],
        {"lr": LEARNING_RATE},
    )
    plan = find("distributed.sharding_plan", "construct_module_sharding_plan")(
        sparse,
        {f"t{index}": _placement(sharding, index, world_size) for index in range(tables)},
        local_size=min(world_size, RANKS_PER_HOST),
        world_size=world_size,
        device_type=DEVICE.type,
    )
    with peers_holding(table.sharding_spec for table in plan.values()):
        return find("distributed.model_parallel", "DistributedModelParallel")(
            model, device=DEVICE, plan=find("distributed.types", "ShardingPlan")({path: plan})
        )


def local_shards(state: dict[str, Any]) -> list[tuple[int, tuple[slice, ...], torch.Tensor]]:
    """Of each shard on this rank: the number of its table, its place there, and its weights."""
    return [
        (table_index(key), _place(shard.metadata), shard.tensor)
        for key, table in state.items()
        if key.endswith(".weight") and hasattr(table, "local_shards")
        for shard in table.local_shards()
    ]


def _place(metadata: Any) -> tuple[slice, ...]:
    extents = zip(metadata.shard_offsets, metadata.shard_sizes, strict=True)
    return tuple(slice(start, start + size) for start, size in extents)


def fill_tables(parallel: Any, model: Model) -> Any:
    for table, place, weights in local_shards(parallel.state_dict()):
        weights.copy_(table_weights(model, table)[place])
    return parallel
