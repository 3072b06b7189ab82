"""Listing a suite's benchmarks, as asv would find them."""

import contextlib
import inspect
import io
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from asv_runner.discovery import disc_benchmarks

from torchrec_asv.worker.cases.conventions import (
    attribute_of,
    has_counts,
    is_profiled,
    kind_of,
    needs_own_setup,
    other_inputs_of,
    package_folder,
    param_reprs,
)
from torchrec_asv.worker.cases.script import OneShot, Script

# The controller checks their values.
OPTIONAL = (
    *("tier", "choices", "number", "timeout", "only_counts"),
    *("threshold", "higher_is_better", "runs_once"),
)
# How asv samples a time. Here that adapts by itself.
SAMPLING = (
    *("repeat", "rounds", "processes", "min_run_count"),
    *("sample_time", "warmup_time", "goal_time", "max_time"),
)


def list_benchmarks() -> list[dict[str, Any]]:
    return list(map(_describe, disc_benchmarks(str(package_folder()))))


def _describe(benchmark: Any) -> dict[str, Any]:
    attribute, kind = partial(attribute_of, benchmark), kind_of(benchmark)
    owner = getattr(benchmark.func, "__self__", None)
    is_script = isinstance(owner, Script)
    hooks = [benchmark.func, *benchmark._setups, *filter(None, [benchmark._setup_cache])]
    with contextlib.redirect_stdout(io.StringIO()) as problems:
        benchmark.check(str(package_folder()))
    docs = [benchmark.func.__doc__, owner and type(owner).__doc__]
    given = {name: attribute(name, None) for name in (*OPTIONAL, *SAMPLING)}
    given = {name: value for name, value in given.items() if not (value is None or callable(value))}
    if isinstance(choices := given.get("choices"), dict):
        with contextlib.suppress(TypeError):
            given["choices"] = {name: list(map(repr, row)) for name, row in choices.items()}
    if not has_counts(benchmark):
        given.pop("only_counts", None)
    ignored = [name for name in SAMPLING if name in given]
    if kind == "timeraw" and benchmark.number > 1:
        ignored.append("number")
    module, checks = benchmark._attr_sources[-1], other_inputs_of(benchmark)
    return {
        "name": benchmark.name,
        "kind": kind,
        "unit": str(benchmark.unit),
        "params": param_reprs(benchmark),
        "param_names": benchmark.param_names,
        "code": "" if is_script else benchmark.code,
        "shown": [item for f in hooks if not hasattr(f, "pretty_source") for item in _place(f)],
        "pretty_name": benchmark.pretty_name and str(benchmark.pretty_name),
        "doc": inspect.cleandoc(next(filter(None, docs), "")),
        "optional": {name: _plain(given[name]) for name in OPTIONAL if name in given},
        "ignored": ignored,
        "needs_own_setup": needs_own_setup(benchmark),
        "all_cores": bool(attribute("all_cores", False)),
        "counts": is_profiled(benchmark),
        "can_leak": has_counts(benchmark),
        "setup_cache": benchmark.setup_cache_key or "",
        "setup_cache_timeout": benchmark.setup_cache_timeout,
        "script": attribute("script", []) if is_script else [],
        "other_inputs": f"{checks.__module__}.{checks.__qualname__}" if checks else "",
        "is_one_shot": isinstance(owner, OneShot),
        "own_version": attribute("version", None) and str(attribute("version", None)),
        "environment": getattr(benchmark, "_timeraw_env", None),
        "file": str(Path(module.__file__).relative_to(package_folder().parent)),
        "functions": [item for hook in hooks for inner in _wrapped(hook) for item in _place(inner)],
        "classes": [item for base in type(owner).__mro__ for item in _place(base)],
        "has_code_in_params": any(_holds_code(v) for row in benchmark._params for v in row),
        "problem": problems.getvalue().strip(),
    }


def _plain(value: object) -> object:
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError):
        return repr(value)


def _place(definition: Any) -> list[list[str]]:
    root = package_folder()
    path = Path(getattr(inspect.getmodule(definition), "__file__", None) or "")
    if not (path.is_relative_to(root) and hasattr(definition, "__qualname__")):
        return []
    return [[str(path.relative_to(root.parent)), definition.__qualname__]]


def _wrapped(function: Any, outer: tuple[Any, ...] = ()) -> Iterator[Any]:
    """Yields the function, and those in its closure, since a decorator may hide what it wraps."""
    function = inspect.unwrap(function)
    yield function
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # An empty cell.
            if inspect.isfunction(inner := cell.cell_contents) and inner not in outer:
                yield from _wrapped(inner, (*outer, inner))


def _holds_code(value: object) -> bool:
    """Says whether a parameter can change while its repr stays."""
    if isinstance(value, list | tuple | set | frozenset | dict):
        return any(map(_holds_code, value.items() if isinstance(value, dict) else value))
    text = "" if isinstance(value, str | bytes) else repr(value)
    return "<" in text or "..." in text or bool(_place(type(value)))
