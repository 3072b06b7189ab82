"""benchmarks.json: asv's list of the suite, with our own fields in each entry."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from torchrec_asv.core.records import Benchmark, Case
from torchrec_asv.results.asv_format import (
    API_VERSION,
    read_json,
    read_result_file,
    widest_grid,
    write_json,
)

_ASV_TYPES = {"time": "time", "memory": "peakmemory"}


class Earlier(msgspec.Struct):
    """What it takes to read the results of an earlier version of a benchmark."""

    version: str
    unit: str
    param_names: list[str]
    higher_is_better: bool = False

    @classmethod
    def of(cls, old: Benchmark) -> "Earlier":
        return cls(old.version, old.unit, old.param_names, old.higher_is_better)


def as_asv_entry(benchmark: Benchmark) -> dict[str, Any]:
    fields = {k: v for k, v in msgspec.to_builtins(benchmark).items() if v is not None}
    return {**fields, "type": _ASV_TYPES.get(benchmark.metric, "track"), "rounds": 1}


def read_catalog(results: Path) -> list[Benchmark]:
    return msgspec.convert(_entries(results), list[Benchmark])


def read_earlier(results: Path) -> dict[str, list[Earlier]]:
    """Reads the earlier versions of each benchmark that was edited, by its name."""
    edited = {entry["name"]: entry["earlier"] for entry in _entries(results) if "earlier" in entry}
    return msgspec.convert(edited, dict[str, list[Earlier]])


def _entries(results: Path) -> list[dict[str, Any]]:
    entries = read_json(results / "benchmarks.json", "version") or {}
    return [entry for entry in entries.values() if isinstance(entry, dict) and "metric" in entry]


def write_catalog(results: Path, suite: Sequence[Benchmark], selected: set[str]) -> None:
    """Lists all that was ever selected, since asv hides the results of what is not listed."""
    known = {benchmark.name: benchmark for benchmark in read_catalog(results)}
    earlier = read_earlier(results)
    listed = selected | (set(known) or _names_in_results(results))
    entries = dict(known)
    for benchmark in suite:
        old = known.get(benchmark.name)
        if old and old.version == benchmark.version and len(old.params) == len(benchmark.params):
            grid = widest_grid(benchmark.params, old.params)
            benchmark = msgspec.structs.replace(benchmark, params=grid)
        elif old:
            earlier.setdefault(old.name, []).append(Earlier.of(old))
        if benchmark.name in listed:
            entries[benchmark.name] = benchmark
    content = {name: as_asv_entry(benchmark) for name, benchmark in entries.items()}
    for name, versions in earlier.items():
        content[name]["earlier"] = msgspec.to_builtins(versions)
    write_json(results / "benchmarks.json", {**content, "version": API_VERSION}, indent=1)


def merge_catalog(theirs: Path, ours: Path) -> None:
    """Merges their list into ours, whose entries stand and gain their other versions as earlier."""
    if not (listed := read_json(theirs / "benchmarks.json", "version")):
        return
    content = listed | (read_json(ours / "benchmarks.json", "version") or {})
    known, offered = read_earlier(ours), read_earlier(theirs)
    for benchmark in read_catalog(theirs):
        entry, versions = content[benchmark.name], known.get(benchmark.name, [])
        for version in [*offered.get(benchmark.name, []), Earlier.of(benchmark)]:
            if version not in versions and version != msgspec.convert(entry, Earlier):
                versions.append(version)
                entry["earlier"] = msgspec.to_builtins(versions)
    write_json(ours / "benchmarks.json", content, indent=1)


def as_it_was(
    benchmark: Benchmark, earlier: Sequence[Earlier], version: str, params: tuple[str, ...]
) -> Case:
    """Rebuilds the case of an earlier version. What was not kept comes from the current one."""
    names = benchmark.param_names
    if len(names) != len(params):
        names = [f"param{number + 1}" for number in range(len(params))]
    kept = (e for e in earlier[::-1] if (e.version, len(e.param_names)) == (version, len(params)))
    assumed = Earlier(version, benchmark.unit, names, benchmark.higher_is_better)
    fields = msgspec.structs.asdict(next(kept, assumed))
    grid = [[value] for value in params]
    return Case(msgspec.structs.replace(benchmark, params=grid, code="", **fields), params)


def _names_in_results(results: Path) -> set[str]:
    """Names the benchmarks that have results. Where the list was lost, nothing else can tell."""
    files = (read_result_file(path) for path in results.glob("*/*-*.json"))
    return {name for content in files if content for name in content["results"]}
