"""The user's cache, shared between workspaces. Everything in it can be made again."""

import hashlib
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from torchrec_asv.core.console import say


def cache_dir(kind: str) -> Path:
    if os.environ.get("HOME") == "":
        del os.environ["HOME"]  # An empty HOME would mean "/"; without it, passwd decides.
    root = os.environ.get("TORCHREC_ASV_CACHE") or platformdirs.user_cache_path("torchrec-asv")
    folder = Path(root).absolute() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def host_lock_dir() -> Path:
    """Apart for each host, since a cluster's hosts may share their home folders."""
    return cache_dir(f"hosts/{platform.node()}")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Keep other processes and threads away from one file or folder."""
    lock = FileLock(f"{path}.lock", thread_local=False)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        say(f"Waiting for another process that is preparing {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def scratch_dir() -> Iterator[Path]:
    """A temporary folder. One that a killed process left is removed by the next caller."""
    root = cache_dir("scratch")
    with exclusive(root):
        for folder in filter(Path.is_dir, root.iterdir()):
            with suppress(Timeout, OSError), FileLock(folder / "owner", timeout=0):
                shutil.rmtree(folder)
        folder = Path(tempfile.mkdtemp(dir=root))
        owner = FileLock(folder / "owner", thread_local=False)
        owner.acquire()
    try:
        yield folder
    finally:
        with exclusive(root):
            shutil.rmtree(folder, ignore_errors=True)
            owner.release()
