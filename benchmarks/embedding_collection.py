"""EmbeddingCollection, which returns a row for every id and pools nothing."""

from typing import Any

import torch

from . import _odd_lookups
from ._checks import bags_of, check_close, check_rows
from ._counts import COMPILED, LOCAL
from ._ec import new_collection, rows_bytes, upstream_rows
from ._embeddings import SIZES, Recipe, _Lookup, module_in_mode, quantized
from ._inputs import uniform_model
from ._modes import warmed

only_counts = LOCAL


def _collection(recipe: Recipe) -> Any:
    module = new_collection(recipe.model)
    return module if recipe.dtype == "fp32" else quantized(module, recipe.dtype)


class _Unpooled(_Lookup):
    check_other_inputs = staticmethod(_odd_lookups.unpooled)
    bytes_needed = staticmethod(rows_bytes)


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
        check_rows(output, self.recipe.model, self.data, self.recipe.dtype)


class Translated(Forward):
    """Served sequence models are traced with fx and then scripted, or go through torch.compile."""

    params = [[8], [1000], [128], [256], [10], ["fp32"], ["skewed"], ["script", "compile"]]
    only_counts = COMPILED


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
        self.upstream = upstream_rows(self.data, width)
        warmed(self.time_forward_backward, tuple)

    def setup_new_inputs(self, *params: Any) -> None:
        super().setup_new_inputs(*params)
        self.upstream = upstream_rows(self.data, params[2])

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
