"""What code takes from outside its tree: environment variables, by name alone, and files."""

import mmap
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from torchrec_asv.worker.runtime import roots

# The variables of torch, FBGEMM and TorchRec. Ours are settings, and are reported as such.
STACK_VARIABLE = re.compile(r"(?!TORCHREC_ASV_)(TORCH|PYTORCH|ATEN_|FBGEMM)")
# Names the feature switch that a stack's process turns on. It is no setting.
FEATURE_VARIABLE = "_TORCHREC_ASV_FEATURE"
_PLUMBING = "<frozen os>", "<frozen _collections_abc>", os.__file__
_SYSTEM_FOLDERS = "/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/lib/"
_STACK_LIBRARY = re.compile(r"/\S*/(?:libtorch|libc10|fbgemm)[^/\s]*\.so$", re.MULTILINE)

# Takes a variable's name, and whether it is one of the libraries' and not of a user's code.
NoteVariable = Callable[[tuple[str, bool]], None]
# What the imports of this process and of its parents have read.
read_on_import: set[tuple[str, bool]] = set()


@contextmanager
def watching_variables(note: NoteVariable = read_on_import.add) -> Iterator[None]:
    """Notes each variable that the block reads. It leaves no hook behind for timed calls."""
    environment = type(os.environ)
    plain = environment.__getitem__

    def getitem(self: Any, key: Any) -> Any:
        _note_variable(os.fsdecode(key), sys._getframe(1), note)
        return plain(self, key)

    environment.__getitem__ = getitem  # type: ignore[method-assign]
    try:
        yield
    finally:
        environment.__getitem__ = plain  # type: ignore[method-assign]


def _note_variable(name: str, frame: FrameType | None, note: NoteVariable) -> None:
    while frame and frame.f_code.co_filename in _PLUMBING:
        if frame.f_code.co_name in ("copy", "__iter__"):
            return  # Handing all of them to a new process reads none.
        frame = frame.f_back
    files = (caller.f_code.co_filename for caller in _from(frame))
    if (frame and roots.is_in_the_package(frame.f_code.co_filename)) or STACK_VARIABLE.match(name):
        note((name, True))
    elif any(roots.rank_of(file) is not None for file in files):
        note((name, False))


def _from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def read_by_the_stack(names: list[str]) -> list[str]:
    """Picks the variables that an import read, or that native code names and may read unseen."""
    found = {name for name in names if (name, True) in read_on_import}
    for path in set(_STACK_LIBRARY.findall(Path("/proc/self/maps").read_text())):
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            unknown = set(names) - found
            found.update(name for name in unknown if content.find(os.fsencode(name) + b"\0") >= 0)
    return sorted(found)


def watch_files(note: Callable[[str, bool], None]) -> None:
    """Notes each opened file's path, and whether it is written. It holds until the process ends."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path = os.fsdecode(arguments[0])
            # Of compiled Python, only the source shows an edit.
            with suppress(OSError, ValueError):
                path = os.path.abspath(path)
                path = source_from_cache(path)
            if not (is_installed(path) or _is_ours(sys._getframe().f_back)):
                note(path, arguments[2] & os.O_ACCMODE != os.O_RDONLY)

    sys.addaudithook(on_event)


def is_installed(path: str) -> bool:
    """Says whether a file belongs to the system or to the stack."""
    folders = (*_SYSTEM_FOLDERS, os.path.dirname(os.__file__), f"{sys.prefix}/lib")
    return roots.rank_of(path) is None and (path.startswith(folders) or "/site-packages/" in path)


def _is_ours(frame: FrameType | None) -> bool:
    """Says whether the worker itself opens the file, through the standard library."""
    standard = "<frozen", os.path.dirname(os.__file__)
    files = (caller.f_code.co_filename for caller in _from(frame))
    opener = next((f for f in files if "/site-packages/" in f or not f.startswith(standard)), "")
    return opener.startswith(f"{roots.WORKER}/")
