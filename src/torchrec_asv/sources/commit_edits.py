"""Which files each commit of a line edited, and what they held, without checking anything out.

Files go by their names in the package, wherever that lies. So moving it edits nothing.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from torchrec_asv.core.records import Commit
from torchrec_asv.sources.commit_tree import CommitTree, Entry, Kind, Listing, kind_of
from torchrec_asv.sources.layout import WhichPackage
from torchrec_asv.sources.own_code import OwnCode
from torchrec_asv.sources.repository import Repository


class _Change(NamedTuple):
    before: Kind
    after: Entry


class Edits:
    def __init__(
        self, history: Repository, commits: Sequence[Commit], own: OwnCode | None = None
    ) -> None:
        self._history = history
        self._own = own
        self._commits = commits
        self.position = {commit.id: index for index, commit in enumerate(commits)}
        # Per file, each position at which it changed, with its content from there on.
        self._versions: dict[str, list[tuple[int, Entry | None]]] = defaultdict(list)
        self._files: dict[int, list[str]] = defaultdict(list)
        self._listing = Listing()
        self._watched = self._list_again(0)
        self._files.clear()
        start: int | None = 0
        while start is not None:
            start = self._follow(start)

    def read(self, index: int, path: str) -> bytes | None:
        versions = self._versions.get(path, [])
        count = bisect_right(versions, index, key=lambda version: version[0])
        entry = versions[count - 1][1] if count else None
        return entry.holder.blob(entry.id) if entry else None

    def files_of(self, index: int) -> list[str]:
        """Lists the files that the commit edits, adds or removes."""
        return self._files[index]

    def _follow(self, start: int) -> int | None:
        """Notes the edits after `start`. Returns the position from which other paths matter."""
        for index, changes in self._changes(start):
            if not any(map(self._may_move_files, changes)):
                for _, entry in changes:
                    for name in self._listing.names_of(entry.path):
                        if not self._own or self._own.is_kept(name):
                            self._note(index, name, entry if entry.kind is Kind.FILE else None)
            elif (watched := self._list_again(index)) != self._watched:
                self._watched = watched
                return index
        return None

    def _may_move_files(self, change: _Change) -> bool:
        kinds, path = {change.before, change.after.kind}, change.after.path
        marker = self._history.project.init_file
        is_marker = path.endswith(marker) or marker in self._listing.names_of(path)
        return bool(kinds & {Kind.LINK, Kind.SUBMODULE}) or (is_marker and Kind.MISSING in kinds)

    def _list_again(self, index: int) -> set[str]:
        """Notes how the whole package differs. Returns the pathspecs that can change it next."""
        commit, project = self._commits[index].id, self._history.project
        tree, before, path = CommitTree(self._history, commit), self._listing.files, None
        with suppress(WhichPackage):  # Measuring the commit says so, if it comes to that.
            path = self._history.package_at(commit)
        listing = tree.list_folder(path, project.package) if path else Listing()
        listing = self._own.listing(tree) if self._own else listing
        for name in sorted(before.keys() | listing.files.keys()):
            self._note(index, name, listing.files.get(name))
        self._listing = listing
        rivals = (f"{folder}/__init__.py" for folder in self._history.usual_layout.candidates)
        paths = {*(real for _, real in listing.mounts), *tree.passed, *rivals}
        watched = {f":(literal){path}" for path in paths}
        if not path:
            watched |= {f":(glob)**/{name}" for name in (project.package, project.init_file)}
        return watched

    def _note(self, index: int, name: str, entry: Entry | None) -> None:
        before = self._listing.files.pop(name, None)
        if entry:
            self._listing.files[name] = entry
        if (before and before.id) != (entry and entry.id):
            self._versions[name].append((index, entry))
            self._files[index].append(name)

    def _changes(self, start: int) -> Iterator[tuple[int, list[_Change]]]:
        """Asks git once, for all commits after `start`."""
        pairs = "".join(f"{new.id} {old.id}\n" for old, new in pairwise(self._commits[start:]))
        options = "--stdin", "-r", "-z", "--no-renames", "--ignore-submodules=none"
        output = self._history.run(
            "diff-tree", *options, "--", *self._watched, stdin=pairs.encode()
        )
        fields = filter(None, output.decode(errors="replace").split("\0"))
        found: dict[int, list[_Change]] = {}
        for field in fields:
            if field.startswith(":"):
                before, after, _, blob, _ = field[1:].split()
                entry = Entry(kind_of(after), next(fields), blob, self._history)
                found[next(reversed(found))].append(_Change(kind_of(before), entry))
            else:
                found[self.position[field]] = []
        yield from found.items()
