"""What workers print. It is kept in memory, and only its end."""

import mmap
import os
import threading
from contextlib import suppress

from torchrec_asv.worker.runtime.memory_files import memory_file

KEPT_BYTES, KEPT_LINES = 2**14, 60
TRIM_EVERY_SECONDS = 0.1
# A log is left alone up to this size.
TRIM_FROM_BYTES = 2**20


class Log:
    """One worker's output. It is a file and no pipe, so that printing never waits for a reader."""

    def __init__(self) -> None:
        self.descriptor = memory_file("output")
        self._trimmed = 0
        self._is_open = True
        self._lock = threading.Lock()

    def end(self) -> str:
        start = max(0, os.fstat(self.descriptor).st_size - KEPT_BYTES)
        text = os.pread(self.descriptor, KEPT_BYTES, start).decode(errors="replace")
        return "\n".join(text.splitlines()[-KEPT_LINES:])

    def trim(self) -> bool:
        """Frees all but the end, which stays where its writers are. Says whether it is open."""
        with self._lock:
            if self._is_open:
                length = os.fstat(self.descriptor).st_size - KEPT_BYTES - self._trimmed
                length -= length % mmap.PAGESIZE
                if length > TRIM_FROM_BYTES:
                    self._free(length)
            return self._is_open

    def close(self) -> None:
        with self._lock:
            if self._is_open:
                self._is_open = False
                os.close(self.descriptor)

    def _free(self, length: int) -> None:
        # A worker that opens /dev/stdout for writing empties the file.
        with (
            suppress(OSError, ValueError),
            mmap.mmap(self.descriptor, length, offset=self._trimmed) as pages,
        ):
            pages.madvise(mmap.MADV_REMOVE)
            self._trimmed += length


class Logs:
    """The logs of an interpreter and its forks, with the thread that trims them."""

    def __init__(self) -> None:
        self._open: set[Log] = set()
        self._has_ended = threading.Event()
        threading.Thread(target=self._trim, daemon=True).start()

    def new(self) -> Log:
        self._open.add(log := Log())
        return log

    def close(self) -> None:
        self._has_ended.set()
        for log in self._open.copy():
            log.close()

    def _trim(self) -> None:
        while not self._has_ended.wait(TRIM_EVERY_SECONDS):
            self._open.difference_update([log for log in self._open.copy() if not log.trim()])
