"""EmbeddingCollection, which returns a row for every id and pools nothing."""

from typing import Any

import torch
from torchrec.modules.embedding_configs import EmbeddingConfig
from torchrec.modules.embedding_modules import EmbeddingCollection

from ._checks import bags_of, check_close, check_equal, check_within, rounding_error
from ._embeddings import SIZES, Recipe, _Lookup, module_in_mode, quantized
from ._inputs import DEVICE, Model, dense, table_weights, tables_bytes, uniform_model
from ._modes import warmed


def _configs(model: Model) -> list[EmbeddingConfig]:
    return [
        EmbeddingConfig(
            name=f"t{index}", num_embeddings=t.rows, embedding_dim=t.width, feature_names=[t.name]
        )
        for index, t in enumerate(model)
    ]


def _collection(recipe: Recipe) -> Any:
    module = EmbeddingCollection(tables=_configs(recipe.model), device=torch.device("meta"))
    for index, table in enumerate(module.embeddings.values()):
        table.weight = torch.nn.Parameter(table_weights(recipe.model, index).to(DEVICE))
    return module if recipe.dtype == "fp32" else quantized(module, recipe.dtype)


class _Unpooled(_Lookup):
    @staticmethod
    def bytes_needed(
        tables: int, rows: int, width: int, batch: int, pooling: float, *_: object
    ) -> int:
        outputs = int(16 * tables * batch * pooling * width)
        return outputs + tables_bytes(tables, rows, width, batch, pooling)


class Forward(_Unpooled):
    """Sequence models look up far more rows than pooled ones return, in float or quantized."""

    param_names = [*SIZES, "dtype", "ids", "mode"]
    params = [[8], [1000], [128], [256], [10], ["fp32", "int8", "int4"], ["skewed"], ["eager"]]
    choices = {
        "dtype": ["fp32", "int8", "int4"],
        "ids": ["uniform", "skewed"],
        "mode": ["eager", "script", "compile"],
    }

    def setup(self, *params: Any) -> None:
        tables, rows, width, batch, pooling, dtype, ids, mode = params
        recipe = Recipe(uniform_model(tables, rows, width, pooling), dtype=dtype)
        self.load(module_in_mode(mode, _collection, recipe), recipe, batch, ids)
        warmed(self.infer, tuple)

    def time_forward(self, *_: object) -> Any:
        return self.infer()

    peakmem_forward = time_forward

    def check_output(self, output: Any, *_: object) -> None:
        allowed = rounding_error(self.recipe.dtype)
        for index, (key, (ids, lengths)) in enumerate(bags_of(self.data).items()):
            expected = table_weights(self.recipe.model, index)[ids]
            check_within(f"embeddings of {key}", output[key].values(), expected, allowed)
            check_equal(f"lengths of {key}", output[key].lengths(), lengths)


class Scripted(Forward):
    """Served sequence models are traced with fx and then scripted."""

    params = [[8], [1000], [128], [256], [10], ["fp32"], ["skewed"], ["script"]]


class Backward(_Unpooled):
    """Training scatters a gradient row for every id back into the tables."""

    param_names = [*SIZES, "ids", "mode"]
    params = [[8], [1000], [128], [128], [10], ["skewed"], ["eager"]]
    choices = {"ids": ["uniform", "skewed"], "mode": ["eager", "script", "compile"]}

    def setup(self, *params: Any) -> None:
        tables, rows, width, batch, pooling, ids, mode = params
        recipe = Recipe(uniform_model(tables, rows, width, pooling))
        self.load(module_in_mode(mode, _collection, recipe), recipe, batch, ids)
        self.tables = list(self.module.parameters())
        per_key = self.data.lengths.view(tables, batch).sum(1).tolist()
        self.upstream = dense(len(self.data.values), width).split(per_key)
        warmed(self.time_forward_backward, tuple)

    def time_forward_backward(self, *_: object) -> Any:
        output = self.forward()
        rows = [output[key].values() for key in self.data.keys]
        return torch.autograd.grad(rows, self.tables, self.upstream)

    peakmem_forward_backward = time_forward_backward

    def check_output(self, output: Any, *_: object) -> None:
        for index, (ids, _lengths) in enumerate(bags_of(self.data).values()):
            expected = torch.zeros(self.tables[index].shape)
            expected.index_add_(0, ids, self.upstream[index].cpu())
            check_close("gradient", output[index], expected, 1e-4)
