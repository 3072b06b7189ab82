"""What a suite held when it last loaded, so that a typo is refused without waiting for torch."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from torchrec_asv.core.cache import cache_dir, exclusive
from torchrec_asv.core.files import write_atomically
from torchrec_asv.core.records import Benchmark
from torchrec_asv.history.source import Source


def remember(suite: Source, benchmarks: Sequence[Benchmark]) -> None:
    brief = [msgspec.structs.replace(b, code="", doc="") for b in benchmarks if b.method == b.name]
    with exclusive(_path(suite)):
        write_atomically(_path(suite), msgspec.json.encode(brief))


def recall(suite: Source) -> list[Benchmark]:
    """Nothing, for a suite that has not loaded on this machine."""
    try:
        return msgspec.json.decode(_path(suite).read_bytes(), type=list[Benchmark])
    except (FileNotFoundError, msgspec.DecodeError):
        return []


def _path(suite: Source) -> Path:
    return cache_dir("suites") / f"{suite.key}.json"
