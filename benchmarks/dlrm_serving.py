"""A quantized DLRM, from a request's KeyedJaggedTensor to its scores."""

from typing import Any

import torch

from ._checks import check_close, check_equal, dlrm_logits_after, rounding_error
from ._compat import find
from ._counts import LOCAL
from ._dlrm import Samples, layer_weights, new_dlrm, samples
from ._ebc import new_ebc
from ._embeddings import SIZES, Recipe, lasting_module, quantized
from ._inputs import Model, tables_bytes, uniform_model
from ._kjt import new_kjt
from ._modes import warmed

only_counts = LOCAL


def _quantized_dlrm(recipe: Recipe) -> Any:
    dlrm = new_dlrm(recipe.model, new_ebc(recipe.model))
    sparse = dlrm.sparse_arch
    sparse.embedding_bag_collection = quantized(sparse.embedding_bag_collection, recipe.dtype)
    return dlrm.eval()


def _request(model: Model, batch: int) -> Samples:
    data = samples(model, batch)
    # Older quantized kernels need ids of the same type as the offsets.
    return data._replace(ids=data.ids._replace(values=data.ids.values.int()))


def _scores(dlrm: Any, data: Samples) -> Any:
    with torch.no_grad():
        return dlrm(data.floats, new_kjt(data.ids)).sigmoid()


def _check_scores(scores: torch.Tensor, model: Model, data: Samples, dtype: str) -> None:
    expected = dlrm_logits_after(0, model, layer_weights(model), *data).sigmoid()
    check_close("scores", scores[:, 0], expected, 4 * rounding_error(dtype))


class Quantize:
    """Each trained model that is published has its tables quantized first."""

    tier = "full"
    param_names = ["tables", "rows", "width"]
    params = [[4], [2000], [64]]
    number = 1

    def setup(self, tables: int, rows: int, width: int) -> None:
        self.quantize = find("inference.modules", "quantize_inference_model")
        self.model = uniform_model(tables, rows, width, 5)
        self.dlrm = new_dlrm(self.model, new_ebc(self.model)).eval()

    def time_quantize(self, *_: object) -> Any:
        return self.quantize(self.dlrm)

    def check_output(self, output: Any, *_: object) -> None:
        data = _request(self.model, 16)
        state = output.sparse_arch.state_dict()
        stored = {table.dtype for key, table in state.items() if key.endswith(".weight")}
        check_equal("types of the tables", stored, {torch.uint8})
        _check_scores(_scores(output, data), self.model, data, "int8")

    @staticmethod
    def bytes_needed(tables: int, rows: int, width: int) -> int:
        return 12 * tables * rows * width


class Scores:
    """A request has few candidates, so its latency is as much TorchRec's as the kernels'."""

    tier = "full"
    param_names = [*SIZES, "dtype", "mode"]
    params = [[26], [1000], [64], [64], [5], ["int8"], ["eager", "script"]]
    choices = {"dtype": ["int8", "int4"], "mode": ["eager", "script"]}
    bytes_needed = staticmethod(tables_bytes)

    def setup(self, *params: Any) -> None:
        tables, rows, width, batch, pooling, dtype, mode = params
        self.recipe = Recipe(uniform_model(tables, rows, width, pooling), dtype=dtype)
        self.dlrm = lasting_module(mode, _quantized_dlrm, self.recipe)
        self.data = _request(self.recipe.model, batch)
        warmed(self.time_scores, tuple)

    def setup_new_inputs(self, *params: Any) -> None:
        self.data = _request(self.recipe.model, params[3])

    def time_scores(self, *_: object) -> Any:
        return _scores(self.dlrm, self.data)

    def check_output(self, output: Any, *_: object) -> None:
        _check_scores(output, self.recipe.model, self.data, self.recipe.dtype)
