"""Learned weights for each position in a bag, in front of a weighted EmbeddingBagCollection."""

from typing import Any

import torch

from . import _odd_training
from ._checks import check_keyed_tensor, offsets_of, pooled_sums
from ._compat import find
from ._counts import LOCAL
from ._ebc import new_ebc
from ._embeddings import SIZES
from ._inputs import DEVICE, dense, lookups, tables_bytes, uniform_model
from ._kjt import new_kjt

only_counts = LOCAL


def _collection(lengths: dict[str, int], ebc: Any) -> tuple[Any, Any]:
    processor = find("modules.feature_processor_", "PositionWeightedModuleCollection")(lengths)
    return processor, _processed(ebc, processor)


def _per_feature(lengths: dict[str, int], ebc: Any) -> tuple[Any, Any]:
    module = find("modules.feature_processor_", "PositionWeightedModule")
    processors = {key: module(length) for key, length in lengths.items()}
    return torch.nn.ModuleDict(processors), _processed(ebc, processors)


def _grouped(lengths: dict[str, int], ebc: Any) -> tuple[Any, Any]:
    processor = find("modules.feature_processor", "PositionWeightedProcessor")(lengths)
    return processor, torch.nn.Sequential(processor, ebc)


def _processed(ebc: Any, processors: Any) -> Any:
    module = find("modules.fp_embedding_modules", "FeatureProcessedEmbeddingBagCollection")
    return module(ebc, processors)


_PROCESSORS = {"collection": _collection, "per_feature": _per_feature, "grouped": _grouped}


class PositionWeighted:
    """Weighing a history by recency runs Python for each feature, before any lookup."""

    tier = "full"
    param_names = [*SIZES, "processor"]
    params = [[8], [100], [32], [128], [10], list(_PROCESSORS)]
    choices = {"processor": list(_PROCESSORS)}
    bytes_needed = staticmethod(tables_bytes)

    def setup(self, *params: Any) -> None:
        tables, rows, width, batch, pooling, kind = params
        self.model = uniform_model(tables, rows, width, pooling)
        self.data = lookups(self.model, batch)
        self.by_position = dense(int(self.data.lengths.max()) + 1)
        lengths = dict.fromkeys(self.data.keys, len(self.by_position))
        processor, self.module = _PROCESSORS[kind](lengths, new_ebc(self.model, is_weighted=True))
        for weights in processor.to(DEVICE).parameters():
            weights.data.copy_(self.by_position)

    def check_other_inputs(self) -> Any:
        return _odd_training.position_weights(_PROCESSORS)

    def time_forward(self, *_: object) -> Any:
        return self.module(new_kjt(self.data))

    def check_output(self, output: Any, *_: object) -> None:
        lengths = self.data.lengths.cpu().long()
        starts = offsets_of(lengths)[:-1].repeat_interleave(lengths)
        shares = self.by_position.cpu()[torch.arange(len(starts)) - starts]
        check_keyed_tensor(output, pooled_sums(self.model, self.data, shares))
