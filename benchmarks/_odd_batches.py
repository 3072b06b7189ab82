"""The inputs that a fast path forgets, as plain lists. No workload may reach this module."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

from ._checks import check_equal
from ._inputs import DEVICE, seeded

Checks = dict[str, Callable[[], object]]
ROWS = 50


class Kind(NamedTuple):
    """How a batch differs from the usual one. Every `empty_every`-th key has no ids."""

    is_weighted: bool = False
    empty_every: int = 0
    samples: int = 16
    is_variable: bool = False
    ids: torch.dtype = torch.int64
    lengths: torch.dtype = torch.int32
    has_offsets_alone: bool = False


KINDS = {
    "other values in the same shapes": Kind(),
    "weights": Kind(is_weighted=True),
    "empty features": Kind(empty_every=3),
    "no ids at all": Kind(empty_every=1),
    "an empty batch": Kind(samples=0),
    "variable batches": Kind(is_variable=True),
    "variable batches and weights": Kind(is_weighted=True, is_variable=True),
    "32-bit ids": Kind(ids=torch.int32),
    "64-bit ids and lengths": Kind(lengths=torch.int64),
    "offsets in place of lengths": Kind(has_offsets_alone=True),
}


class Feature(NamedTuple):
    key: str
    lengths: list[int]
    values: list[int]
    weights: list[float] | None


class Batch(NamedTuple):
    kind: Kind
    features: list[Feature]

    def arguments(self) -> dict[str, Any]:
        """Those of a KJT's constructor."""
        kind, (keys, lengths, values, weights) = self.kind, zip(*self.features, strict=True)
        found = {"keys": list(keys), "values": tensor_of(values, kind.ids)}
        if kind.has_offsets_alone:
            found["offsets"] = tensor_of([running(joined(lengths))], kind.lengths)
        else:
            found["lengths"] = tensor_of(lengths, kind.lengths)
        if kind.is_weighted:
            found["weights"] = tensor_of(weights, torch.float32)
        if kind.is_variable:
            found["stride_per_key_per_rank"] = [[len(part)] for part in lengths]
        return found

    def kjt(self) -> KeyedJaggedTensor:
        return KeyedJaggedTensor(**self.arguments())

    def only(self, features: list[Feature]) -> "Batch":
        return Batch(self.kind, features)


def joined(lists: Any) -> list[Any]:
    return list(itertools.chain.from_iterable(lists))


def running(lengths: list[int]) -> list[int]:
    return [0, *itertools.accumulate(lengths)]


def tensor_of(lists: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.tensor(joined(lists), dtype=dtype, device=DEVICE)


def draw(kind: Kind, keys: int, seed: int, is_lookup: bool) -> Batch:
    """The `seed` decides the values alone. Ids need all their bits, unless they are looked up."""
    lengths = torch.randint(3, (keys, kind.samples), generator=seeded()).tolist()
    count, drawn = 3 * keys * kind.samples, seeded(seed)
    largest = ROWS if is_lookup else torch.iinfo(kind.ids).max
    ids = iter(torch.randint(largest, (count,), generator=drawn).tolist())
    weights = iter(torch.rand(count, generator=drawn).tolist())
    features = []
    for index, row in enumerate(lengths):
        if kind.is_variable:
            row = row[: 1 + index * 7 % kind.samples]
        if kind.empty_every and index % kind.empty_every == 0:
            row = [0] * len(row)
        own = list(itertools.islice(weights, sum(row))) if kind.is_weighted else None
        features.append(Feature(f"f{index}", row, list(itertools.islice(ids, sum(row))), own))
    return Batch(kind, features)


def on_odd_batches(
    check: Callable[[Batch], object], many_keys: int = 130, is_lookup: bool = False
) -> Checks:
    """Runs the check on few keys twice, which shows a stale result, and then on many."""

    def on_each(kind: Kind) -> list[object]:
        sizes = [5, 5, many_keys, many_keys] if kind == Kind() else [5, 5, many_keys]
        return [check(draw(kind, keys, seed, is_lookup)) for seed, keys in enumerate(sizes)]

    return {name: functools.partial(on_each, kind) for name, kind in KINDS.items()}


def check_numbers(what: str, actual: torch.Tensor | None, expected: list[Any] | None) -> None:
    check_equal(what, None if actual is None else actual.tolist(), expected)


def check_jagged(actual: Any, expected: Feature, kind: Kind) -> None:
    key = expected.key
    check_numbers(f"values of {key}", actual.values(), expected.values)
    check_numbers(f"lengths of {key}", actual.lengths(), expected.lengths)
    check_numbers(f"offsets of {key}", actual.offsets(), running(expected.lengths))
    check_numbers(f"weights of {key}", actual.weights_or_none(), expected.weights)
    check_equal("type of the ids", actual.values().dtype, kind.ids)


def check_batch(actual: Any, expected: Batch) -> None:
    kind, (keys, lengths, values, weights) = expected.kind, zip(*expected.features, strict=True)
    check_equal("keys", list(actual.keys()), list(keys))
    check_numbers("values", actual.values(), joined(values))
    check_equal("type of the ids", actual.values().dtype, kind.ids)
    check_numbers("lengths", actual.lengths(), joined(lengths))
    check_numbers("offsets", actual.offsets(), running(joined(lengths)))
    check_numbers(
        "weights", actual.weights_or_none(), joined(weights) if kind.is_weighted else None
    )
    check_equal("length per key", actual.length_per_key(), list(map(len, values)))
    check_equal("offset per key", actual.offset_per_key(), running(list(map(len, values))))
    if kind.is_variable:
        check_equal("stride per key", list(actual.stride_per_key()), list(map(len, lengths)))
    else:
        check_equal("stride", actual.stride(), kind.samples)
