"""The bytes that this process holds, whichever allocator it runs on."""

import ctypes
import gc
import os
import re
import sys
from collections.abc import Callable

from torchrec_asv.worker.runtime import gpus, linux
from torchrec_asv.worker.runtime.memory_files import memory_file

PROBE_BYTES = 2**22


class Held:
    """Reads by how much the bytes have grown: in malloc, in Python's allocator and on the GPU."""

    def __init__(self) -> None:
        self._counter: Callable[[], int] | None = None
        self._last: int | None = None
        self._grown = 0

    def grown(self) -> int:
        gc.collect()
        sys._clear_type_cache()  # It keeps names that torch makes for each call, and fills slowly.
        self._counter = self._counter or _choose_counter()
        now = self._counter() + gpus.allocated_bytes()
        if self._last is None:
            gc.freeze()  # Later collections then cost next to nothing.
        else:
            self._grown += (now - self._last + 2**31) % 2**32 - 2**31  # glibc's count wraps.
        self._last = now
        return self._grown


def _choose_counter() -> Callable[[], int]:
    """Picks malloc's count, or the kernel's if the allocator keeps none or is built into torch."""
    in_malloc = linux.jemalloc_bytes if linux.HAS_JEMALLOC else linux.allocated_bytes
    torch = sys.modules.get("torch")
    before = in_malloc()
    probe = torch.UntypedStorage(PROBE_BYTES) if torch else ctypes.create_string_buffer(PROBE_BYTES)
    is_counted = (in_malloc() - before) % 2**32 in range(PROBE_BYTES // 2, 2 * PROBE_BYTES)
    del probe
    if is_counted:
        return lambda: in_malloc() + _small_objects()
    linux.disable_huge_pages()
    return lambda: linux.status_bytes("RssAnon")


def _small_objects() -> int:
    """Reads the bytes of Python's own allocator, which it gives only in a report on stderr."""
    stderr, report = os.dup(2), memory_file("allocator")
    os.dup2(report, 2)
    sys._debugmallocstats()
    os.dup2(stderr, 2)
    text = os.pread(report, 2**16, 0)
    os.close(stderr)
    os.close(report)
    sizes = re.findall(rb"# bytes in allocated blocks *= *([\d,]+)", text)
    return sum(int(size.replace(b",", b"")) for size in sizes)
