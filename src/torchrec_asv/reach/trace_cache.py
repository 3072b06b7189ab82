"""The cache of traces. Each is a file named by its content, and each tree has a list of its own."""

import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import msgspec

from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.cache_folder import cache_dir, exclusive
from torchrec_asv.reach.trace_records import Trace

T = TypeVar("T")

# About 80 MB, which is the traces of the whole suite through a few hundred commits.
FILES_KEPT = 5000
# A new tree tries the traces of this many others.
NEIGHBOURS = 6


class Shelf:
    """The traces of one tree, by key. Only trees of one `setting` can lend each other traces."""

    def __init__(self, setting: str, tree: str) -> None:
        self._setting = setting
        self._path = cache_dir("traces") / f"tree-{setting}-{tree}"
        self._files = _listed(self._path)

    def get(self, key: str) -> Trace | None:
        return _trace_in(self._path.with_name(self._files[key])) if key in self._files else None

    def put(self, traces: Mapping[str, Trace]) -> None:
        if not traces:
            return
        with exclusive(self._path.parent):
            self._files |= _listed(self._path) | {key: _store(traces[key]) for key in traces}
            write_cached(self._path, self._files)
            _trim(self._path.parent)

    def neighbours(self) -> list["Shelf"]:
        """Lists the trees that were traced last."""
        paths = sorted(self._path.parent.glob(f"tree-{self._setting}-*"), key=_age)
        return [Shelf(self._setting, path.name.rpartition("-")[2]) for path in paths[:NEIGHBOURS]]


def read_cached(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.msgpack.decode(zlib.decompress(path.read_bytes()), type=kind)
    except (FileNotFoundError, zlib.error, msgspec.DecodeError):
        return None


def write_cached(path: Path, content: object) -> None:
    write_atomically(path, zlib.compress(msgspec.msgpack.encode(content), 1))


def _listed(path: Path) -> dict[str, str]:
    return read_cached(path, dict[str, str]) or {}


@lru_cache(maxsize=1024)
def _trace_in(path: Path) -> Trace | None:
    return read_cached(path, Trace)


def _store(trace: Trace) -> str:
    """Stores a trace, and returns the name of its file. One that is used again counts as new."""
    try:
        os.utime(path := cache_dir("traces") / trace.digest)
    except FileNotFoundError:
        write_cached(path, trace)
    return trace.digest


def _age(path: Path) -> float:
    with suppress(FileNotFoundError):
        return -path.stat().st_mtime
    return 0


def _trim(folder: Path) -> None:
    if len(paths := list(folder.iterdir())) > FILES_KEPT:
        for path in sorted(paths, key=_age)[FILES_KEPT * 9 // 10 :]:
            path.unlink(missing_ok=True)
