"""Finding benchmarks by the names that people type."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from msgspec.structs import replace

from torchrec_asv.core.case_names import short_name
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.records import Benchmark


class UnknownCase(UserError):
    """No benchmark has that name."""


def measurable(benchmarks: Iterable[Benchmark]) -> list[Benchmark]:
    """Returns one benchmark per operation. A `peakmem_` without a timed twin is timed as well."""
    by_name: dict[str, Benchmark] = {}
    for benchmark in benchmarks:
        if benchmark.metric == "memory":
            by_name.setdefault(short_name(benchmark), replace(benchmark, metric="time"))
        elif benchmark.metric in ("time", "track"):
            by_name[short_name(benchmark)] = benchmark
    return sorted(by_name.values(), key=short_name)


def find_benchmarks(benchmarks: Sequence[Benchmark], names: Sequence[str]) -> list[Benchmark]:
    """Finds benchmarks by adjacent parts of `module.Class.operation`, in any letter case."""
    found: dict[str, Benchmark] = {}
    for name in names:
        matching = [benchmark for benchmark in benchmarks if _matches(name, benchmark)]
        if not matching:
            raise _unknown_case(name, benchmarks)
        found |= {benchmark.name: benchmark for benchmark in matching}
    return list(found.values())


def _parts(name: str) -> list[str]:
    return [re.sub("^(timeraw|time|peakmem|track)_", "", part) for part in name.lower().split(".")]


def _matches(name: str, benchmark: Benchmark) -> bool:
    wanted, parts = _parts(name), _parts(benchmark.name)
    return any(
        all(map(fnmatchcase, parts[start:], wanted))
        for start in range(len(parts) - len(wanted) + 1)
    )


def _unknown_case(name: str, benchmarks: Sequence[Benchmark]) -> UnknownCase:
    names = [short_name(benchmark).split(".") for benchmark in benchmarks]
    spellings = {
        ".".join(parts[start:end])
        for parts in names
        for start in range(len(parts))
        for end in range(start + 1, len(parts) + 1)
    }
    nearest = get_close_matches(name.partition("(")[0], sorted(spellings), n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    if "(" in name:
        hint += "Give sizes as options, such as --batch 512. "
    modules = ", ".join(sorted({parts[0] for parts in names}))
    return UnknownCase(
        f"Unknown case {name!r}. {hint}Valid: {modules}, or a class or an operation in them. "
        "`torchrec-asv list` shows them all."
    )
