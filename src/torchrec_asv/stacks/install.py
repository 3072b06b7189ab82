"""Installing stacks into the cache, and removing them."""

import os
import platform
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from torchrec_asv.core import claims
from torchrec_asv.core.cache_folder import cache_dir, digest, exclusive
from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError, require_linux
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.core.progress import progress
from torchrec_asv.stacks.extras import install_extras
from torchrec_asv.stacks.pythons import advice_on_python
from torchrec_asv.stacks.table import MATCHED_STACKS, Stack
from torchrec_asv.stacks.virtualenvs import create_virtualenv, pip_install, python_in

# Written last, so that a folder without it is known to be half installed.
READY_FILE = "ready"
# With PyPI's torch, and the wheels that pip holds until it has unpacked them all.
INSTALL_GB = {"cpu": 8, "cuda": 12}
MAKE_ROOM = "Run `torchrec-asv stack prune`, or move the cache with TORCHREC_ASV_CACHE"


def stack_folder(stack: Stack) -> Path:
    return cache_dir("stacks") / f"{re.sub(r'[^A-Za-z0-9.]+', '_', stack.name)}-{stack.key}"


def is_installed(folder: Path) -> bool:
    return (folder / READY_FILE).exists() and python_in(folder).exists()


def ensure_installed(stack: Stack) -> Path:
    """Returns the stack's interpreter, and first installs the stack if need be."""
    require_linux()
    if not stack.python:
        python = ensure_folder(stack_folder(stack), str(stack), partial(_install, stack))
    elif not os.access(python := Path(stack.python), os.X_OK):
        raise UserError(f"Stack {stack.name}: there is no interpreter at {stack.python}.")
    if not stack.extras:
        return python
    folder = Path(f"{stack_folder(stack)}+{digest(stack.extras)[:8]}")
    return ensure_folder(
        folder, f"{stack} with {' '.join(stack.extras)}", partial(_add_extras, stack, python)
    )


def installation_of(stack: Stack) -> str:
    """Names this installation of the stack. The name is empty where its contents may change."""
    ready = stack_folder(stack) / READY_FILE
    if stack.python or stack.extras or not ready.exists():
        return ""
    return f"{stack.key} {ready.stat().st_mtime_ns}"


def ensure_folder(folder: Path, contents: str, install: Callable[[Path], None]) -> Path:
    claims.claim(folder)
    if not is_installed(folder):
        with exclusive(folder):
            if not is_installed(folder):
                with progress("Installing"):
                    _install_whole(folder, contents, install)
    return python_in(folder)


def _install_whole(folder: Path, contents: str, install: Callable[[Path], None]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    try:
        install(folder)
        os.sync()
        (folder / READY_FILE).write_text(f"{contents}\n", encoding="utf-8")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def remove_stack(folder: Path) -> bool:
    """Removes a stack, unless another process has used it and still may. Says whether it did."""
    with claims.vacancy(folder) as is_vacant:
        if is_vacant:
            claims.remove(folder)
        return is_vacant


def _install(stack: Stack, folder: Path) -> None:
    if stack.device == "cuda" and stack.name in MATCHED_STACKS and platform.machine() != "x86_64":
        raise UserError(
            f"fbgemm-gpu is published for CUDA on x86-64 alone, and this is {platform.machine()}. "
            'Build it, and name that interpreter as a stack: "stacks": {"own": {"python": PATH}}.'
        )
    _require_free_space(stack, folder.parent)
    say(f"Installing stack {stack} into {folder}. This takes a few minutes, once.")
    doing = f"install stack {stack.name}"
    create_virtualenv(folder, doing)
    try:
        pip_install(folder, stack.requirements, doing)
    except ProgramError as error:
        if "No space left" in error.complaint:
            raise UserError(f"{str(error).rstrip('.')}. {MAKE_ROOM}.") from None
        if advice := advice_on_python(stack, folder):
            raise ProgramError(doing, advice) from None
        raise


def _add_extras(stack: Stack, python: Path, folder: Path) -> None:
    say(f"Installing the requirements beside stack {stack.name}, into {folder}, once.")
    install_extras(stack, python, folder)


def _require_free_space(stack: Stack, folder: Path) -> None:
    given = os.environ.get("TORCHREC_ASV_MIN_FREE_GB", "").strip()
    try:
        needed = float(given or INSTALL_GB[stack.device])
    except ValueError:
        raise UserError(f"TORCHREC_ASV_MIN_FREE_GB must be a number, not {given!r}.") from None
    free = shutil.disk_usage(folder).free / 1e9
    if free < needed:
        remedy = f"{MAKE_ROOM}."
        if stack.device == "cpu":
            remedy += " If pip finds torch's CPU build, set TORCHREC_ASV_MIN_FREE_GB=2."
        raise UserError(
            f"Installing a {stack.device} stack can take {needed:g} GB, and {folder} has "
            f"{free:.1f} GB free. {remedy}"
        )
