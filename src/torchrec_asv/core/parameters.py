"""A benchmark's parameters, as people see and type them."""

import ast
from collections.abc import Iterator

from torchrec_asv.core.records import Benchmark, Case

# Parameters with an option of their own. All others are set with --param.
SIZES = (
    *("keys", "batch", "pooling", "tables", "rows", "width"),
    *("b", "m", "n", "k", "groups", "world_size"),
)
WITH_OPTION = (*SIZES, "mode", "dtype", "sharding")

# The parameters that grow in production, with what they count, and how far beyond we look.
GROWING = {"keys": "keys", "tables": "tables", "world_size": "ranks"}
LARGER = 10


def larger_cases(case: Case) -> Iterator[tuple[str, int, Case]]:
    """Yields what grows in a case, its size, and the case with `LARGER` times as much of it."""
    benchmark, params = case.benchmark, case.params
    for at, (name, text) in enumerate(zip(benchmark.param_names, params, strict=False)):
        # Real ranks are a process each, and a world of one has no peers to simulate.
        is_fixed = name == "world_size" and (benchmark.all_cores or text == "1")
        if name in GROWING and text.isdecimal() and not is_fixed:
            larger = *params[:at], str(LARGER * int(text)), *params[at + 1 :]
            yield GROWING[name], int(text), Case(benchmark, larger)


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
