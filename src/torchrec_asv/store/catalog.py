"""benchmarks.json: asv's list of the suite, with our own fields in each entry."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from torchrec_asv.core.records import Benchmark
from torchrec_asv.store.asv_format import (
    API_VERSION,
    read_json,
    read_result_file,
    widest_grid,
    write_json,
)

_ASV_TYPES = {"time": "time", "memory": "peakmemory"}


def as_asv_entry(benchmark: Benchmark) -> dict[str, Any]:
    fields = {k: v for k, v in msgspec.to_builtins(benchmark).items() if v is not None}
    return {**fields, "type": _ASV_TYPES.get(benchmark.metric, "track"), "rounds": 1}


def read_catalog(results: Path) -> list[Benchmark]:
    entries = read_json(results / "benchmarks.json", "version") or {}
    ours = [entry for entry in entries.values() if isinstance(entry, dict) and "metric" in entry]
    return msgspec.convert(ours, list[Benchmark])


def write_catalog(results: Path, suite: Sequence[Benchmark], selected: set[str]) -> None:
    """Lists all that was ever selected, since asv hides the results of what is not listed."""
    earlier = {benchmark.name: benchmark for benchmark in read_catalog(results)}
    listed = selected | (set(earlier) or _names_in_results(results))
    entries = {name: as_asv_entry(benchmark) for name, benchmark in earlier.items()}
    for benchmark in suite:
        old = earlier.get(benchmark.name)
        if old and old.version == benchmark.version and len(old.params) == len(benchmark.params):
            grid = widest_grid(benchmark.params, old.params)
            benchmark = msgspec.structs.replace(benchmark, params=grid)
        if benchmark.name in listed:
            entries[benchmark.name] = as_asv_entry(benchmark)
    write_json(results / "benchmarks.json", {**entries, "version": API_VERSION}, indent=1)


def _names_in_results(results: Path) -> set[str]:
    """Where the list was lost, only the result files can tell."""
    files = (read_result_file(path) for path in results.glob("*/*-*.json"))
    return {name for content in files if content for name in content["results"]}
