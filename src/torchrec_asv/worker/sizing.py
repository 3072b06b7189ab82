"""How much memory a case says it needs, before any of it is allocated."""

from pathlib import Path

from asv_runner.discovery import get_benchmark_from_name

from .failures import Skip
from .subject import Subject, attribute_of


def bytes_needed(suite: str, name: str, params: list[str]) -> int:
    """0 where the benchmark does not say."""
    benchmark = get_benchmark_from_name(str(Path(suite, "benchmarks")), name)
    if not (estimate := attribute_of(benchmark, "bytes_needed", None)):
        return 0
    try:
        return int(estimate(*Subject(suite, name, params).arguments))
    except Skip:
        return 0
