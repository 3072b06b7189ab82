"""Which project a worker runs, the folders that its code comes from, and where it may write."""

import json
import os
import re
import tempfile
from functools import cache

from torchrec_asv.project import Project
from torchrec_asv.worker.runtime.side import Side

# A worker is started with it, and all that it starts inherits it. It is no setting.
PROJECT_VARIABLE = "_TORCHREC_ASV_PROJECT"
# The lane's. A script changes to the user's folder.
_HOME = os.getcwd()
# The package `worker`, whose frames and files are no part of a case.
WORKER = os.path.dirname(os.path.dirname(__file__))
# The target's tree, the suite, and then the user's own folders.
ALL: list[str] = []
# The target, once it is loaded.
SIDE = Side("", ())


@cache
def project() -> Project:
    return Project(*json.loads(os.environ[PROJECT_VARIABLE]))


def tree() -> str:
    return ALL[0]


def suite() -> str:
    return ALL[1]


def rank_of(path: str) -> int | None:
    """Finds the first root that holds a file. The stack and the lane are in none of a user's."""
    is_foreign = "/site-packages/" in path or path.startswith((_HOME, os.path.dirname(os.__file__)))
    roots = ALL[:2] if is_foreign else ALL
    return next((rank for rank, root in enumerate(roots) if path.startswith(f"{root}/")), None)


def is_in_the_package(path: str) -> bool:
    """Says whether a file is of the package under test, and not of the user's code around it."""
    return rank_of(path) == 0 and f"/{project().package}/" in path.removeprefix(tree())


def relative(path: str) -> str | None:
    rank = rank_of(path)
    return None if rank is None else os.path.relpath(path, ALL[rank])


def is_temporary(path: str) -> bool:
    """Says whether a file lies in the folder of any lane, which one command owns."""
    return path.startswith(f"{os.path.dirname(_HOME)}/")


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=_HOME, ignore_cleanup_errors=True)


def shown(path: str) -> str:
    """Returns a path without this machine's folders."""
    return relative(path) or re.sub(
        r".*/(site-packages/|lib/python[\d.]+/|(?=torchrec_asv/))", "", path
    )


def as_program(*own: str) -> str:
    """Returns code that gives a new interpreter these roots, and more of the user's folders."""
    return f"import {__name__} as roots\nroots._HOME, roots.ALL[:] = {_HOME!a}, {[*ALL, *own]!a}\n"
