"""Expected outputs, computed without TorchRec or FBGEMM. No workload may reach this module."""

from collections.abc import Mapping
from typing import Any

import torch

from ._inputs import Jagged, Model, table_weights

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


def check_jagged_dict(tensors: Mapping[str, Any], expected: Bags) -> None:
    check_equal("keys", list(tensors), list(expected))
    for key, (values, lengths) in expected.items():
        check_equal(f"values of {key}", tensors[key].values(), values)
        check_equal(f"lengths of {key}", tensors[key].lengths(), lengths)
        check_equal(f"offsets of {key}", tensors[key].offsets(), offsets_of(lengths))


def sum_bags(rows: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    bag_of_row = torch.repeat_interleave(lengths.long())
    return torch.zeros(len(lengths), rows.shape[1]).index_add_(0, bag_of_row, rows)


def pooled_sums(model: Model, data: Jagged) -> dict[str, torch.Tensor]:
    return {
        key: sum_bags(table_weights(model, index)[ids], lengths)
        for index, (key, (ids, lengths)) in enumerate(bags_of(data).items())
    }


def check_keyed_tensor(
    output: Any, expected: Mapping[str, torch.Tensor], tolerance: float = 1e-4
) -> None:
    check_equal("keys", sorted(output.keys()), sorted(expected))
    for key, values in expected.items():
        check_close(f"embeddings of {key}", output[key], values, tolerance)
