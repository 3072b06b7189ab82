"""One writer at a time in a folder of results."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.errors import UserError


@contextmanager
def lock_results(results: Path) -> Iterator[None]:
    """Keeps other writers out. The kernel releases a dead holder's lock, so none is stale."""
    results.mkdir(parents=True, exist_ok=True)
    owner = results / ".lock.pid"
    lock = FileLock(results / ".lock", thread_local=False)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise UserError(
            f"Process {owner.read_text().strip()} is already writing to {results}. "
            "Wait for it to end, or use another workspace."
        ) from None
    try:
        write_atomically(owner, b"%d\n" % os.getpid())
        if not (results / ".gitignore").exists():
            write_atomically(results / ".gitignore", b".lock*\n*.partial\n*.damaged-*\n")
        yield
    finally:
        lock.release()
