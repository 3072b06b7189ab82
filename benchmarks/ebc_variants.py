"""EmbeddingBagCollection beyond the plain forward pass."""

from typing import Any

import torch
from torchrec.modules.embedding_configs import PoolingType

from . import _odd_lookups
from ._checks import (
    check_close,
    check_keyed_tensor,
    check_pooled,
    pooled_after_step,
    pooled_sums,
    table_gradients,
)
from ._compat import find, fused_optimizers
from ._counts import COMPILED, LOCAL
from ._ebc import bag_configs, new_ebc
from ._embeddings import (
    SIZES,
    Recipe,
    _Lookup,
    lasting_module,
    module_in_mode,
    quantized,
    table_index,
)
from ._inputs import DEVICE, LEARNING_RATE, Model, dense, table_weights, uniform_model
from ._modes import warmed

only_counts = LOCAL


def _float_ebc(recipe: Recipe) -> Any:
    pooling = {"sum": PoolingType.SUM, "weighted": PoolingType.SUM, "mean": PoolingType.MEAN}
    return new_ebc(recipe.model, recipe.bags == "weighted", pooling=pooling[recipe.bags])


class _Float(_Lookup):
    check_other_inputs = staticmethod(_odd_lookups.pooled)
    param_names = [*SIZES, "bags", "ids", "mode"]
    choices = {
        "bags": ["sum", "weighted", "mean"],
        "ids": ["uniform", "skewed"],
        "mode": ["eager", "script", "compile"],
    }

    def prepare(self, *params: Any) -> None:
        tables, rows, width, batch, pooling, bags, ids, mode = params
        recipe = Recipe(uniform_model(tables, rows, width, pooling), bags=bags)
        self.load(module_in_mode(mode, _float_ebc, recipe), recipe, batch, ids)

    def shares(self) -> torch.Tensor | None:
        """What each id's row is multiplied by before its bag is summed."""
        lengths = self.data.lengths.long()
        return (
            1 / lengths.repeat_interleave(lengths) if self.recipe.bags == "mean" else self.weights
        )


class Forward(_Float):
    """Weighted and mean pooling run through other kernels than the plain sum."""

    params = [[26], [1000], [128], [256], [10], ["weighted", "mean"], ["uniform"], ["eager"]]

    def setup(self, *params: Any) -> None:
        self.prepare(*params)
        warmed(self.infer, tuple)

    def time_forward(self, *_: object) -> Any:
        return self.infer()

    peakmem_forward = time_forward

    def check_output(self, output: Any, *_: object) -> None:
        check_keyed_tensor(output, pooled_sums(self.recipe.model, self.data, self.shares()))


class LargeTables(Forward):
    """Once tables outgrow the caches, the skew of real ids decides how often a lookup misses."""

    params = [[4], [50_000], [64], [4096], [5], ["sum"], ["uniform", "skewed"], ["eager"]]


class Translated(Forward):
    """Served models are traced with fx and then scripted, or go through torch.compile."""

    params = [[8], [1000], [128], [1024], [10], ["sum"], ["uniform"], ["script", "compile"]]
    only_counts = COMPILED


class Backward(_Float):
    """Unsharded training pays for a dense gradient of every table."""

    params = [[8], [1000], [128], [256], [10], ["sum"], ["skewed"], ["eager"]]

    def setup(self, tables: int, rows: int, width: int, batch: int, *others: Any) -> None:
        self.prepare(tables, rows, width, batch, *others)
        self.tables, self.upstream = list(self.module.parameters()), dense(batch, tables * width)
        warmed(self.time_forward_backward, tuple)

    def time_forward_backward(self, *_: object) -> Any:
        return torch.autograd.grad(self.forward().values(), self.tables, self.upstream)

    peakmem_forward_backward = time_forward_backward

    def check_output(self, output: Any, *_: object) -> None:
        expected = table_gradients(self.recipe.model, self.data, self.upstream, self.shares())
        for actual, gradient in zip(output, expected, strict=True):
            check_close("gradient", actual, gradient, 1e-4)


def _quantized_ebc(recipe: Recipe) -> Any:
    return quantized(new_ebc(recipe.model), recipe.dtype)


class _Quantized(_Lookup):
    check_other_inputs = staticmethod(_odd_lookups.pooled_and_quantized)
    param_names = [*SIZES, "dtype", "mode"]
    choices = {"dtype": ["int8", "int4"], "mode": ["eager", "script"]}

    def prepare(self, source: Any, *params: Any) -> None:
        tables, rows, width, batch, pooling, dtype, mode = params
        recipe = Recipe(uniform_model(tables, rows, width, pooling), dtype=dtype)
        self.load(source(mode, _quantized_ebc, recipe), recipe, batch)
        warmed(self.infer, tuple)

    def time_forward(self, *_: object) -> Any:
        return self.infer()

    def check_output(self, output: Any, *_: object) -> None:
        expected = pooled_sums(self.recipe.model, self.data)
        check_pooled(output, expected, self.data, self.recipe.dtype)


class Quantized(_Quantized):
    """Inference runs on quantized tables, with one FBGEMM call for all of them."""

    params = [[26], [1000], [128], [512], [10], ["int8", "int4"], ["eager"]]

    def setup(self, *params: Any) -> None:
        self.prepare(module_in_mode, *params)

    peakmem_forward = _Quantized.time_forward


class QuantizedManyTables(_Quantized):
    """At a serving batch size, matching keys to tables can cost more than the lookups."""

    params = [[500], [100], [16], [16], [5], ["int8"], ["eager"]]

    def setup(self, *params: Any) -> None:
        self.prepare(lasting_module, *params)


@fused_optimizers()
def _fused_ebc(model: Model) -> Any:
    module = find("modules.fused_embedding_modules", "FusedEmbeddingBagCollection")(
        tables=bag_configs(model),
        optimizer_type=torch.optim.SGD,
        optimizer_kwargs={"lr": LEARNING_RATE},
        device=DEVICE,
    )
    for key, weights in module.state_dict().items():
        weights.copy_(table_weights(model, table_index(key)))
    return module


class Fused(_Lookup):
    """With the optimizer fused into the backward pass, no table's gradient is ever stored."""

    param_names = [*SIZES, "ids"]
    params = [[8], [1000], [128], [1024], [5], ["skewed"]]
    choices = {"ids": ["uniform", "skewed"]}

    def setup(self, *params: Any) -> None:
        tables, rows, width, batch, pooling, ids = params
        model = uniform_model(tables, rows, width, pooling)
        self.load(_fused_ebc(model), Recipe(model), batch, ids)
        self.upstream = dense(batch, tables * width)
        # A first step that leaves the weights as they are.
        self.forward().values().backward(torch.zeros_like(self.upstream))

    def time_forward(self, *_: object) -> Any:
        return self.infer()

    def time_train_step(self, *_: object) -> Any:
        output = self.forward()
        output.values().backward(self.upstream)
        return output

    peakmem_train_step = time_train_step

    def check_output(self, output: Any, *_: object) -> None:
        check_keyed_tensor(output, pooled_sums(self.recipe.model, self.data))

    def check_output_train_step(self, output: Any, *_: object) -> None:
        self.check_output(output)
        model = self.recipe.model
        gradients = table_gradients(model, self.data, self.upstream)
        expected = pooled_after_step(model, self.data, gradients, LEARNING_RATE)
        check_keyed_tensor(self.infer(), expected)
