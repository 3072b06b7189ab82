"""Marking a folder as in use, so that no other process removes it."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SUFFIX = ".in-use"

_held: dict[Path, int] = {}


def claim(folder: Path) -> None:
    """Marks a folder as in use until this process ends. It waits if one is being removed."""
    # Where no mark can be made, as on a read-only or a full disk, the folder is still of use.
    with suppress(OSError):
        fcntl.flock(_mark(folder), fcntl.LOCK_SH)


@contextmanager
def vacancy(folder: Path) -> Iterator[bool]:
    """Yields whether no other process has claimed it. If so, none can until the block ends."""
    real = folder.resolve()
    was_claimed, is_vacant = real in _held, True
    try:
        fcntl.flock(_mark(folder), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        is_vacant = False
    except OSError:
        pass  # Then nobody else could make a mark either.
    try:
        yield is_vacant
    finally:
        if was_claimed:
            claim(real)
        elif real in _held:
            os.close(_held.pop(real))


def remove(path: Path) -> None:
    """Removes a file or a folder, and follows no link. A kill leaves no half under its name."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    else:
        shutil.rmtree(path.rename(path.with_name(f"removed-{os.urandom(4).hex()}")))


def _mark(folder: Path) -> int:
    """Opens the mark's file. It lies beside the real folder, which several caches may link to."""
    if (real := folder.resolve()) not in _held:
        _held[real] = os.open(f"{real}{SUFFIX}", os.O_RDWR | os.O_CREAT, 0o666)
    return _held[real]
