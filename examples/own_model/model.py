"""A small click model: pooled embeddings and dense features go into one MLP."""

import torch
from torch import nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor


class ClickModel(nn.Module):
    def __init__(self, features: list[str], rows: int, width: int, dense: int, hidden: int) -> None:
        super().__init__()
        tables = [
            EmbeddingBagConfig(
                name=feature, embedding_dim=width, num_embeddings=rows, feature_names=[feature]
            )
            for feature in features
        ]
        self.tables = EmbeddingBagCollection(tables=tables)
        self.top = nn.Sequential(
            nn.Linear(len(features) * width + dense, hidden), nn.ReLU(), nn.Linear(hidden, 1)
        )

    def forward(self, dense: torch.Tensor, sparse: KeyedJaggedTensor) -> torch.Tensor:
        pooled = self.tables(sparse).values()
        return self.top(torch.cat([pooled, dense], dim=1))
