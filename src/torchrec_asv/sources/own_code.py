"""A user's own repository, all of whose files are under test."""

import os
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path

from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.console import warn_once
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.core.records import Commit
from torchrec_asv.sources.commit_source import checked_out
from torchrec_asv.sources.commit_tree import CommitTree, Listing, is_within
from torchrec_asv.sources.git import GitFolder
from torchrec_asv.sources.pins import demands_in
from torchrec_asv.sources.repository import Repository
from torchrec_asv.sources.source import (
    OwnTree,
    Source,
    read_files,
    read_package,
    source_from_files,
    zip_files,
)


def uses_the_libraries(clone: Repository) -> bool:
    """Says whether any Python or requirement of the clone's HEAD names TorchRec or FBGEMM."""
    files = "*.py", "*.txt", "*.toml"
    with suppress(ProgramError):
        clone.run("grep", "-q", "-i", "-E", "torchrec([^_-]|$)|fbgemm", "HEAD", "--", *files)
        return True
    return False


@dataclass(eq=False)
class OwnCode:
    """The sources of a clone. Paths start at its top.

    Python also looks for modules in `folders`. `left_out` are the workspace's own folders.
    `scripts` has the working tree's content of those that are measured.
    """

    clone: Repository
    folders: Sequence[str]
    left_out: Sequence[str]
    scripts: Mapping[str, bytes]

    def __post_init__(self) -> None:
        self.at = cache(self._at)
        self._first_version = cache(self._find_first_version)

    def listing(self, tree: CommitTree) -> Listing:
        listing = tree.list_folder("", ".")
        listing.files = {name: e for name, e in listing.files.items() if self.is_kept(name)}
        return listing

    def _at(self, commit: Commit) -> Source:
        """Lists a commit's files now, and reads them when they are needed."""
        files = self.listing(CommitTree(self.clone, commit.id)).files
        lent = {path: self._first_version(path) for path in self.scripts if path not in files}
        own = self._describe(files, lambda name: files[name].holder.blob(files[name].id), lent)
        key = digest(sorted((name, entry.id) for name, entry in files.items()), lent)
        archive = partial(_archive, self, commit, tuple(lent.items()))
        origin = f"{commit.subject} (in {self.clone.name})"
        return Source(key, commit.label, archive, origin, own=own)

    def working_tree(self, top: Path) -> Source:
        """Takes a snapshot of this clone's working tree, or of another of the same repository."""
        clone, files = Repository(top), dict[str, bytes]()
        names = [*_listed(clone, "--cached", "--recurse-submodules"), *_untracked_python(clone)]
        paths = {name: top / name for name in names if self.is_kept(name)}
        paths = {name: path for name, path in paths.items() if not _leaves(path, top)}
        for name, path in paths.items():
            if path.is_dir():
                files |= read_package(path, name, top)
        files |= read_files({n: path for n, path in paths.items() if path.is_file()}, str(top))
        lent = {path: content for path, content in self.scripts.items() if path not in files}
        origin = f"The working tree of {top}, on {clone.commit('HEAD')}"
        own = self._describe(files, files.__getitem__, lent)
        return replace(source_from_files(str(top), files | lent), origin=origin, own=own)

    def is_kept(self, name: str) -> bool:
        return not any(is_within(name, folder) for folder in self.left_out)

    def _describe(
        self, names: Collection[str], read: Callable[[str], bytes], lent: Collection[str]
    ) -> OwnTree:
        marker = self.clone.project.init_file
        copy = self.clone.usual_layout.choose(
            lambda folder: f"{folder}/__init__.py" in names,
            lambda: [posixpath.dirname(name) for name in names if name.endswith(f"/{marker}")],
            self.clone.name,
        )
        beside_the_copy = [posixpath.dirname(copy)] if copy else []
        return OwnTree(
            top=str(self.clone.path),
            folders=tuple(dict.fromkeys([*self.folders, "", "src", *beside_the_copy])),
            linked=self._linked,
            lent=tuple(lent),
            copy=copy or "",
            demands=demands_in(names, read),
        )

    @cached_property
    def _linked(self) -> tuple[str, ...]:
        """Lists what git holds no content for: untracked files, and links that lead elsewhere."""
        top = self.clone.path
        if not (top / ".git").exists():
            return ()
        untracked = (name.rstrip("/") for name in _listed(self.clone, "--others", "--directory"))
        leaving = (name for name in _listed(self.clone, "--cached") if _leaves(top / name, top))
        # Scripts often ask git where they are.
        return ".git", *untracked, *leaving

    def _find_first_version(self, script: str) -> bytes:
        """Gives a script as it was first committed, so that adding it reads as no change."""
        edits = self.clone.text("rev-list", "--first-parent", "HEAD", "--", f":(literal){script}")
        first = self.is_kept(script) and edits and self.clone.read(edits.split()[-1], script)
        return first or self.scripts[script]


def lend_scripts(base: Source, head: Source) -> Source:
    """Gives the base the head's version of each script that it lacks."""
    if not (base.own and base.own.lent and head.own):
        return base
    ours, theirs = base.open(), head.open()
    files = {name: ours.read(name) for name in ours.namelist()}
    files |= {name: theirs.read(name) for name in base.own.lent}
    origin = f"{base.origin}, with the head's {' and '.join(base.own.lent)}"
    return replace(source_from_files(base.label, files), origin=origin, own=base.own)


# Each lane asks for the same commit at about the same time.
@lru_cache(maxsize=3)
def _archive(code: OwnCode, commit: Commit, lent: tuple[tuple[str, bytes], ...]) -> bytes:
    tree = CommitTree(code.clone, commit.id)
    files, absent = checked_out(code.clone, commit, tree, code.listing(tree))
    # Most of a repository is not run, and a case that does need one of these says so by failing.
    for name, problem in list(absent.items())[:1]:
        warn_once(f"{name} {problem}, if a case needs it.")
    return zip_files(files | dict(lent))


def _listed(clone: GitFolder, *options: str) -> list[str]:
    return list(filter(None, os.fsdecode(clone.run("ls-files", "-z", *options)).split("\0")))


def _leaves(path: Path, top: Path) -> bool:
    return path.is_symlink() and not path.resolve().is_relative_to(top)


def _untracked_python(clone: GitFolder) -> Iterator[str]:
    """Yields it without a walk through virtualenvs, or through ignored folders of data."""
    others = "--others", "--exclude-standard"
    yield from _listed(clone, *others, "--exclude=site-packages/", "--exclude=.*/", "--", "*.py")
    for name in _listed(clone, *others, "--ignored", "--directory"):
        if name.endswith(".py"):
            yield name
        elif name.endswith("/") and any((clone.path / name).glob("*.py")):
            inside = (clone.path / name).rglob("*.py")
            yield from (str(path.relative_to(clone.path)) for path in inside)
