"""The embedding modules, on the inputs that a fast path forgets."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torchrec.modules.embedding_configs import EmbeddingBagConfig, PoolingType
from torchrec.modules.embedding_modules import EmbeddingBagCollection

from ._checks import check_equal, check_within, rounding_error, sum_bags
from ._ebc import new_ebc
from ._ec import new_collection
from ._embeddings import quantized
from ._inputs import DEVICE, table_weights, uniform_model
from ._odd_batches import ROWS, Batch, Checks, Kind, draw, on_odd_batches

WIDTH, MANY_TABLES = 8, 33


def _rows(batch: Batch) -> list[torch.Tensor]:
    model = uniform_model(len(batch.features), ROWS, WIDTH, 1)
    return [table_weights(model, at)[f.values] for at, f in enumerate(batch.features)]


def _sums(batch: Batch) -> list[torch.Tensor]:
    weighted = (
        rows if feature.weights is None else rows * torch.tensor(feature.weights)[:, None]
        for feature, rows in zip(batch.features, _rows(batch), strict=True)
    )
    lengths = (torch.tensor(feature.lengths) for feature in batch.features)
    return list(map(sum_bags, weighted, lengths))


def _lookups(build: Callable[..., Any], dtype: str, is_pooled: bool) -> Checks:
    @functools.cache
    def module_for(tables: int, is_weighted: bool) -> Any:
        module = build(uniform_model(tables, ROWS, WIDTH, 1), is_weighted)
        return module if dtype == "fp32" else quantized(module, dtype)

    def check(batch: Batch, arrange: Callable[[list[Any]], list[Any]] = list) -> None:
        module = module_for(len(batch.features), batch.kind.is_weighted)
        with torch.no_grad():
            output = module(batch.only(arrange(batch.features)).kjt())
        expected = _sums(batch) if is_pooled else _rows(batch)
        for feature, values in zip(batch.features, expected, strict=True):
            found = output[feature.key] if is_pooled else output[feature.key].values()
            check_within(f"embeddings of {feature.key}", found, values, 2 * rounding_error(dtype))

    def check_arranged(arrange: Callable[[list[Any]], list[Any]]) -> None:
        batch = draw(Kind(ids=torch.int32), MANY_TABLES, 1, is_lookup=True)
        check(batch, arrange)
        check(draw(batch.kind, 6, 1, is_lookup=True), arrange)

    return on_odd_batches(check, MANY_TABLES, is_lookup=True) | {
        "keys in another order": lambda: check_arranged(lambda features: features[::-1]),
        "a key that no table reads": lambda: check_arranged(
            lambda features: [features[1]._replace(key="spare"), *features]
        ),
    }


def _check_shared_features(pooling: PoolingType) -> None:
    """One table reads two features, and two tables read one of them."""
    batch = draw(Kind(), 2, 1, is_lookup=True)
    names = {"t0": ["f0", "f1"], "t1": ["f0"]}
    sizes = {"num_embeddings": ROWS, "embedding_dim": WIDTH, "pooling": pooling}
    configs = [EmbeddingBagConfig(name=t, feature_names=keys, **sizes) for t, keys in names.items()]
    module, expected = EmbeddingBagCollection(tables=configs, device=DEVICE), []
    for table, features in (("t0", batch.features), ("t1", batch.features[:1])):
        weights = module.embedding_bags[table].weight.detach().cpu()
        for feature in features:
            lengths = torch.tensor(feature.lengths)
            sums = sum_bags(weights[feature.values], lengths)
            expected.append(sums / lengths.clamp(1)[:, None] if pooling.name == "MEAN" else sums)
    output = module(batch.kjt())
    check_equal("keys", len(output.keys()), len(expected))
    check_within("embeddings", output.values(), torch.cat(expected, 1), 1e-5)


def pooled() -> Checks:
    return _lookups(new_ebc, "fp32", is_pooled=True) | {
        "repeated keys": lambda: _check_shared_features(PoolingType.SUM),
        "mean pooling": lambda: _check_shared_features(PoolingType.MEAN),
    }


def pooled_and_quantized() -> Checks:
    return _lookups(new_ebc, "int8", is_pooled=True)


def unpooled() -> Checks:
    checks = {
        dtype: _lookups(lambda model, _: new_collection(model), dtype, is_pooled=False)
        for dtype in ("fp32", "int8")
    }
    return checks["fp32"] | {f"{name}, in int8": check for name, check in checks["int8"].items()}
