"""What a working tree holds, tracked or not, found without a walk through its data."""

import os
from pathlib import Path
from typing import NamedTuple

from torchrec_asv.sources.commit_tree import is_within
from torchrec_asv.sources.git import GitFolder

_OTHERS = "--others", "--exclude-standard"


class WorkingFiles(NamedTuple):
    """The path of each file by its name, and the text of each link that leads to none of them."""

    paths: dict[str, Path]
    links: dict[str, str]


def working_files(clone: GitFolder) -> WorkingFiles:
    """Lists the tracked files and the untracked Python. Links to those are followed."""
    top = clone.path
    names = [
        *_listed(clone, "--cached", "--recurse-submodules"),
        *_listed(clone, *_OTHERS, "--exclude=site-packages/", "--exclude=.*/", "--", "*.py"),
        *(n for n in _listed(clone, *_OTHERS, "--ignored", "--directory") if n.endswith(".py")),
    ]
    plain = [name for name in names if (top / name).is_file() and not (top / name).is_symlink()]
    found = WorkingFiles({name: top / name for name in plain}, {})
    for link in (name for name in names if (top / name).is_symlink()):
        real = os.path.relpath(os.path.realpath(top / link), top)
        behind = {link + name[len(real) :]: top / name for name in plain if is_within(name, real)}
        found.paths.update(behind)
        if not behind:
            found.links[link] = os.readlink(top / link)
    return found


def untracked(clone: GitFolder) -> list[str]:
    """Lists the files and folders that may hold what git does not track."""
    if not (clone.path / ".git").exists():
        return []
    others = (name.rstrip("/") for name in _listed(clone, "--others", "--directory"))
    rows = (row.partition("\t") for row in _listed(clone, "--stage"))
    submodules = (name for about, _, name in rows if about.startswith("16"))
    # Scripts often ask git where they are.
    return [".git", *others, *submodules]


def _listed(clone: GitFolder, *options: str) -> list[str]:
    return list(filter(None, os.fsdecode(clone.run("ls-files", "-z", *options)).split("\0")))
