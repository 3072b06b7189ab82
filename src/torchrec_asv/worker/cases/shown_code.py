"""A benchmark's code as the site shows it: with the helpers through which it reaches TorchRec."""

import inspect
import re
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache
from types import ModuleType
from typing import Any

from torchrec_asv.worker.cases.conventions import package_folder

_LIBRARIES = ("torchrec", "fbgemm_gpu")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_MEMBER = re.compile(r"\b(self|cls|super\(\))\.(\w+)")


def with_helpers(code: str, hooks: Sequence[Any], owner: type) -> str:
    """`hooks` are the functions that `code` shows already, and `owner` is their class."""
    shown = [_definition(hook) for hook in hooks if not hasattr(hook, "pretty_source")]
    reached, uses = list(filter(None, shown)), {}
    for definition in reached:
        uses[definition] = [*_members_used(definition, owner), *_globals_used(definition)]
        reached += (used for used in dict.fromkeys(uses[definition]) if used not in reached)
    beside = {inspect.getmodule(hook) for hook in shown if hook and not _is_shared(hook)}
    wanted = {
        definition
        for definition in reached
        if _names_a_library(definition) or inspect.getmodule(definition) in beside
    }
    while leading := {d for d in reached if d not in wanted and wanted.intersection(uses[d])}:
        wanted |= leading
    helpers = (_source(d) for d in reached if d in wanted and d not in shown)
    return "\n\n".join([code, *filter(None, helpers)])


def _is_shared(definition: Any) -> bool:
    """Whether it lies in a file of helpers, most of which only make inputs."""
    return str(definition.__module__).rpartition(".")[2].startswith("_")


def _members_used(definition: Any, owner: type) -> Iterator[Any]:
    for holder, name in _MEMBER.findall(_source(definition)):
        for base in owner.__mro__ if holder == "super()" else [owner]:
            if found := _definition(inspect.getattr_static(base, name, None)):
                yield found


@cache
def _globals_used(definition: Any) -> list[Any]:
    return list(filter(None, map(_definition, _named_values(definition))))


def _named_values(definition: Any) -> list[Any]:
    known = vars(inspect.getmodule(definition))
    names = dict.fromkeys(_NAME.findall(_source(definition)))
    return [known[name] for name in names if name in known]


def _definition(value: Any) -> Any:
    """The function or class that the value stands for, if the suite defines it."""
    if not (callable(value) or isinstance(value, staticmethod | classmethod)):
        return None
    value = value.__func__ if inspect.ismethod(value) else value
    if inspect.getattr_static(value, "__wrapped__", None):
        value = inspect.unwrap(value)
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        return None
    file = getattr(inspect.getmodule(value), "__file__", None) or ""
    return value if file.startswith(f"{package_folder()}/") else None


@cache
def _names_a_library(definition: Any) -> bool:
    source, values = _source(definition), _named_values(definition)
    origins = (v.__name__ if isinstance(v, ModuleType) else _module_of(v) for v in values)
    is_named = re.search(r"\b(from|import) (torchrec|fbgemm_gpu)\b|ops\.fbgemm\b", source)
    return bool(is_named) or any(name.partition(".")[0] in _LIBRARIES for name in origins)


def _module_of(value: object) -> str:
    return str(value.__module__) if inspect.isfunction(value) or inspect.isclass(value) else ""


@cache
def _source(definition: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(definition)).rstrip()
    except (OSError, TypeError):  # It was made at run time.
        return ""
