"""The folders that a worker's code comes from, and the one that it may write in."""

import os
import re
import tempfile

# The lane's. A script changes to the user's folder.
_HOME = os.getcwd()
# The package `worker`, whose frames and files are no part of a case.
WORKER = os.path.dirname(os.path.dirname(__file__))
# TorchRec's tree, the suite, and then the user's own folders.
ALL: list[str] = []


def tree() -> str:
    return ALL[0]


def suite() -> str:
    return ALL[1]


def rank_of(path: str) -> int | None:
    """The first root that holds a file. A user's folder may also hold the stack, and the lane."""
    is_foreign = "/site-packages/" in path or path.startswith((_HOME, os.path.dirname(os.__file__)))
    roots = ALL[:2] if is_foreign else ALL
    return next((rank for rank, root in enumerate(roots) if path.startswith(f"{root}/")), None)


def relative(path: str) -> str | None:
    rank = rank_of(path)
    return None if rank is None else os.path.relpath(path, ALL[rank])


def is_temporary(path: str) -> bool:
    """Whether a file lies in the folder of this lane or of another, which one command owns."""
    return path.startswith(f"{os.path.dirname(_HOME)}/")


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=_HOME, ignore_cleanup_errors=True)


def shown(path: str) -> str:
    """Without this machine's folders."""
    return relative(path) or re.sub(
        r".*/(site-packages/|lib/python[\d.]+/|(?=torchrec_asv/))", "", path
    )


def as_program(*own: str) -> str:
    """Gives a new interpreter these roots, and more of the user's folders."""
    return f"import {__name__} as roots\nroots._HOME, roots.ALL[:] = {_HOME!a}, {[*ALL, *own]!a}\n"
