"""Expected outputs, computed without TorchRec or FBGEMM. No workload may reach this module."""

from collections.abc import Mapping
from typing import Any

import torch

from ._inputs import LEARNING_RATE, Jagged, Model, table_weights

Bags = dict[str, tuple[torch.Tensor, torch.Tensor]]


def check_equal(what: str, actual: Any, expected: Any) -> None:
    if isinstance(expected, torch.Tensor):
        same = actual.shape == expected.shape and bool((actual.cpu() == expected.cpu()).all())
    else:
        same = actual == expected
    if not same:
        raise AssertionError(f"wrong {what}: expected {expected!s:.200}, got {actual!s:.200}")


def check_close(what: str, actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> None:
    """No element may be off by more than `tolerance` times the largest expected magnitude."""
    check_equal(f"shape of {what}", tuple(actual.shape), tuple(expected.shape))
    if expected.numel() == 0:
        return
    error = float((actual.detach().cpu().float() - expected.cpu()).abs().max())
    allowed = tolerance * float(expected.abs().max())
    if not error <= allowed:
        raise AssertionError(f"wrong {what}: off by {error:.3g}, where {allowed:.3g} is allowed")


def check_within(what: str, actual: torch.Tensor, expected: torch.Tensor, allowed: Any) -> None:
    """No element may be off by more than `allowed`, a number or a tensor that broadcasts."""
    check_equal(f"shape of {what}", tuple(actual.shape), tuple(expected.shape))
    error = (actual.detach().cpu().float() - expected.cpu()).abs()
    if not bool((error <= allowed).all()):
        raise AssertionError(f"wrong {what}: off by up to {float(error.max()):.3g}")


def rounding_error(dtype: str) -> float:
    """The most that storing a row of seeded floats as `dtype` can move one of them."""
    half_steps = {"fp32": 1e-5, "fp16": 3e-4, "fp8": 1 / 28, "int8": 1 / 510, "int4": 1 / 30}
    # A row's scale and offset are rounded too.
    return 1.25 * half_steps[dtype]


def mean_squared_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.detach().cpu().float() - expected.cpu()).square().mean())


def on_host(data: Jagged) -> Jagged:
    return data._replace(values=data.values.cpu(), lengths=data.lengths.cpu())


def bags_of(data: Jagged) -> Bags:
    """Each key's values and lengths."""
    lengths = data.lengths.cpu().split(data.strides)
    values = data.values.cpu().split([int(part.sum()) for part in lengths])
    return dict(zip(data.keys, zip(values, lengths, strict=True), strict=True))


def offsets_of(lengths: torch.Tensor) -> torch.Tensor:
    return torch.cat([lengths.new_zeros(1), lengths]).cumsum(0)


def check_kjt(kjt: Any, expected: Bags) -> None:
    values, lengths = zip(*expected.values(), strict=True)
    check_equal("keys", list(kjt.keys()), list(expected))
    check_equal("values", kjt.values(), torch.cat(values))
    check_equal("lengths", kjt.lengths(), torch.cat(lengths))
    check_equal("length per key", kjt.length_per_key(), [len(part) for part in values])


def check_synced(kjt: Any, expected: Bags) -> None:
    # Asking through the methods would compute what had been left undone.
    check_equal("state after sync", kjt._length_per_key is not None, True)
    check_kjt(kjt, expected)


def check_jagged_dict(tensors: Mapping[str, Any], expected: Bags) -> None:
    check_equal("keys", list(tensors), list(expected))
    for key, (values, lengths) in expected.items():
        check_equal(f"values of {key}", tensors[key].values(), values)
        check_equal(f"lengths of {key}", tensors[key].lengths(), lengths)
        check_equal(f"offsets of {key}", tensors[key].offsets(), offsets_of(lengths))


def sum_bags(rows: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    bag_of_row = torch.repeat_interleave(lengths.long())
    return torch.zeros(len(lengths), rows.shape[1]).index_add_(0, bag_of_row, rows)


def _per_key(data: Jagged, shares: torch.Tensor | None) -> list[torch.Tensor]:
    """For each key, a column with a factor for each of its ids."""
    factors = torch.ones(len(data.values)) if shares is None else shares
    return [part[:, None] for part, _ in bags_of(data._replace(values=factors)).values()]


def pooled_sums(
    model: Model, data: Jagged, shares: torch.Tensor | None = None
) -> dict[str, torch.Tensor]:
    """`shares` weighs the row of each id."""
    factors = _per_key(data, shares)
    return {
        key: sum_bags(table_weights(model, index)[ids].mul_(factors[index]), lengths)
        for index, (key, (ids, lengths)) in enumerate(bags_of(data).items())
    }


def check_keyed_tensor(
    output: Any, expected: Mapping[str, torch.Tensor], tolerance: float = 1e-4
) -> None:
    check_equal("keys", sorted(output.keys()), sorted(expected))
    for key, values in expected.items():
        check_close(f"embeddings of {key}", output[key], values, tolerance)


def check_pooled(
    output: Any, expected: Mapping[str, torch.Tensor], data: Jagged, dtype: str
) -> None:
    """Each id in a bag may add one rounding error."""
    for key, (_, lengths) in bags_of(data).items():
        allowed = lengths[:, None] * rounding_error(dtype)
        check_within(f"embeddings of {key}", output[key], expected[key], allowed)


def check_rows(output: Any, model: Model, data: Jagged, dtype: str) -> None:
    """An unpooled output has a table's row for every id."""
    for index, (key, (ids, lengths)) in enumerate(bags_of(data).items()):
        expected = table_weights(model, index)[ids]
        check_within(f"embeddings of {key}", output[key].values(), expected, rounding_error(dtype))
        check_equal(f"lengths of {key}", output[key].lengths(), lengths)


def table_gradients(
    model: Model, data: Jagged, upstream: torch.Tensor, shares: torch.Tensor | None = None
) -> list[torch.Tensor]:
    """Each table's gradient, given that of the joined outputs of `pooled_sums`."""
    columns = upstream.cpu().split([table.width for table in model], dim=1)
    parts = zip(model, bags_of(data).values(), columns, _per_key(data, shares), strict=True)
    return [
        torch.zeros(table.rows, table.width).index_add_(
            0, ids, column.repeat_interleave(lengths.long(), dim=0).mul_(factors)
        )
        for table, (ids, lengths), column, factors in parts
    ]


def pooled_after_step(
    model: Model, data: Jagged, gradients: list[torch.Tensor], rate: float
) -> dict[str, torch.Tensor]:
    """What a forward pass gives after one step of gradient descent."""
    return {
        key: sum_bags((table_weights(model, index) - rate * gradients[index])[ids], lengths)
        for index, (key, (ids, lengths)) in enumerate(bags_of(data).items())
    }


def mirrored_sums(model: Model, data: Jagged, table: int, place: tuple[slice, ...]) -> torch.Tensor:
    """What the shard at `place` adds to the sums of its table."""
    ids, lengths = bags_of(data)[model[table].name]
    is_held = (place[0].start <= ids) & (ids < place[0].stop)
    return sum_bags(table_weights(model, table)[ids, place[1]] * is_held[:, None], lengths)


def _dlrm_logits(
    layers: list[torch.Tensor], floats: torch.Tensor, pooled: list[torch.Tensor]
) -> torch.Tensor:
    linear = torch.nn.functional.linear
    bottom = linear(linear(floats, *layers[0:2]).relu(), *layers[2:4]).relu()
    vectors = torch.stack([bottom, *pooled], dim=1)
    first, second = torch.triu_indices(len(pooled) + 1, len(pooled) + 1, offset=1)
    joined = torch.cat([bottom, (vectors @ vectors.mT)[:, first, second]], dim=1)
    return linear(linear(joined, *layers[4:6]).relu(), *layers[6:8])[:, 0]


def dlrm_logits_after(
    steps: int,
    model: Model,
    layers: list[torch.Tensor],
    floats: torch.Tensor,
    data: Jagged,
    labels: torch.Tensor,
    world_size: int = 1,
) -> torch.Tensor:
    """After that many steps of gradient descent on one batch, with tables dealt out in turn.

    In a mirrored world, each peer answers with the sums of rank 0's tables.
    """
    layers = [weights.cpu().clone().requires_grad_() for weights in layers]
    tables = [table_weights(model, i).requires_grad_() for i in range(0, len(model), world_size)]
    bags = list(bags_of(data).values())[::world_size]

    def logits() -> torch.Tensor:
        ours = [sum_bags(table[ids], n) for table, (ids, n) in zip(tables, bags, strict=True)]
        pooled = [sums.detach() if rank else sums for sums in ours for rank in range(world_size)]
        return _dlrm_logits(layers, floats.cpu(), pooled)

    optimizer = torch.optim.SGD([*layers, *tables], lr=LEARNING_RATE)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits(), labels.cpu().float())
        loss.backward()
        optimizer.step()
    return logits().detach()


def check_initialised(weights: torch.Tensor) -> None:
    """Random weights are small, and not all the same."""
    if not (float(weights.std()) > 0 and float(weights.abs().max()) < 10):
        raise AssertionError(f"a table is not initialised: {weights!s:.200}")


def _metric_values(
    predictions: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor
) -> dict[str, torch.Tensor]:
    def mean(values: torch.Tensor) -> torch.Tensor:
        return (weights * values).sum() / weights.sum()

    def loss(guesses: torch.Tensor) -> torch.Tensor:
        return -torch.where(labels > 0, guesses, 1 - guesses).log()

    is_guessed, order = predictions >= 0.5, predictions.argsort(descending=True)
    positives, negatives = (weights * labels)[order], (weights * (1 - labels))[order]
    found = positives.cumsum(0)
    return {
        "ne": mean(loss(predictions)) / mean(loss(mean(labels))),
        "unweighted_ne": loss(predictions).mean() / loss(labels.mean()).mean(),
        "calibration": mean(predictions) / mean(labels),
        "ctr": mean(labels),
        "mse": mean((predictions - labels) ** 2),
        "mae": mean((predictions - labels).abs()),
        "accuracy": mean(is_guessed == labels),
        "precision": mean(is_guessed * labels) / mean(is_guessed),
        "recall": mean(is_guessed * labels) / mean(labels),
        "auc": (negatives * found).sum() / (negatives.sum() * positives.sum()),
        "auprc": (positives * found / weights[order].cumsum(0)).sum() / positives.sum(),
    }


def check_metrics(
    report: Mapping[str, Any], names: list[str], window: list[dict[str, torch.Tensor]]
) -> None:
    """Each metric of each task, over the batches of `window`. Equal ranks do not change it."""
    for task in range(len(window[0]) // 3):
        columns = (f"{column}{task}" for column in ("prediction", "label", "weight"))
        expected = _metric_values(
            *(torch.cat([b[c] for b in window]).double().cpu() for c in columns)
        )
        for name in names:
            actual = torch.as_tensor(report[f"{name}-task{task}|window_{name}"]).reshape(())
            check_close(f"{name} of task {task}", actual, expected[name], 1e-4)
