"""What the variants of EmbeddingBagCollection and EmbeddingCollection share."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.ao.quantization import PlaceholderObserver, QConfig
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

from ._compat import find
from ._inputs import (
    Model,
    dense,
    lookups,
    per_process,
    skewed_lookups,
    tables_bytes,
)
from ._modes import translated

SIZES = ["tables", "rows", "width", "batch", "pooling"]


class Recipe(NamedTuple):
    """All that decides which module is built."""

    model: Model
    bags: str = "sum"
    dtype: str = "fp32"


Builder = Callable[[Recipe], Any]


def table_index(state_key: str) -> int:
    """3, from a key such as `embedding_bags.t3.weight`."""
    return int(state_key.split(".")[-2].removeprefix("t"))


def quantized(module: Any, dtype: str) -> Any:
    """The inference form of a float module, with its tables stored as `dtype`."""
    storage = {"int8": torch.qint8, "int4": torch.quint4x2}[dtype]
    module.qconfig = QConfig(
        activation=PlaceholderObserver.with_args(dtype=torch.float32),
        weight=PlaceholderObserver.with_args(dtype=storage),
    )
    return find("quant.embedding_modules", type(module).__name__).from_float(module)


@functools.cache
def lasting_module(mode: str, build: Builder, recipe: Recipe) -> Any:
    """For modules that take too long to build in every process."""
    if mode == "compile" and recipe.dtype != "fp32":
        raise NotImplementedError("torch.compile cannot trace FBGEMM's quantized tables")
    module = build(recipe)
    if mode == "eager":
        return module
    return translated(mode, find("fx", "symbolic_trace")(module) if mode == "script" else module)


@per_process
def module_in_mode(mode: str, build: Builder, recipe: Recipe) -> Any:
    if mode == "eager":
        return build(recipe)
    module = lasting_module(mode, build, recipe)
    for weights in module.parameters():
        weights.data = weights.data.clone()
    return module


class _Lookup:
    tier = "full"
    bytes_needed = staticmethod(tables_bytes)

    def load(self, module: Any, recipe: Recipe, batch: int, ids: str = "uniform") -> None:
        self.module, self.recipe = module, recipe
        self.data = {"uniform": lookups, "skewed": skewed_lookups}[ids](recipe.model, batch)
        if recipe.dtype != "fp32":
            # Older quantized kernels need ids of the same type as the offsets.
            self.data = self.data._replace(values=self.data.values.int())
        self.weights = dense(len(self.data.values)) if recipe.bags == "weighted" else None

    def setup_new_inputs(self: Any, *params: Any) -> None:
        named = dict(zip(self.param_names, params, strict=True))
        self.load(self.module, self.recipe, named["batch"], named.get("ids", "uniform"))

    def forward(self) -> Any:
        # A new KJT, as in a real step: a reused one would answer from its caches.
        keys, values, lengths, _ = self.data
        return self.module(
            KeyedJaggedTensor(keys=keys, values=values, lengths=lengths, weights=self.weights)
        )

    def infer(self) -> Any:
        with torch.no_grad():
            return self.forward()
