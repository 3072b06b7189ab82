"""Managed collision, which gives raw ids rows of their own instead of hashing them together."""

from typing import Any

import torch

from ._checks import bags_of, check_equal
from ._cluster import distributed, local_shards
from ._compat import embedding_configs, find
from ._counts import DISTRIBUTED
from ._ec import empty_collection, new_collection, rows_bytes
from ._embeddings import SIZES
from ._inputs import DEVICE, lookups, uniform_model
from ._kjt import new_kjt

only_counts = DISTRIBUTED

_POLICIES = {"lfu": "LFU", "lru": "LRU", "distance_lfu": "DistanceLFU"}


def _remapper(policy: str, rows: int, device: torch.device) -> Any:
    return find("modules.mc_modules", "MCHManagedCollisionModule")(
        zch_size=rows,
        device=device,
        eviction_policy=find("modules.mc_modules", f"{_POLICIES[policy]}_EvictionPolicy")(),
        eviction_interval=2,
    )


def _managed(collection: Any, policy: str, device: torch.device) -> Any:
    configs = embedding_configs(collection)
    remappers = {
        config.name: _remapper(policy, config.num_embeddings, device) for config in configs
    }
    return find("modules.mc_embedding_modules", "ManagedCollisionEmbeddingCollection")(
        collection,
        find("modules.mc_modules", "ManagedCollisionCollection")(remappers, configs),
        return_remapped_features=True,
    )


class _Managed:
    tier = "full"
    param_names = [*SIZES, "policy"]
    choices = {"policy": list(_POLICIES)}
    bytes_needed = staticmethod(rows_bytes)
    module: Any

    def draw(self, tables: int, rows: int, width: int, batch: int, pooling: float) -> None:
        self.model = uniform_model(tables, rows, width, pooling)
        data = lookups(uniform_model(tables, rows // 4, width, pooling), batch)
        # Raw ids lie far apart, and there are few enough for each to get a row.
        self.data = data._replace(values=data.values * 1_000_003 + 2**40)

    def setup_new_inputs(self, *params: Any) -> None:
        self.draw(*params[:5])

    def step(self) -> Any:
        return self.module(new_kjt(self.data))

    def time_two_steps(self, *_: object) -> Any:
        # The second of them evicts.
        self.step()
        return self.step()

    def check_rows(self, output: Any, tables: list[torch.Tensor]) -> None:
        embeddings, remapped = output
        for (key, (raw, _)), table in zip(bags_of(self.data).items(), tables, strict=True):
            rows = remapped[key].values().cpu()
            pairs = torch.stack([raw, rows]).unique(dim=1).shape[1]
            check_equal(f"distinct rows of {key}", len(rows.unique()), pairs)
            check_equal(f"distinct ids of {key}", len(raw.unique()), pairs)
            check_equal(f"embeddings of {key}", embeddings[key].values(), table[rows])


class Training(_Managed):
    """In training, ids are counted and remapped in each step, and every so often evicted."""

    params = [[2], [4000], [32], [256], [5], ["distance_lfu"]]

    def setup(self, *params: Any) -> None:
        self.draw(*params[:5])
        self.collection = new_collection(self.model)
        self.module = _managed(self.collection, params[5], DEVICE)
        self.time_two_steps()

    def check_output(self, output: Any, *_: object) -> None:
        self.check_rows(output, list(self.collection.parameters()))


class Sharded(_Managed):
    """Sharded by rows, raw ids go to the rank that remaps them, and their rows come back."""

    params = [[2], [4000], [32], [256], [5], ["distance_lfu"]]

    def setup(self, *params: Any) -> None:
        self.draw(*params[:5])
        module = _managed(empty_collection(self.model), params[5], torch.device("meta"))
        # Mirrored peers would not answer with the rows that they own, so this world has one rank.
        self.module = distributed(module, "", len(self.model), "row_wise", 1)
        self.time_two_steps()

    def step(self) -> Any:
        return [part.wait() for part in super().step()]

    def check_output(self, output: Any, *_: object) -> None:
        self.check_rows(output, [weights for *_, weights in local_shards(self.module.state_dict())])
