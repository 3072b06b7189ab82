"""Files that have no name, and lie in memory. The controller and its workers share this."""

import ctypes
import os

_CLOSE_ON_EXEC = 1
# Loaded once: a new handle for each file would be garbage that the watch for leaks could count.
_libc = ctypes.CDLL(None, use_errno=True)


def memory_file(name: str, flags: int = _CLOSE_ON_EXEC) -> int:
    """Does what `os.memfd_create` does. conda's Python is built without that."""
    descriptor: int = _libc.memfd_create(name.encode(), flags)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
