"""What importing a tree leaves behind: a digest of each name of its modules and classes."""

import hashlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from torchrec_asv.worker.runtime import roots

# The file of what is kept in the environment.
ENVIRONMENT = ""
# Python fills these in from a file's place and its text, or as the program runs.
_NO_STATE = {
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "__doc__"),
    *("__firstlineno__", "__static_attributes__", "__slotnames__", "__warningregistry__"),
    *("__annotations__", "__dict__", "__weakref__", "_abc_impl"),
}
# Far below Python's own limit, since each level takes a few frames.
DEEPEST = 40
# A script's tables may fill the machine, so of a large tensor only a sample is read.
MOST_NUMBERS = 2**16


def tree_modules() -> dict[str, ModuleType]:
    """Gives the imported modules of the tree, by their files."""
    prefix = f"{roots.tree()}/"
    modules = (item for item in list(sys.modules.values()) if issubclass(type(item), ModuleType))
    files = ((str(vars(module).get("__file__")), module) for module in modules)
    return {file.removeprefix(prefix): module for file, module in files if file.startswith(prefix)}


def snapshot(inherited: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Gives the digests by file and name. `inherited` is the environment before the import."""
    state = {
        file: dict(_digests(module, module.__name__)) for file, module in tree_modules().items()
    }
    added = os.environ.items() - inherited.items()
    return state | {ENVIRONMENT: {name: _digest(value) for name, value in added}}


def _digests(owner: Any, module: str, prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in list(vars(owner).items()):
        if name in _NO_STATE or isinstance(value, ModuleType):
            continue
        yield prefix + name, _digest(value)
        is_class = issubclass(type(value), type)
        if is_class and (value.__module__, value.__qualname__) == (module, prefix + name):
            yield from _digests(value, module, f"{prefix}{name}.")


def _digest(value: object) -> str:
    text = _Describer().text(value, 0).replace(roots.tree(), "")
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


class _Describer:
    """Writes a value as text that is the same in every process. Code is known by its name."""

    def __init__(self) -> None:
        # Each is kept alive, so that no other object takes its id.
        self._seen: dict[int, object] = {}

    def text(self, value: Any, depth: int) -> str:
        kind = type(value)
        if kind is int:  # torch notes a wrapper's own address on it.
            return "address" if value in self._seen else hex(value)
        if value is None or kind in (bool, float, complex, str):
            return repr(value)
        if kind in (bytes, bytearray):
            return hashlib.sha256(value).hexdigest()
        if issubclass(kind, type):
            return " ".join(f"{base.__module__}.{base.__qualname__}" for base in value.__mro__)
        if kind is BuiltinFunctionType:
            return f"{value.__module__}.{value.__qualname__}"
        if id(value) in self._seen or depth > DEEPEST:
            return kind.__name__
        self._seen[id(value)] = value
        try:
            parts = [self.text(part, depth + 1) for part in _parts(value)]
        except Exception:  # A lock or a native handle shows nothing of its inside.
            parts = []
        return f"{kind.__name__}({','.join(sorted(parts) if kind in (set, frozenset) else parts)})"


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind in (list, tuple, set, frozenset):
        return list(value)
    if kind is dict:
        return [part for item in value.items() for part in item]
    if kind is FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = value.__defaults__, value.__kwdefaults__
        return [value.__module__, value.__code__, *defaults, *cells, vars(value)]
    if kind is CodeType:
        return [value.co_qualname]
    if issubclass(kind, ModuleType):
        return [value.__name__]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is property:
        return [value.fget, value.fset]
    if issubclass(kind, logging.Logger):
        return [value.name, value.level, len(value.handlers)]
    if issubclass(kind, sys.modules["torch"].Tensor):
        return [
            str(value.dtype),
            tuple(value.shape),
            value.stride(),
            value.flatten()[:: value.numel() // MOST_NUMBERS + 1].double().numpy(force=True),
        ]
    try:
        # What pickle would store: the way to make it, its state, and its items.
        recipe = value.__reduce_ex__(4)
    except Exception:
        return [vars(value)]
    if isinstance(recipe, str):
        return [recipe, getattr(value, "__dict__", None)]
    return [*recipe[:3], *(list(items or ()) for items in recipe[3:5])]
