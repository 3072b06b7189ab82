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

from torchrec_asv.core.claims import claim
from torchrec_asv.core.console import say
from torchrec_asv.core.progress import progress


def cache_root() -> Path:
    if os.environ.get("HOME") == "":
        del os.environ["HOME"]  # An empty HOME would mean "/"; without it, passwd decides.
    root = os.environ.get("TORCHREC_ASV_CACHE") or platformdirs.user_cache_path("torchrec-asv")
    return Path(root).absolute()


def cache_dir(kind: str) -> Path:
    """Returns the folder for one kind of thing. `cache clear` spares it while this process runs."""
    folder = cache_root() / kind
    folder.mkdir(parents=True, exist_ok=True)
    claim(folder)
    return folder


def size_of(folder: Path) -> int:
    """Adds up the bytes of a folder's files, which may come and go. Links are not followed."""
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                size += os.lstat(os.path.join(parent, name)).st_size
    return size


def host_lock_dir() -> Path:
    """Returns a folder for this host's locks, since a cluster's hosts may share home folders."""
    folder = cache_dir("hosts") / platform.node()
    folder.mkdir(exist_ok=True)
    return folder


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Keeps other processes and threads away from one file or folder."""
    lock = FileLock(f"{path}.lock", thread_local=False)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        say(f"Waiting for another process that is preparing {path}")
        with progress("Waiting"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def scratch_dir() -> Iterator[Path]:
    """Yields a temporary folder. One that a killed process left is removed by the next caller."""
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
