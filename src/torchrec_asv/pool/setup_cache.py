"""asv's `setup_cache`: it runs once for a target, in a folder that all lanes then share."""

import shutil
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path

import msgspec
from filelock import FileLock

from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.console import warn_once
from torchrec_asv.core.records import Benchmark
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError

# More than the lanes can have loaded. A long history would otherwise fill the disk.
TARGETS_KEPT = 64


def filled_cache(
    shared: Path, target: Target, benchmark: Benchmark, fill: Callable[[Path], bool]
) -> Path:
    """Returns the cache's folder, and first has `fill` run in it if nobody has.

    `fill` says whether the value could be pickled. Its failure is that of every later case.
    """
    home = shared / "setup_cache" / digest(target.key, target.commit)
    folder = home / digest(benchmark.setup_cache)
    outcome = folder.with_suffix(".json")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        home.touch()
        if not outcome.exists():
            _forget_old_targets(home.parent)
            outcome.write_bytes(msgspec.json.encode(_failure_of(fill, folder, benchmark)))
    if failure := msgspec.json.decode(outcome.read_bytes()):
        raise CaseError(*failure)
    return folder


def _failure_of(fill: Callable[[Path], bool], folder: Path, benchmark: Benchmark) -> object:
    try:
        if not fill(folder):
            warn_once(
                f"`setup_cache` at {benchmark.setup_cache} returns what cannot be pickled, so it "
                "runs again for each case."
            )
    except CaseError as error:
        error.reason = f"in `setup_cache`: {error.reason}"
        return astuple(error)
    return None


def _forget_old_targets(root: Path) -> None:
    with FileLock(root.with_suffix(".lock")):
        for old in sorted(root.iterdir(), key=lambda path: -path.stat().st_mtime)[TARGETS_KEPT:]:
            shutil.rmtree(old)
