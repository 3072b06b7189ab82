"""Seeded inputs. Nothing here imports TorchRec, so no commit can change them."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import torch

P = ParamSpec("P")
T = TypeVar("T")

DEVICE = torch.device(os.environ.get("TORCHREC_ASV_DEVICE", "cpu"))
LEARNING_RATE = 0.01


def per_process(build: Callable[P, T]) -> Callable[P, T]:
    """Memoise until the next fork.

    Where a buffer lands in memory biases its timings, so sample processes must not share one.
    """
    cached = functools.cache(build)
    os.register_at_fork(before=cached.cache_clear)
    return cast(Callable[P, T], cached)


def seeded(seed: int = 0) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def placed(tensor: torch.Tensor) -> torch.Tensor:
    """A private copy on the device, which is far cheaper than drawing the numbers again."""
    return tensor.to(DEVICE, copy=True)


class Feature(NamedTuple):
    name: str
    rows: int
    pooling: float
    batch: int


class Jagged(NamedTuple):
    """What a KeyedJaggedTensor is made from."""

    keys: list[str]
    values: torch.Tensor
    lengths: torch.Tensor
    strides: list[int]


@functools.cache
def _draw(features: tuple[Feature, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    generator = seeded()
    values, lengths = [], []
    for feature in features:
        # Rounding at random keeps the mean at `pooling`, even when that is a fraction.
        spread, rounding = torch.rand(2, feature.batch, generator=generator)
        lengths.append((2 * feature.pooling * spread + rounding).int())
        values.append(torch.randint(feature.rows, (int(lengths[-1].sum()),), generator=generator))
    return torch.cat(values), torch.cat(lengths)


def jagged_for(features: tuple[Feature, ...]) -> Jagged:
    """Uniform ids in bags whose lengths are uniform between 0 and twice the pooling factor."""
    values, lengths = _draw(features)
    keys, strides = [f.name for f in features], [f.batch for f in features]
    return Jagged(keys, placed(values), placed(lengths), strides)


@per_process
def jagged(keys: int, batch: int, pooling: float) -> Jagged:
    return jagged_for(tuple(Feature(f"f{i}", 100_000, pooling, batch) for i in range(keys)))


@per_process
def variable_jagged(keys: int, batch: int, pooling: float) -> Jagged:
    """Each key has a batch size of its own, from 1 to `batch`."""
    sizes = torch.randint(1, batch + 1, (keys,), generator=seeded()).tolist()
    return jagged_for(tuple(Feature(f"f{i}", 100_000, pooling, n) for i, n in enumerate(sizes)))


def jagged_bytes(keys: int, batch: int, pooling: float, *_: object) -> int:
    """Room for the drawn ids, this process's copy, an output and the check's copy."""
    return int(4 * keys * batch * (8 * pooling + 8))


class Table(NamedTuple):
    """An embedding table and the one feature that reads it."""

    name: str
    rows: int
    width: int
    pooling: float


Model = tuple[Table, ...]


def uniform_model(tables: int, rows: int, width: int, pooling: float) -> Model:
    return tuple(Table(f"f{i}", rows, width, pooling) for i in range(tables))


@per_process
def lookups(model: Model, batch: int) -> Jagged:
    return jagged_for(tuple(Feature(t.name, t.rows, t.pooling, batch) for t in model))


@per_process
def skewed_lookups(model: Model, batch: int) -> Jagged:
    """Ids after Zipf's law: the n-th most popular row is read about 1/n as often as the first."""
    data = lookups(model, batch)
    per_table = data.lengths.view(len(model), batch).sum(1)
    rows = torch.tensor([t.rows for t in model], device=DEVICE).repeat_interleave(per_table)
    popularity = torch.pow(rows.double(), data.values / rows).long()
    # The prime scatters the popular rows over the table, as hashing does.
    return data._replace(values=popularity * 1_000_003 % rows)


@functools.cache
def _noise(shape: tuple[int, ...], seed: int) -> torch.Tensor:
    return torch.rand(shape, generator=seeded(seed)).sub_(0.5)


@per_process
def dense(*shape: int, seed: int = 0) -> torch.Tensor:
    """Floats that are uniform between -0.5 and 0.5."""
    return placed(_noise(shape, seed))


def running_sum(lengths: torch.Tensor) -> torch.Tensor:
    """The offsets at which bags of these lengths start, and where the last one ends."""
    return torch.nn.functional.pad(lengths.cumsum(0, dtype=lengths.dtype), (1, 0))


class Sequences(NamedTuple):
    """A batch of sequences of vectors, both packed and padded with zeros."""

    values: torch.Tensor
    lengths: torch.Tensor
    padded: torch.Tensor


@per_process
def sequences(batch: int, pooling: float, width: int) -> Sequences:
    lengths = jagged(1, batch, pooling).lengths
    values = dense(int(lengths.sum()), width)
    padded = values.new_zeros(batch, int(lengths.max()), width)
    padded[torch.arange(padded.shape[1], device=DEVICE) < lengths[:, None]] = values
    return Sequences(values, lengths, padded)


def forget_inputs() -> None:
    """Has the next `setup` draw its ids and floats anew. The weights of tables stay."""
    for cached in (
        _draw,
        jagged,
        variable_jagged,
        lookups,
        skewed_lookups,
        _noise,
        dense,
        sequences,
    ):
        cast(Any, cached).cache_clear()


def sequences_bytes(batch: int, pooling: float, width: int, *_: object) -> int:
    return int(32 * batch * (pooling + 1) * width)


def shuffled(count: int) -> list[int]:
    order: list[int] = torch.randperm(count, generator=seeded()).tolist()
    return order


def even_parts(total: int, parts: int) -> list[int]:
    return [total // parts + (part < total % parts) for part in range(parts)]


@functools.cache
def _distinct_rows(width: int) -> torch.Tensor:
    return torch.rand(1021, width, generator=seeded()) - 0.5


def table_weights(model: Model, index: int) -> torch.Tensor:
    """One table's weights, on the CPU. Rows repeat, so a large table fills at copying speed."""
    rows = _distinct_rows(model[index].width)
    return rows.index_select(0, (torch.arange(model[index].rows) + 37 * index) % len(rows))


def model_bytes(model: Model, batch: int) -> int:
    """Room for the weights, the ids, the outputs and the check's unpooled rows of one table."""
    held = sum(4 * t.rows * t.width + batch * (24 * t.pooling + 16 * t.width) for t in model)
    return int(held + max(4 * (t.rows + batch * t.pooling) * t.width for t in model))


def tables_bytes(tables: int, rows: int, width: int, batch: int, pooling: float, *_: object) -> int:
    """Room for a model twice over, for gradients or a converted copy."""
    return 2 * model_bytes(uniform_model(1, rows, width, pooling), batch) * tables
