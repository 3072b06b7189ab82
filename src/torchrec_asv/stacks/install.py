"""Installing stacks into the cache, and removing them."""

import os
import re
import shutil
import sys
from pathlib import Path

from torchrec_asv.core.cache import cache_dir, exclusive
from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import run_program
from torchrec_asv.stacks.table import Stack

# Written last, so that a folder without it is known to be half installed.
READY_FILE = "ready"
LARGEST_STACK_GB = 8


def stack_folder(stack: Stack) -> Path:
    return cache_dir("stacks") / f"{re.sub(r'[^A-Za-z0-9.]+', '_', stack.name)}-{stack.key}"


def is_installed(folder: Path) -> bool:
    return (folder / READY_FILE).exists() and (folder / "bin" / "python").exists()


def ensure_installed(stack: Stack) -> Path:
    """The stack's interpreter, installed first if need be."""
    if stack.python:
        if not os.access(stack.python, os.X_OK):
            raise UserError(f"Stack {stack.name}: there is no interpreter at {stack.python}.")
        return Path(stack.python)
    folder = stack_folder(stack)
    if not is_installed(folder):
        with exclusive(folder):
            if not is_installed(folder):
                _install(stack, folder)
    return folder / "bin" / "python"


def remove_stack(folder: Path) -> None:
    with exclusive(folder):
        (folder / READY_FILE).unlink(missing_ok=True)
        shutil.rmtree(folder)


def _install(stack: Stack, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    _require_free_space(folder.parent)
    say(f"Installing stack {stack} into {folder}. This takes a few minutes, once.")
    doing = f"install stack {stack.name}"
    pip = [str(folder / "bin" / "python"), "-I", "-m", "pip", "install", "--no-input", "--no-user"]
    try:
        run_program([sys.executable, "-m", "virtualenv", "--no-periodic-update", folder], doing)
        run_program([*pip, *stack.requirements], doing)
        os.sync()
        (folder / READY_FILE).write_text(f"{stack}\n", encoding="utf-8")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _require_free_space(folder: Path) -> None:
    needed = float(os.environ.get("TORCHREC_ASV_MIN_FREE_GB", LARGEST_STACK_GB))
    free = shutil.disk_usage(folder).free / 1e9
    if free < needed:
        raise UserError(
            f"A stack can take {needed:g} GB, and {folder} has {free:.1f} GB free. Run "
            "`torchrec-asv stack prune`, move the cache with TORCHREC_ASV_CACHE, or set "
            "TORCHREC_ASV_MIN_FREE_GB=2 if pip finds torch's CPU build."
        )
