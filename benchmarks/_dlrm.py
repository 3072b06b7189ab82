"""TorchRec's DLRM with seeded weights, and its batches."""

from typing import Any, NamedTuple

import torch

from ._cluster import distributed, empty_ebc
from ._compat import find
from ._inputs import DEVICE, Jagged, Model, dense, lookups

DENSE_FEATURES = 13
HIDDEN = 64


class Samples(NamedTuple):
    floats: torch.Tensor
    ids: Jagged
    labels: torch.Tensor


def samples(model: Model, batch: int) -> Samples:
    return Samples(dense(batch, DENSE_FEATURES), lookups(model, batch), (dense(batch) > 0.2).long())


def layer_weights(model: Model) -> list[torch.Tensor]:
    """Weight and bias of the two layers below the interaction, and of the two above it."""
    width, pairs = model[0].width, len(model) * (len(model) + 1) // 2
    layers = [(HIDDEN, DENSE_FEATURES), (width, HIDDEN), (HIDDEN, width + pairs), (1, HIDDEN)]
    return [
        dense(*shape, seed=seed) / inputs**0.5
        for seed, (outputs, inputs) in enumerate(layers)
        for shape in ((outputs, inputs), (outputs,))
    ]


def new_dlrm(model: Model, ebc: Any) -> Any:
    dlrm = find("models.dlrm", "DLRM")(
        embedding_bag_collection=ebc,
        dense_in_features=DENSE_FEATURES,
        dense_arch_layer_sizes=[HIDDEN, model[0].width],
        over_arch_layer_sizes=[HIDDEN, 1],
        dense_device=DEVICE,
    )
    for parameter, weights in zip(dense_parameters(dlrm), layer_weights(model), strict=True):
        parameter.data = weights
    return dlrm


def dense_parameters(dlrm: Any) -> list[torch.nn.Parameter]:
    return [weights for name, weights in dlrm.named_parameters() if "sparse_arch" not in name]


def sharded_dlrm(model: Model, sharding: str, world_size: int) -> Any:
    """From a batch to its loss, as a trainer builds it. The tables' weights are random."""
    with_loss = find("models.dlrm", "DLRMTrain")(new_dlrm(model, empty_ebc(model)))
    path = "model.sparse_arch.embedding_bag_collection"
    return distributed(with_loss, path, len(model), sharding, world_size)
