"""EmbeddingCollection sharded over real rank processes by DistributedModelParallel."""

from typing import Any

import torch

from ._checks import bags_of, check_close, on_host
from ._compat import find
from ._ec import empty_collection, rows_bytes, upstream_rows
from ._inputs import LEARNING_RATE, Jagged, Model, table_weights
from ._sharding import _Memory, _Rank, _Step, all_ranks_bytes

Inspected = tuple[Jagged, list[torch.Tensor], list[torch.Tensor]]


class _SequenceRank(_Rank):
    def unsharded(self, model: Model) -> tuple[Any, Any]:
        sharder = find("distributed.embedding", "EmbeddingCollectionSharder")
        return empty_collection(model), sharder()

    def outputs(self) -> list[torch.Tensor]:
        output = self.embed()
        return [output[key].values() for key in self.data.keys]

    def gradients(self, rank: int, model: Model, batch: int) -> list[torch.Tensor]:
        return upstream_rows(self.data, model[0].width, seed=rank)


def _inspect(rank: _Rank) -> Inspected:
    """A rank's input, the gradients that it feeds back, and its output as of now."""
    upstream, outputs = (
        [part.detach().cpu().clone() for part in parts] for parts in (rank.upstream, rank.outputs())
    )
    return on_host(rank.data), upstream, outputs


def _check_rows(model: Model, ranks: list[Inspected], rate: float) -> None:
    """After one step of gradient descent at that rate."""
    for index, table in enumerate(model):
        ids = [bags_of(data)[table.name][0] for data, _, _ in ranks]
        gradients = torch.cat([upstream[index] for _, upstream, _ in ranks]) / len(ranks)
        weights = table_weights(model, index).index_add(0, torch.cat(ids), -rate * gradients)
        for read, (_, _, outputs) in zip(ids, ranks, strict=True):
            check_close(f"embeddings of {table.name}", outputs[index], weights[read], 1e-4)


def _ranks_bytes(*params: Any) -> int:
    return all_ranks_bytes(params[6], 2 * rows_bytes(*params))


class Step(_Step):
    """A sharded sequence model exchanges a row for every id, where a pooled one sends sums."""

    params = [[4], [1000], [128], [64], [10], ["row_wise"], [2]]
    bytes_needed = staticmethod(_ranks_bytes)

    def setup(self, *params: Any) -> None:
        self.start(_SequenceRank, *params)

    def check_output_forward(self, *_: object) -> None:
        _check_rows(self.model, self.ranks.call(_inspect), 0)

    def check_output_train_step(self, *_: object) -> None:
        _check_rows(self.model, self.ranks.call(_inspect), LEARNING_RATE)


class Memory(_Memory):
    """The exchange of unpooled rows is what limits a sequence model's batch."""

    params = [[4], [1000], [128], [512], [10], ["row_wise"], [2], [0, 1]]
    bytes_needed = staticmethod(_ranks_bytes)

    def setup(self, *params: Any) -> None:
        self.start_weighing(_SequenceRank, *params)

    check_output_forward = Step.check_output_forward
