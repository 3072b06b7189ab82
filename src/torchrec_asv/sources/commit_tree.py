"""Finding files in a commit as in a checkout of it, with links and submodules followed."""

import posixpath
from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from torchrec_asv.sources.git import GitFolder

# Linux gives up at the same number.
MOST_LINKS = 40


class Kind(Enum):
    FILE = auto()
    FOLDER = auto()
    LINK = auto()
    SUBMODULE = auto()
    MISSING = auto()
    OUTSIDE = auto()


_KINDS = {"04": Kind.FOLDER, "12": Kind.LINK, "16": Kind.SUBMODULE, "00": Kind.MISSING}


def kind_of(mode: str) -> Kind:
    """Reads one of git's file modes."""
    return _KINDS.get(mode[:2], Kind.FILE)


class Entry(NamedTuple):
    """What lies at one path of a commit.

    `path` starts at the checkout's top. `holder` is the repository that has the object `id`.
    """

    kind: Kind
    path: str
    id: str
    holder: GitFolder


@dataclass
class Listing:
    """A folder's files, by the names that they have when its links are followed.

    `mounts` pairs a name with the real path behind it, for the folder and for each link.
    `beyond` has the links that leave the repository, and the submodules that are not fetched.
    """

    files: dict[str, Entry] = field(default_factory=dict)
    mounts: list[tuple[str, str]] = field(default_factory=list)
    beyond: dict[str, Entry] = field(default_factory=dict)

    def names_of(self, path: str) -> list[str]:
        """Gives the names that a file at this real path has, or would have."""
        around = ((name, real) for name, real in self.mounts if is_within(path, real))
        return [posixpath.normpath(f"{name}/{path[len(real) :]}") for name, real in around]


class CommitTree:
    def __init__(self, repository: GitFolder, commit: str) -> None:
        self.commit = commit
        self._top = Entry(Kind.FOLDER, "", commit, repository)
        # The links and submodules that a search went through.
        self.passed: set[str] = set()

    def locate(self, path: str) -> Entry:
        """Finds what lies at a path. It is never a link, and a submodule only if not fetched."""
        trail, parts, links = [self._top], deque(path.split("/")), 0
        while parts:
            name, here = parts.popleft(), trail[-1]
            if name == "..":
                if len(trail) == 1:
                    return here._replace(kind=Kind.OUTSIDE, path=path)
                trail.pop()
            elif name not in ("", "."):
                entry = _children(here).get(name) if here.kind is Kind.FOLDER else None
                if entry is None or links > MOST_LINKS:
                    absent = posixpath.normpath(posixpath.join(here.path, name, *parts))
                    return here._replace(kind=Kind.MISSING, path=absent)
                if entry.kind is Kind.LINK:
                    self.passed.add(entry.path)
                    target = entry.holder.blob(entry.id).decode(errors="replace")
                    if target.startswith("/"):
                        return entry._replace(kind=Kind.OUTSIDE)
                    parts.extendleft(reversed(target.split("/")))
                    links += 1
                elif entry.kind is Kind.SUBMODULE:
                    self.passed.add(entry.path)
                    if not (holder := self._top.holder.submodule(entry.path, entry.id)):
                        return entry
                    trail.append(entry._replace(kind=Kind.FOLDER, holder=holder))
                else:
                    trail.append(entry)
        return trail[-1]

    def list_folder(self, path: str, name: str) -> Listing:
        """Lists all below `path`, as if that were called `name`, which may be "."."""
        listing = Listing()

        def add(path: str, name: str, links: tuple[str, ...]) -> None:
            entry = self.locate(path)
            if entry.kind in (Kind.OUTSIDE, Kind.SUBMODULE):
                listing.beyond[name] = entry
                return
            if entry.kind is Kind.FOLDER and any(is_within(link, entry.path) for link in links):
                return  # A link to a folder around it would never end.
            listing.mounts.append((name, entry.path))
            if entry.kind is Kind.FILE:
                listing.files[name] = entry
            if entry.kind is not Kind.FOLDER:
                return
            for inner, item in _children(entry, "-r").items():
                below = posixpath.normpath(f"{name}/{inner}")
                if item.kind is Kind.FILE:
                    listing.files[below] = item
                elif item.kind is Kind.LINK:
                    add(item.path, below, (*links, item.path))
                else:
                    add(item.path, below, links)

        add(path, name, ())
        return listing

    def modes(self) -> dict[str, str]:
        """Gives git's mode for each file of the commit, outside its submodules."""
        rows = self._top.holder.text("ls-tree", "-r", "-z", self.commit).split("\0")
        return {row.partition("\t")[2]: row[:6] for row in rows if row}

    def paths_named(self, name: str) -> list[str]:
        """Finds every path of the commit that ends in this name, outside its submodules."""
        rows = self._top.holder.text("ls-tree", "-r", "-t", "-z", self.commit).split("\0")
        paths = (row.partition("\t")[2] for row in rows if row.endswith(name) and row[:2] != "16")
        return [path for path in paths if posixpath.basename(path) == name]


def is_within(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")


@lru_cache(maxsize=64)
def _children(folder: Entry, *options: str) -> dict[str, Entry]:
    rows = folder.holder.text("ls-tree", "-z", *options, folder.id).split("\0")
    children, prefix = {}, folder.path and f"{folder.path}/"
    for about, _, name in (row.partition("\t") for row in rows if row):
        mode, _, id_ = about.split()
        children[name] = Entry(kind_of(mode), prefix + name, id_, folder.holder)
    return children
