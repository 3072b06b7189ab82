"""Reading one of asv's benchmark objects as asv does."""

import re
from pathlib import Path
from typing import Any

from asv_runner.benchmarks.time import TimeBenchmark
from asv_runner.discovery import get_benchmark_from_name

from torchrec_asv.worker.runtime import roots

# Not by its `type`, which a `track_` benchmark may set to anything.
_KINDS = {"TimeBenchmark": "time", "TimerawBenchmark": "timeraw", "PeakMemBenchmark": "peakmem"}
_ADDRESS = re.compile(r" at 0x[0-9a-f]+(?=>)")


def package_folder() -> Path:
    return Path(roots.suite(), "benchmarks")


def find_benchmark(name: str) -> Any:
    return get_benchmark_from_name(str(package_folder()), name)


def benchmark_of(name: str, test: Any) -> Any:
    return TimeBenchmark(name, test.time_test, [test])


def kind_of(benchmark: Any) -> str:
    names = (base.__name__ for base in type(benchmark).__mro__)
    return next((_KINDS[name] for name in names if name in _KINDS), "track")


def attribute_of(benchmark: Any, name: str, default: Any) -> Any:
    """Reads an attribute from the function, its class or its module, in asv's order."""
    values = (getattr(source, name, None) for source in benchmark._attr_sources)
    return next((value for value in values if value is not None), default)


def member_for(benchmark: Any, name: str) -> Any:
    """Reads `NAME_OPERATION` or else `NAME`, as for the check of `time_OPERATION`."""
    operation = benchmark.name.rsplit(".", 1)[-1].partition("_")[2]
    own = attribute_of(benchmark, f"{name}_{operation}", None)
    return own or attribute_of(benchmark, name, None)


def other_inputs_of(benchmark: Any) -> Any:
    """Returns the function that lists the checks of other inputs."""
    found = member_for(benchmark, "check_other_inputs")
    return found if callable(found) else None


def param_reprs(benchmark: Any) -> list[list[str]]:
    """Returns the parameters' reprs without the addresses that asv leaves in, which vary."""
    rows = [[_ADDRESS.sub("", text) for text in row] for row in benchmark.params]
    return [
        [
            f"{text} ({row[:index].count(text)})" if row.count(text) > 1 else text
            for index, text in enumerate(row)
        ]
        for row in rows
    ]


def needs_own_setup(benchmark: Any) -> bool:
    """Says whether asv runs `setup` before each call, as it does with any `number`."""
    number = attribute_of(benchmark, "number", 0)
    is_several = isinstance(number, int | float) and number > 1 and benchmark._setups
    return bool(is_several or (isinstance(number, int | float) and number == 1))


def is_profiled(benchmark: Any) -> bool:
    """Says whether its Python calls are counted, which also shows if each needs a `setup`."""
    only = attribute_of(benchmark, "only_counts", None)
    is_left_out = isinstance(only, list | tuple) and "python_calls" not in only
    return has_counts(benchmark) and not is_left_out


def has_counts(benchmark: Any) -> bool:
    # `setup` may put an array under the same name.
    counts = attribute_of(benchmark, "counts", True)
    return not (isinstance(counts, int) and not counts) and kind_of(benchmark) != "timeraw"
