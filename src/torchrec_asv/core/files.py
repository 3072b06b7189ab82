"""Writing a file whole or not at all."""

import os
from pathlib import Path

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
