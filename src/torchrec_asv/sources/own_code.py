"""A user's own repository, all of whose files are under test."""

import os
import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path

from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.console import warn_once
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.core.records import Commit
from torchrec_asv.sources.commit_source import checked_out
from torchrec_asv.sources.commit_tree import CommitTree, Kind, Listing, is_within, kind_of
from torchrec_asv.sources.git import GitFolder
from torchrec_asv.sources.pins import demands_in
from torchrec_asv.sources.repository import Repository
from torchrec_asv.sources.source import (
    OwnTree,
    Source,
    read_files,
    source_from_files,
    zip_files,
)
from torchrec_asv.sources.working_files import untracked, working_files

_EXECUTABLE = "100755"


def uses_the_libraries(clone: Repository) -> bool:
    """Says whether any Python or requirement of the clone's HEAD names TorchRec or FBGEMM."""
    files = "*.py", "*.txt", "*.toml"
    with suppress(ProgramError):
        clone.run("grep", "-q", "-i", "-E", "torchrec([^_-]|$)|fbgemm", "HEAD", "--", *files)
        return True
    return False


@dataclass(eq=False)
class OwnCode:
    """The sources of a clone. Paths start at its top, or at that of another of its `tops`.

    Python also looks for modules in `folders`. `left_out` are the workspace's own folders.
    `scripts` has the working tree's content of the files that no side may lack.
    """

    clone: Repository
    tops: Sequence[Path]
    folders: Sequence[str]
    left_out: Sequence[str]
    scripts: Mapping[str, bytes]

    def __post_init__(self) -> None:
        self.at = cache(self._at)

    def is_kept(self, name: str) -> bool:
        return not any(is_within(name, folder) for folder in self.left_out)

    def listing(self, tree: CommitTree) -> Listing:
        listing = tree.list_folder("", ".")
        listing.files = {name: e for name, e in listing.files.items() if self.is_kept(name)}
        return listing

    def _at(self, commit: Commit) -> Source:
        """Lists a commit's files now, and reads them when they are needed."""
        tree = CommitTree(self.clone, commit.id)
        files, modes = self.listing(tree).files, tree.modes()
        links = {
            name: os.fsdecode(self.clone.read(commit.id, name) or b"")
            for name, mode in modes.items()
            if kind_of(mode) is Kind.LINK and not any(is_within(file, name) for file in files)
        }
        lent = {path: self._nearest(path, commit) for path in self.scripts if path not in files}
        own = self._describe(files, lambda n: files[n].holder.blob(files[n].id), links, lent)
        own = own._replace(executables=tuple(n for n in files if modes.get(n) == _EXECUTABLE))
        key = digest(sorted((name, entry.id) for name, entry in files.items()), own.links, lent)
        archive = partial(_archive, self, commit, tuple(lent.items()))
        origin = f"{commit.subject} (in {self.clone.name})"
        return Source(key, commit.label, archive, origin, own=own)

    def working_tree(self, top: Path) -> Source:
        """Takes a snapshot of this clone's working tree, or of another of the same repository."""
        found = working_files(clone := Repository(top))
        paths = {name: path for name, path in found.paths.items() if self.is_kept(name)}
        files = read_files(paths, str(top))
        lent = {path: content for path, content in self.scripts.items() if path not in files}
        own = self._describe(files, files.__getitem__, found.links, lent)
        executables = tuple(name for name, path in paths.items() if os.access(path, os.X_OK))
        own = own._replace(executables=executables, is_working_tree=top in self.tops)
        origin = f"The working tree of {top}, on {clone.commit('HEAD')}"
        return _from_files(str(top), files | lent, origin, own)

    def _describe(
        self,
        names: Collection[str],
        read: Callable[[str], bytes],
        links: Mapping[str, str],
        lent: Collection[str],
    ) -> OwnTree:
        marker = self.clone.project.init_file
        copy = self.clone.usual_layout.choose(
            lambda folder: f"{folder}/__init__.py" in names,
            lambda: [posixpath.dirname(name) for name in names if name.endswith(f"/{marker}")],
            self.clone.name,
        )
        folders = [*self.folders, ""]
        if "src/__init__.py" not in names:
            folders.append("src")
        if copy:
            folders.append(posixpath.dirname(copy))
        return OwnTree(
            tops=tuple(map(str, self.tops)),
            is_working_tree=False,
            folders=tuple(dict.fromkeys(folders)),
            executables=(),
            links=tuple(sorted(link for link in links.items() if link[0] not in lent)),
            untracked=self._untracked,
            lent=tuple(lent),
            copy=copy or "",
            demands=demands_in(names, read),
        )

    @cached_property
    def _untracked(self) -> tuple[tuple[str, tuple[str, ...]], ...]:
        return tuple((str(top), tuple(untracked(GitFolder(top)))) for top in self.tops)

    def _nearest(self, script: str, commit: Commit) -> bytes:
        """Gives a script as it last was or will first be, so that neither step is a change."""
        earlier, every = (
            self.clone.text("rev-list", "--first-parent", tip, "--", f":(literal){script}").split()
            for tip in (commit.id, "HEAD")
        )
        version = f"{earlier[0]}^" if earlier else every[-1] if every else ""
        return (version and self.clone.read(version, script)) or self.scripts[script]


def with_scripts_of(source: Source, other: Source, whose: str) -> Source:
    """Gives a side the other's version of each script that only the other has."""
    own = source.own
    names = [name for name in own.lent if name not in other.own.lent] if own and other.own else []
    if not (own and names):
        return source
    origin = f"{source.origin}, with the {whose}'s {' and '.join(names)}"
    return replace(with_files_of(source, other, names), origin=origin)


def with_files_of(source: Source, other: Source, names: Sequence[str]) -> Source:
    """Gives a source the other's version of these files."""
    if not names:
        return source
    ours, theirs = source.open(), other.open()
    files = {name: ours.read(name) for name in ours.namelist()}
    joined = source_from_files("", files | {name: theirs.read(name) for name in names})
    key = digest(joined.key, source.own.links) if source.own else joined.key
    return replace(source, key=key, archive=joined.archive)


def _from_files(label: str, files: Mapping[str, bytes], origin: str, own: OwnTree) -> Source:
    source = source_from_files(label, files)
    return replace(source, key=digest(source.key, own.links), origin=origin, own=own)


# Each lane asks for the same commit at about the same time.
@lru_cache(maxsize=3)
def _archive(code: OwnCode, commit: Commit, lent: tuple[tuple[str, bytes], ...]) -> bytes:
    tree = CommitTree(code.clone, commit.id)
    files, absent = checked_out(code.clone, commit, tree, code.listing(tree))
    # Most of a repository is not run, and a case that does need one of these says so by failing.
    for name, problem in list(absent.items())[:1]:
        warn_once(f"{name} {problem}, if a case needs it.")
    return zip_files(files | dict(lent))
