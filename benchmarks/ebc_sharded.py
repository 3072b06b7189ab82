"""EmbeddingBagCollection sharded over real rank processes by DistributedModelParallel."""

from typing import Any

import torch
from torchrec.modules.embedding_modules import EmbeddingBagCollection

from ._checks import check_keyed_tensor, on_host, pooled_after_step, pooled_sums, table_gradients
from ._compat import find
from ._ebc import bag_configs
from ._inputs import LEARNING_RATE, Jagged, Model, dense
from ._sharding import SHARDINGS, _Memory, _Rank, _Step


class _PoolingRank(_Rank):
    def unsharded(self, model: Model) -> tuple[Any, Any]:
        ebc = EmbeddingBagCollection(tables=bag_configs(model), device=torch.device("meta"))
        return ebc, find("distributed.embeddingbag", "EmbeddingBagCollectionSharder")()

    def outputs(self) -> list[torch.Tensor]:
        return [self.embed().values()]

    def gradients(self, rank: int, model: Model, batch: int) -> list[torch.Tensor]:
        return [dense(batch, len(model) * model[0].width, seed=rank)]


def _inspect(rank: _Rank) -> tuple[Jagged, torch.Tensor, dict[str, torch.Tensor]]:
    """A rank's input, the gradient that it feeds back, and its output as of now."""
    with torch.no_grad():
        output = rank.embed()
    data = on_host(rank.data)
    # The order of the output's columns depends on the sharding.
    columns = dict(zip(output.keys(), rank.upstream[0].chunk(len(data.keys), 1), strict=True))
    upstream = torch.cat([columns[key] for key in data.keys], dim=1).cpu()
    return data, upstream, {key: output[key].cpu().clone() for key in data.keys}


class Step(_Step):
    """A sharded step adds two exchanges to the lookup, and lasts as long as its slowest rank."""

    params = [[4], [1000], [128], [256], [10], SHARDINGS, [2]]

    def setup(self, *params: Any) -> None:
        self.start(_PoolingRank, *params)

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


class Memory(_Memory):
    """The rank whose step needs the most memory decides how large a batch fits."""

    params = [[4], [1000], [128], [4096], [5], SHARDINGS, [2], [0, 1]]

    def setup(self, *params: Any) -> None:
        self.start_weighing(_PoolingRank, *params)

    check_output_forward = Step.check_output_forward
