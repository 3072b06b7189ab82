"""The few things that only the kernel and glibc can do for a measurement."""

import ctypes
import signal
from pathlib import Path

_libc = ctypes.CDLL(None)
_prctl = _libc.prctl

_PR_SET_PDEATHSIG = 1
_PR_SET_THP_DISABLE = 41
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def keep_freed_memory() -> None:
    """Stop glibc from flipping between reusing memory and faulting it in again."""
    _libc.mallopt(_M_MMAP_MAX, 0)
    _libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """Make resident memory follow live allocations: a large one gets pages of its own."""
    _libc.mallopt(_M_MMAP_THRESHOLD, 64 * 1024)


def disable_huge_pages() -> None:
    _prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)


def trim_heap() -> None:
    _libc.malloc_trim(0)


def reset_peak_memory() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def thread_count() -> int:
    return len(list(Path("/proc/self/task").iterdir()))
