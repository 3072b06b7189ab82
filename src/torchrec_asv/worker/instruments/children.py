"""The peak of memory in the processes that a call starts, or hands its work to."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchrec_asv.worker.runtime import linux
from torchrec_asv.worker.runtime.failures import Skip

POLL_SECONDS = 0.001
# In /proc/PID/stat, after the name.
_FLAGS, _IS_ONLY_FORKED = 6, 0x40


@contextmanager
def watching_children(combine: Callable[[Iterable[int]], int]) -> Iterator[list[int]]:
    """Gives a list with one item: the most that they have added, joined by `combine`."""
    if not Path("/proc/thread-self/children").exists():
        raise Skip("this kernel does not list a process's children")
    before, peak, is_over = {}, [0], threading.Event()
    for pid in _descendants(os.getpid()):
        with suppress(OSError, KeyError):
            linux.reset_peak_memory(pid)
            before[pid] = _private_peak(pid)
    inherited = linux.status_bytes("RssAnon")

    def added(pid: int) -> int:
        try:
            # A fork starts with its parent's pages, and a new program with none.
            return max(0, _private_peak(pid) - before.get(pid, inherited if _is_fork(pid) else 0))
        except (OSError, KeyError):  # It has ended.
            return 0

    def poll() -> None:
        while True:
            is_last = is_over.wait(POLL_SECONDS)
            peak[0] = max(peak[0], combine([0, *map(added, _descendants(os.getpid()))]))
            if is_last:
                return

    watcher = threading.Thread(target=poll)
    watcher.start()
    try:
        yield peak
    finally:
        is_over.set()
        watcher.join()


def _descendants(pid: int) -> Iterator[int]:
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                for child in Path(f"/proc/{pid}/task/{thread}/children").read_text().split():
                    yield int(child)
                    yield from _descendants(int(child))


def _private_peak(pid: int) -> int:
    """Returns a process's peak, without the code that it has mapped."""
    status = linux.status(pid)
    return status["VmHWM"] - status["RssFile"]


def _is_fork(pid: int) -> bool:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return bool(int(fields[_FLAGS]) & _IS_ONLY_FORKED)
