"""From the lists of values on the command line to the cases to run."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from torchrec_asv.core.case_names import short_name
from torchrec_asv.core.console import warn
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.parameters import SIZES, choices_for, option_for, plain_value
from torchrec_asv.core.records import Benchmark, Case
from torchrec_asv.measure.rows import BASELINE_DTYPE, has_baseline

FRACTIONAL = ("pooling",)
GPU_ONLY_DTYPE = "fp8"
MAX_CASES = 2000

Values = Mapping[str, Sequence[str]]


def read_values(options: Values, assignments: Sequence[str]) -> dict[str, list[str]]:
    """Splits lists and ranges, and refuses what is wrong for every benchmark."""
    given = [(name, text) for name, texts in options.items() for text in texts]
    for assignment in assignments:
        name, has_value, text = assignment.partition("=")
        if not (name.strip() and has_value):
            raise UserError(f"--param {assignment!r} must have the form NAME=VALUE,VALUE.")
        given.append((name.strip(), text))
    values: dict[str, list[str]] = {}
    for name, text in given:
        values.setdefault(name, []).extend(_items(name, text))
    for name in filter(options.get, SIZES):
        for item in values[name]:
            if _number(item, is_whole=name not in FRACTIONAL, least="positive") is None:
                valid = _numbers_described(name not in FRACTIONAL, "positive")
                raise UserError(f"{option_for(name)} cannot be {item!r}. Valid: {valid}.")
    return values


def _items(name: str, text: str) -> Iterable[str]:
    if re.search(r"\d,0\d\d\b", text):
        raise UserError(
            f"{option_for(name)} {text}: a comma separates values. Leave it out of a number."
        )
    # A comma inside brackets is part of a value such as (2, 3).
    for item in map(str.strip, re.split(r",(?![^(\[]*[)\]])", text)):
        if not (ends := re.fullmatch(r"(\d{1,18})\.\.(\d{1,18})", item)):
            yield item
        elif 0 <= int(ends[2]) - int(ends[1]) < MAX_CASES:
            yield from map(str, range(int(ends[1]), int(ends[2]) + 1))
        else:
            raise UserError(
                f"{option_for(name)} {item}: a range rises, and has at most {MAX_CASES} values."
            )


def check_values(benchmarks: Sequence[Benchmark], values: Values) -> None:
    """Refuses a value that none of the benchmarks can take."""
    for name, items in values.items():
        _require_takers(benchmarks, name, items)


def build_cases(
    benchmarks: Sequence[Benchmark], values: Values, baseline: bool | None, device: str
) -> list[Case]:
    """Returns every combination of values. A value goes to the benchmarks that can take it."""
    check_values(benchmarks, values)
    if baseline and not any(map(has_baseline, benchmarks)):
        raise UserError("--baseline is for matrix products, such as those of fbgemm_gemm.")
    grids = [(benchmark, _grid(benchmark, values, baseline, device)) for benchmark in benchmarks]
    count = sum(math.prod(map(len, grid)) for _, grid in grids)
    if not 0 < count <= MAX_CASES:
        raise UserError(f"These values make {count:,} cases. Valid: 1 to {MAX_CASES:,}.")
    cases = [Case(benchmark, params) for benchmark, grid in grids for params in product(*grid)]
    return cases if "rank" in values else list(filter(_has_its_rank, cases))


def _has_its_rank(case: Case) -> bool:
    params = dict(zip(case.benchmark.param_names, case.params, strict=True))
    return not _is_per_rank(case.benchmark) or int(params["rank"]) < int(params["world_size"])


def _is_per_rank(benchmark: Benchmark) -> bool:
    return benchmark.all_cores and {"rank", "world_size"} <= set(benchmark.param_names)


def _require_takers(benchmarks: Sequence[Benchmark], name: str, items: Sequence[str]) -> None:
    takers = [benchmark for benchmark in benchmarks if name in benchmark.param_names]
    if not takers:
        taken = dict.fromkeys(other for benchmark in benchmarks for other in benchmark.param_names)
        valid = ", ".join(map(option_for, taken)) or "none, since they have no parameters"
        raise UserError(f"None of these cases takes {option_for(name)}. Valid: {valid}.")
    for item in items:
        if all(_repr_for(benchmark, name, item) is None for benchmark in takers):
            kinds = dict.fromkeys(text for taker in takers for text in _valid(taker, name))
            raise UserError(f"{option_for(name)} cannot be {item!r}. Valid: {', '.join(kinds)}.")


def _grid(
    benchmark: Benchmark, values: Values, baseline: bool | None, device: str
) -> list[list[str]]:
    grid = dict(zip(benchmark.param_names, benchmark.params, strict=True))
    if benchmark.tier == "stack" and "dtype" in grid and device != "cuda":
        grid["dtype"] = [text for text in grid["dtype"] if text != repr(GPU_ONLY_DTYPE)]
    for name in filter(grid.__contains__, values):
        reprs = {item: _repr_for(benchmark, name, item) for item in values[name]}
        grid[name] = list(dict.fromkeys(filter(None, reprs.values())))
        if refused := [item for item, text in reprs.items() if text is None]:
            warn(f"{short_name(benchmark)} is left out for {name} {', '.join(refused)}.")
    if has_baseline(benchmark) and grid["dtype"]:
        others = [text for text in grid["dtype"] if text != repr(BASELINE_DTYPE)]
        if baseline is not False:
            grid["dtype"] = [repr(BASELINE_DTYPE), *others]
        elif "dtype" not in values:
            grid["dtype"] = others
    if _is_per_rank(benchmark) and "rank" not in values:
        largest = max(map(int, grid["world_size"]), default=0)
        grid["rank"] = list(map(str, range(min(largest, MAX_CASES + 1))))
    return list(grid.values())


def _valid(benchmark: Benchmark, name: str) -> list[str]:
    if (choices := choices_for(benchmark, name)) is not None:
        return [str(plain_value(text)) for text in choices]
    return [_numbers_described(*_number_kind(benchmark, name))]


def _repr_for(benchmark: Benchmark, name: str, item: str) -> str | None:
    if (choices := choices_for(benchmark, name)) is None:
        number = _number(item, *_number_kind(benchmark, name))
        return None if number is None else repr(number)
    exact = (text for text in choices if item in (text, str(plain_value(text))))
    loose = (text for text in choices if _folded(item) == _folded(str(plain_value(text))))
    return next(exact, None) or next(loose, None)


def _folded(text: str) -> str:
    return text.lower().replace("-", "_").replace(" ", "")


def _number_kind(benchmark: Benchmark, name: str) -> tuple[bool, str]:
    """Returns whether a parameter's tracked values are whole, and their sign."""
    tracked = benchmark.params[benchmark.param_names.index(name)]
    is_whole = name not in FRACTIONAL and all(type(plain_value(text)) is int for text in tracked)
    least = min(map(float, tracked))
    return is_whole, "positive" if least > 0 else "non-negative" if least == 0 else "any"


def _numbers_described(is_whole: bool, least: str) -> str:
    return f"{least} {'whole ' if is_whole else ''}numbers"


def _number(item: str, is_whole: bool, least: str) -> int | float | None:
    try:
        value = float(item)
    except ValueError:
        return None
    is_low = {"positive": value <= 0, "non-negative": value < 0}.get(least, False)
    if is_low or not math.isfinite(value) or (is_whole and not value.is_integer()):
        return None
    return int(value) if is_whole or item.isdecimal() else value
