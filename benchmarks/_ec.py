"""EmbeddingCollections with seeded weights."""

from typing import Any

import torch
from torchrec.modules.embedding_configs import EmbeddingConfig
from torchrec.modules.embedding_modules import EmbeddingCollection

from ._inputs import DEVICE, Jagged, Model, dense, table_weights, tables_bytes


def empty_collection(model: Model) -> Any:
    configs = [
        EmbeddingConfig(
            name=f"t{index}", num_embeddings=t.rows, embedding_dim=t.width, feature_names=[t.name]
        )
        for index, t in enumerate(model)
    ]
    return EmbeddingCollection(tables=configs, device=torch.device("meta"))


def new_collection(model: Model) -> Any:
    module = empty_collection(model)
    for index, table in enumerate(module.embeddings.values()):
        table.weight = torch.nn.Parameter(table_weights(model, index).to(DEVICE))
    return module


def upstream_rows(data: Jagged, width: int, seed: int = 0) -> list[torch.Tensor]:
    """For each key, a gradient with a row for every id."""
    per_key = data.lengths.view(len(data.keys), -1).sum(1).tolist()
    return list(dense(len(data.values), width, seed=seed).split(per_key))


def rows_bytes(tables: int, rows: int, width: int, batch: int, pooling: float, *_: object) -> int:
    outputs = int(16 * tables * batch * pooling * width)
    return outputs + tables_bytes(tables, rows, width, batch, pooling)
