"""Writing a file whole or not at all, and saying why that failed."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

from torchrec_asv.core.cache_folder import cache_root
from torchrec_asv.core.errors import UserError

# A command that fails takes its own files away, so a disk that was full has this much again.
NEARLY_FULL_BYTES = 2**30


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise UserError(
            f"Could not write {path}: {error.strerror}. Earlier results are whole, and the same "
            "command resumes once that is mended."
        ) from None


def describe_os_error(error: OSError, path: Path | None = None) -> str:
    """Names the path and the remedy. A write to an open file fails without naming it."""
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    where = error.filename or path or (is_full and _full_folder(error))
    if is_full and not where:
        return f"The output cannot be written: {error.strerror}."
    if not (where and error.strerror):
        return str(error)
    remedies = {
        errno.EEXIST: " It is in the way: move it, or choose another folder.",
        **dict.fromkeys((errno.EACCES, errno.EROFS), " Allow access, or choose another folder."),
    }
    remedy = " Free some space there." if is_full else remedies.get(error.errno or 0, "")
    if remedy and Path(str(where)).is_relative_to(cache_root()):
        remedy += " TORCHREC_ASV_CACHE moves the cache."
    return f"{error.strerror}: {where}.{remedy}"


def _full_folder(error: OSError) -> Path | None:
    """Returns the fullest folder that commands write to, if it can be the error's cause."""
    folders = filter(Path.is_dir, (cache_root(), Path.cwd(), Path(tempfile.gettempdir())))
    free, fullest = min((shutil.disk_usage(folder).free, folder) for folder in folders)
    # A quota does not show in the free space.
    return fullest if free < NEARLY_FULL_BYTES or error.errno == errno.EDQUOT else None
