"""The few things that only the kernel and glibc can do for a measurement."""

import ctypes
import random
import signal
from pathlib import Path

from torchrec_asv.worker.runtime.failures import Skip

_libc = ctypes.CDLL(None)
_prctl = _libc.prctl

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_THP_DISABLE = 41
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_MAPPED, _IN_USE = 4, 7
# Many training jobs preload it.
HAS_JEMALLOC = hasattr(_libc, "mallctl")
_ALL_ARENAS = 4096


class _MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_uint * 10),)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def adopt_orphans(is_on: bool) -> None:
    """Keeps all that this process starts below it, even a daemon, while it is on."""
    _prctl(_PR_SET_CHILD_SUBREAPER, int(is_on), 0, 0, 0)


def keep_freed_memory() -> None:
    """Stops glibc from flipping between reusing memory and faulting it in again."""
    _libc.mallopt(_M_MMAP_MAX, 0)
    _libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def allocate_as_a_long_job() -> None:
    """Sets glibc's limits to where they end up: only blocks over 32 MB are faulted in anew."""
    _libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
    _libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def move_large_buffers() -> None:
    """Fills the heap's large holes and moves its end, with untouched blocks of random sizes."""
    draw = random.Random()
    for power in range(21, 15, -1):
        for _ in range(8):
            _libc.malloc(ctypes.c_size_t(int(2 ** draw.uniform(power, power + 1))))


def return_freed_memory() -> None:
    """Makes resident memory follow live allocations: a large one gets pages of its own."""
    _libc.mallopt(_M_MMAP_THRESHOLD, 64 * 1024)


def disable_huge_pages() -> None:
    _prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)


def trim_heap() -> None:
    """Gives freed memory back to the kernel, from glibc and from jemalloc."""
    _libc.malloc_trim(0)
    if HAS_JEMALLOC:
        _tell_jemalloc("thread.tcache.flush")
        _tell_jemalloc(f"arena.{_ALL_ARENAS}.purge")


def allocated_bytes() -> int:
    """Returns all that glibc's malloc has handed out, modulo 2**32."""
    _libc.mallinfo.restype = _MallocInfo
    fields = _libc.mallinfo().fields
    return int(fields[_MAPPED] + fields[_IN_USE])


def jemalloc_bytes() -> int:
    """Returns all that jemalloc has handed out, or 0 if it was built without statistics."""
    _tell_jemalloc("thread.tcache.flush")
    epoch, allocated = ctypes.c_uint64(1), ctypes.c_size_t()
    size = ctypes.c_size_t(ctypes.sizeof(allocated))
    _libc.mallctl(b"epoch", None, None, ctypes.byref(epoch), size)  # Refreshes the statistics.
    _libc.mallctl(b"stats.allocated", ctypes.byref(allocated), ctypes.byref(size), None, None)
    return allocated.value


def _tell_jemalloc(command: str) -> None:
    _libc.mallctl(command.encode(), None, None, None, None)


def reset_peak_memory(pid: int | str = "self") -> None:
    try:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    except OSError as error:
        if pid != "self":
            raise
        raise Skip(f"this kernel cannot reset a process's peak memory ({error.strerror})") from None


def status(pid: int | str = "self") -> dict[str, int]:
    """Returns the sizes that the kernel gives of a process, in bytes."""
    rows = map(str.split, Path(f"/proc/{pid}/status").read_text().splitlines())
    return {row[0].rstrip(":"): 1024 * int(row[1]) for row in rows if row[-1] == "kB"}


def status_bytes(field: str) -> int:
    return status()[field]


def thread_count() -> int:
    return len(list(Path("/proc/self/task").iterdir()))
