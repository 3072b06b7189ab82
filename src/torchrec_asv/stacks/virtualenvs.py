"""Making a virtualenv, and installing into it."""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torchrec_asv.core.programs import run_program


def python_in(folder: Path) -> Path:
    return folder / "bin" / "python"


def create_virtualenv(folder: Path, doing: str, python: Path | None = None) -> None:
    options = ["--no-periodic-update", *(["--python", str(python)] if python else [])]
    run_program([sys.executable, "-m", "virtualenv", *options, folder], doing)


def pip_in(folder: Path) -> list[str | Path]:
    return [python_in(folder), "-I", "-m", "pip"]


def pip_install(folder: Path, arguments: Sequence[str], doing: str) -> None:
    """Installs into the folder. Downloads go there too, so that a kill leaves none elsewhere."""
    command = [*pip_in(folder), "install", "--no-input", "--no-user", *arguments]
    with tempfile.TemporaryDirectory(dir=folder) as downloads:
        run_program(command, doing, env=os.environ | {"TMPDIR": downloads})
