"""The operations of jagged types, on the inputs that a fast path forgets."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten
from torchrec.sparse.jagged_tensor import JaggedTensor, KeyedJaggedTensor, KeyedTensor

from ._checks import check_equal
from ._compat import dist_init_function, find
from ._inputs import DEVICE, even_parts, seeded
from ._odd_batches import (
    Batch,
    Checks,
    Kind,
    check_batch,
    check_jagged,
    check_numbers,
    draw,
    joined,
    on_odd_batches,
    running,
    tensor_of,
)


def _both(batch: Batch) -> list[KeyedJaggedTensor]:
    """A KJT that has cached nothing, and one that is synced."""
    return [batch.kjt(), batch.kjt().sync()]


def construction() -> Checks:
    def check(batch: Batch) -> None:
        way = "from_offsets_sync" if batch.kind.has_offsets_alone else "from_lengths_sync"
        for kjt in (*_both(batch), getattr(KeyedJaggedTensor, way)(**batch.arguments())):
            check_batch(kjt, batch)

    return on_odd_batches(check)


def _check_dict(batch: Batch) -> None:
    for kjt in _both(batch):
        tensors = kjt.to_dict()
        check_equal("keys", list(tensors), [feature.key for feature in batch.features])
        for feature in batch.features:
            check_jagged(tensors[feature.key], feature, batch.kind)


def to_dict() -> Checks:
    def with_a_repeated_key() -> None:
        batch = draw(Kind(), 5, 1, is_lookup=False)
        last = batch.features[4]._replace(key="f1")
        tensors = batch.only([*batch.features[:4], last]).kjt().to_dict()
        check_jagged(tensors["f1"], last, batch.kind)

    return on_odd_batches(_check_dict) | {"repeated keys": with_a_repeated_key}


def permute() -> Checks:
    def check(order_of: Callable[[list[int]], list[list[int]]], batch: Batch) -> None:
        for kjt in _both(batch):
            for order in order_of(list(range(len(batch.features)))):
                check_batch(kjt.permute(order), batch.only([batch.features[at] for at in order]))

    def check_orders(order_of: Callable[[list[int]], list[list[int]]]) -> None:
        for kind in (Kind(), Kind(is_weighted=True)):
            check(order_of, draw(kind, 130, 1, is_lookup=False))

    usual = functools.partial(check, lambda keys: [keys[1::2] + keys[::2]])
    orders = {
        "repeated keys": lambda keys: [[*keys, 0, 0], [0, *keys[:-1]], [1] * len(keys)],
        "only some of the keys": lambda keys: [keys[:3], keys[::2], [2]],
        "several orders of one KJT": lambda keys: [keys, keys[::-1], [0, *keys[-2:0:-1], keys[-1]]],
    }
    others = {name: functools.partial(check_orders, order_of) for name, order_of in orders.items()}
    return on_odd_batches(usual) | others


def _parts(batch: Batch, sizes: list[int]) -> list[Batch]:
    ends = running(sizes)
    return [batch.only(batch.features[start:end]) for start, end in itertools.pairwise(ends)]


def split() -> Checks:
    def check(batch: Batch) -> None:
        count = len(batch.features)
        for kjt in _both(batch):
            for sizes in ([count], [1, count - 3, 2], even_parts(count, 5)):
                for part, expected in zip(kjt.split(sizes), _parts(batch, sizes), strict=True):
                    check_batch(part, expected)

    return on_odd_batches(check)


def concat() -> Checks:
    def check(batch: Batch, times: int = 1) -> None:
        parts = _parts(batch, [1, len(batch.features) - 3, 2]) * times
        for kjts in zip(*map(_both, parts), strict=True):
            check_batch(KeyedJaggedTensor.concat(list(kjts)), batch.only(batch.features * times))

    return on_odd_batches(check) | {"repeated keys": lambda: check(draw(Kind(), 5, 1, False), 2)}


def every_key() -> Checks:
    def check(batch: Batch) -> None:
        for kjt in _both(batch):
            for feature in batch.features[::-1]:
                check_jagged(kjt[feature.key], feature, batch.kind)

    return on_odd_batches(check)


def from_jt_dict() -> Checks:
    def check(batch: Batch) -> None:
        tensors = batch.kjt().to_dict()
        for features in (batch.features, batch.features[::-1], batch.features[1:]):
            kjt = KeyedJaggedTensor.from_jt_dict({f.key: tensors[f.key] for f in features})
            check_batch(kjt, batch.only(features))

    return on_odd_batches(check)


def round_trip() -> Checks:
    return on_odd_batches(lambda b: check_batch(tree_unflatten(*tree_flatten(b.kjt())), b))


def dist_splits() -> Checks:
    def check(batch: Batch) -> None:
        sizes = [1, len(batch.features) - 3, 2]
        parts = [part.features for part in _parts(batch, sizes)]
        lengths = [sum(len(feature.lengths) for feature in part) for part in parts]
        values = [sum(len(feature.values) for feature in part) for part in parts]
        strides = [sizes] if batch.kind.is_variable else []
        weights = [values] if batch.kind.is_weighted else []
        found = batch.kjt().sync().dist_splits(sizes)
        check_equal("splits", found, [lengths, values, *strides, *weights])

    return on_odd_batches(check)


def dist_init() -> Checks:
    def check(batch: Batch) -> Any:
        given, keys = batch.arguments(), [feature.key for feature in batch.features[::2]]
        strides = [[len(feature.lengths)] for feature in batch.features]
        received = [batch.kjt().lengths(), given["values"]]
        received += [tensor_of(strides, torch.int64)] if batch.kind.is_variable else []
        received += [given["weights"]] if batch.kind.is_weighted else []
        by_key = torch.arange(2 * len(keys), device=DEVICE).view(2, -1).T.flatten().int()
        per_rank = [batch.kind.samples] * 2
        return dist_init_function()(keys, received, by_key, per_rank, batch.kind.is_variable)

    return on_odd_batches(lambda batch: check(batch.only(batch.features[:4])), many_keys=5)


def conversions() -> Checks:
    def check(batch: Batch) -> None:
        given, kind = batch.arguments(), batch.kind
        tensor = JaggedTensor(
            **{name: given.get(name) for name in ("values", "lengths", "offsets", "weights")}
        )
        lengths = joined(feature.lengths for feature in batch.features)
        values, ends = joined(feature.values for feature in batch.features), running(lengths)
        rows = [values[start:end] for start, end in itertools.pairwise(ends)]
        pieces = tensor.to_dense()
        check_equal("dense rows", [piece.tolist() for piece in pieces], rows)
        for width in (1, 3):
            padded = [(row + [7] * width)[:width] for row in rows]
            check_numbers("padded rows", tensor.to_padded_dense(width, 7), padded)
        check_numbers("values", JaggedTensor.from_dense(pieces).values(), values)
        dense = tensor_of(padded, kind.ids).view(-1, 3)
        packed = JaggedTensor.from_dense_lengths(dense, tensor_of([lengths], kind.lengths))
        check_numbers("packed values", packed.values(), values)

    return on_odd_batches(check, many_keys=16, is_lookup=True)


def _check_regrouping(regroup: Any, groups: list[list[str]], batch: int, dtype: Any) -> None:
    widths = {"a": 4, "b": 8, "c": 4, "d": 12, "e": 4}
    for seed in (1, 2):
        drawn = seeded(seed)
        columns = {
            key: torch.rand(batch, width, generator=drawn).to(DEVICE, dtype)
            for key, width in widths.items()
        }
        tensors = [
            KeyedTensor(
                list(keys), [widths[k] for k in keys], torch.cat([columns[k] for k in keys], 1)
            )
            for keys in ("abc", "de")
        ]
        for keys, found in zip(groups, regroup(tensors), strict=True):
            check_equal("regrouped values", found, torch.cat([columns[key] for key in keys], 1))
            check_equal("type of the values", found.dtype, dtype)


def _regroupings(prepare: Callable[[list[list[str]]], Any]) -> Checks:
    def check(texts: str, batch: int = 16, dtype: torch.dtype = torch.float32) -> None:
        groups = list(map(list, texts.split()))
        _check_regrouping(prepare(groups), groups, batch, dtype)

    return {
        "keys of unlike widths": lambda: check("ead cb"),
        "groups as they came": lambda: check("abc de"),
        "groups in another order": lambda: check("cab ed"),
        "repeated keys": lambda: check("aad cba e"),
        "only some of the keys": lambda: check("d ca"),
        "an empty batch": lambda: check("ead cb", batch=0),
        "16-bit floats": lambda: check("ead cb", dtype=torch.float16),
    }


def regroup() -> Checks:
    return _regroupings(lambda groups: lambda tensors: KeyedTensor.regroup(tensors, groups))


def regroup_as_dict() -> Checks:
    def prepare(groups: list[list[str]]) -> Any:
        names = [f"group{index}" for index in range(len(groups))]
        module = find("modules.regroup", "KTRegroupAsDict")(groups=groups, keys=names)
        return lambda tensors: list(map(module(tensors).get, names))

    return _regroupings(prepare)
