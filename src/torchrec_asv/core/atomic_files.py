"""Writing a file whole or not at all, and saying why that failed."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

from torchrec_asv.core.cache_folder import cache_root
from torchrec_asv.core.errors import UserError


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
    where = error.filename or path or (is_full and _fullest_folder())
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


def _fullest_folder() -> Path:
    """Returns the folder with the least free space, of those that commands write to."""
    folders = filter(Path.is_dir, (cache_root(), Path.cwd(), Path(tempfile.gettempdir())))
    return min(folders, key=lambda folder: shutil.disk_usage(folder).free)
