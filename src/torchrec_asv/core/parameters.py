"""A benchmark's parameters, as people see and type them."""

import ast

from torchrec_asv.core.records import Benchmark

# Parameters with an option of their own. All others are set with --param.
SIZES = (
    *("keys", "batch", "pooling", "tables", "rows", "width"),
    *("b", "m", "n", "k", "groups", "world_size"),
)
WITH_OPTION = (*SIZES, "mode", "dtype", "sharding")


def plain_value(text: str) -> int | float | str:
    """Reads a parameter's repr as a number or as text."""
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    return value if type(value) in (int, float, str) else text


def option_for(name: str) -> str:
    return f"--{name.replace('_', '-')}" if name in WITH_OPTION else f"--param {name}"


def choices_for(benchmark: Benchmark, name: str) -> list[str] | None:
    """Lists the reprs of the valid values, or None for a parameter that takes any number."""
    tracked = benchmark.params[benchmark.param_names.index(name)]
    if name in benchmark.choices or any(isinstance(plain_value(text), str) for text in tracked):
        return list(dict.fromkeys([*benchmark.choices.get(name, []), *tracked]))
    return None
