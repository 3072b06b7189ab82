"""What a suite held when it last loaded, so that a command need not wait for torch to learn it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec

import torchrec_asv
from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.cache_folder import cache_dir, digest, exclusive
from torchrec_asv.core.records import Benchmark
from torchrec_asv.pool.lane_options import Options
from torchrec_asv.pool.targets import Target
from torchrec_asv.sources.source import Source
from torchrec_asv.stacks.install import installation_of
from torchrec_asv.suite.assembly import installed_files
from torchrec_asv.worker.runtime.imports import SUITE_PACKAGE

T = TypeVar("T")

FILES_KEPT = 200


class Discovery(msgspec.Struct):
    """The suite's benchmarks, and the versions that are installed in the stack."""

    benchmarks: list[Benchmark]
    versions: dict[str, str]


def remember(suite: Source, benchmarks: Sequence[Benchmark]) -> None:
    """Keeps enough of a suite to refuse a typo. It may grow stale, so it decides nothing else."""
    brief = [msgspec.structs.replace(b, code="", doc="") for b in benchmarks if b.method == b.name]
    _write(suite.key, brief)


def recall(suite: Source) -> list[Benchmark]:
    """Returns what `remember` kept, or nothing if the suite has not loaded on this machine."""
    return _read(suite.key, list[Benchmark]) or []


def discovery_key(options: Options, target: Target) -> str:
    """Names all that decides what is discovered, or is empty if a user's code or Python has a say.

    The installed suite has the same cases on every version of TorchRec.
    """
    own_file = f"{SUITE_PACKAGE}/__init__.py"
    installed, suite = installed_files(options.project), options.suite.open()
    is_installed = all(
        suite.read(name) == installed.get(name) for name in suite.namelist() if name != own_file
    )
    if not is_installed or options.pythonpath or not (stack := installation_of(target.stack)):
        return ""
    return digest(options.suite.key, options.project, options.alias, stack, _this_program())


def keep_discovery(key: str, discovery: Discovery) -> None:
    if key:
        _write(key, discovery)


def kept_discovery(key: str) -> Discovery | None:
    return _read(key, Discovery) if key else None


@cache
def _this_program() -> str:
    root = Path(torchrec_asv.__file__).parent
    parts = (root / name for name in ("code", "core", "suite", "worker"))
    return digest(*(path.read_bytes() for part in parts for path in sorted(part.rglob("*.py"))))


def _write(key: str, content: object) -> None:
    folder = cache_dir("suites")
    with exclusive(folder):
        write_atomically(folder / f"{key}.json", msgspec.json.encode(content))
        for old in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime)[FILES_KEPT:]:
            old.unlink()


def _read(key: str, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode((cache_dir("suites") / f"{key}.json").read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
