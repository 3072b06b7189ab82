"""The parts of a call's output: tensors and plain values, in containers and jagged types."""

import dataclasses
import enum
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

DEEPEST = 12


class _Accessors(NamedTuple):
    """How a type is read. It works the `cached` figures out on demand, and only some versions
    have the `derived` ones.
    """

    data: tuple[str, ...]
    cached: tuple[str, ...] = ()
    derived: tuple[str, ...] = ()


_JAGGED = {
    "JaggedTensor": _Accessors(("values", "lengths", "weights_or_none"), ("lengths", "offsets")),
    "KeyedJaggedTensor": _Accessors(
        ("keys", "values", "lengths", "weights_or_none"),
        ("lengths", "offsets", "length_per_key", "offset_per_key"),
        ("stride", "stride_per_key"),
    ),
    "KeyedTensor": _Accessors(("keys", "length_per_key", "values")),
}


class Part(NamedTuple):
    """A tensor, a float, or a description of anything else.

    A part with an `optional` name may be missing from an output that is the same.
    """

    path: str
    value: Any
    optional: str = ""


def parts_of(output: object, path: str) -> Iterator[Part]:
    """Yields all that is to be compared, with the cached figures that the output has ready."""
    return _parts(output, path, None, 0)


def read_all(output: object, ready: Collection[str]) -> None:
    """Reads the output's data as its user would, and the cached figures that are to be `ready`."""
    deque(_parts(output, "", ready, 0), maxlen=0)


def _parts(value: Any, path: str, ready: Collection[str] | None, depth: int) -> Iterator[Part]:
    kinds = [kind.__name__ for kind in type(value).__mro__]
    jagged = next((name for name in kinds if name in _JAGGED), None)
    inner: Mapping[str, object] = {}
    if depth > DEEPEST:
        return
    if "Awaitable" in kinds and hasattr(value, "wait"):
        inner = {"": value.wait()}
    elif "DTensor" in kinds:
        inner = {"": value.to_local()}
    elif "ShardedTensor" in kinds:
        inner = {"": [shard.tensor for shard in value.local_shards()]}
    elif isinstance(value, torch.Tensor | np.ndarray | np.floating | float):
        yield Part(path, value)
    elif jagged:
        yield from _optional_parts(value, jagged, path, ready)
        names = (name for name in _JAGGED[jagged].data if hasattr(value, name))
        inner = {f".{name.removesuffix('_or_none')}()": getattr(value, name)() for name in names}
    elif isinstance(value, Mapping):
        yield Part(path, f"a mapping of {len(value)}")
        inner = {f"[{_described(key):.80}]": item for key, item in value.items()}
    elif isinstance(value, list | tuple):
        yield Part(path, f"a list of {len(value)}")
        # Walking through the keys' names would take far longer than a constructor does.
        is_read = ready is not None and value and isinstance(value[0], str | int)
        inner = {} if is_read else {f"[{index}]": item for index, item in enumerate(value)}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        inner = {f".{f.name}": getattr(value, f.name, None) for f in dataclasses.fields(value)}
    else:
        yield Part(path, _described(value))
    for step, item in inner.items():
        yield from _parts(item, path + step, ready, depth + 1)


def _optional_parts(
    value: Any, kind: str, path: str, ready: Collection[str] | None
) -> Iterator[Part]:
    accessors = _JAGGED[kind]
    if ready is None:
        has = (n for n in accessors.cached if hasattr(value, f"{n}_or_none"))
        names = [name for name in has if getattr(value, f"{name}_or_none")() is not None]
        names += [name for name in accessors.derived if hasattr(value, name)]
    else:
        names = [name for name in accessors.cached if f"{kind}.{name}" in ready]
    for name in names:
        for part in _parts(getattr(value, name)(), f"{path}.{name}()", ready, DEEPEST - 1):
            yield part._replace(optional=f"{kind}.{name}")


def _described(value: object) -> str:
    """Writes a plain value out. Of any other, only the type is known to mean something."""
    if isinstance(value, np.generic):
        return repr(value.item())
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(_described, value)))}}}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_described, value))})"
    if value is None or isinstance(value, int | float | str | bytes | enum.Enum | torch.dtype):
        return repr(value)
    return f"<{type(value).__name__}>"
