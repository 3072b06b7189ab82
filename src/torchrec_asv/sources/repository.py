"""A repository's history: its commits, ranges of them, and the package in each."""

import posixpath
import re
import shlex
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

from torchrec_asv.core.console import warn
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.core.records import Commit
from torchrec_asv.sources.commit_source import commit_source
from torchrec_asv.sources.commit_tree import CommitTree, Kind
from torchrec_asv.sources.git import GitFolder
from torchrec_asv.sources.layout import Layout, WhichPackage
from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.sources.source import Source

LONGEST_SUBJECT = 300
# The end of a subject has its pull request's number.
_SUBJECT_END = 20


class Repository(GitFolder):
    """A git repository on this machine.

    `name` is for readers. `instead_of` is where the user is, if this is only a default.
    """

    def __init__(self, path: Path, layout: Layout | None = None, name: str = "") -> None:
        super().__init__(path)
        self.layout = layout or Layout()
        self.project = self.layout.project
        self.name = name or str(path)
        self.instead_of: Path | None = None
        self.source = cache(self._source)
        self._package_at = cache(self._find_package)

    def commit(self, revision: str) -> Commit:
        return self.log("-1", self.resolve(revision))[0]

    def resolve(self, revision: str) -> str:
        if found := self.find(revision):
            return found
        shallow = self.text("rev-parse", "--is-shallow-repository") == "true"
        remedy = (
            "The clone is shallow: run `git fetch --unshallow` in it."
            if shallow
            else "Check its spelling, or fetch it."
        )
        if self.find(tag := "v" + revision.removeprefix("pypi:")):
            remedy = f"Did you mean {tag}?"
        if (version := revision.removeprefix("v")) in RELEASES:
            remedy += f" The release on PyPI is the target pypi:{version}."
        raise UserError(f"Unknown revision {revision!r} in {self.name}. {remedy}")

    def is_fixed(self, revision: str) -> bool:
        """Says whether a revision starts from a hash or a tag, and so is alike in every clone."""
        start = re.split(r"[~^]", revision)[0]
        return bool(re.fullmatch(r"[0-9a-f]{7,}", start) or self.find(f"refs/tags/{start}"))

    def resolve_typed(self, revision: str) -> str:
        """Resolves a revision of the user's, unless they must have meant another repository."""
        if self.instead_of and not self.is_fixed(revision):
            raise UserError(
                f"{revision!r} would be looked up in {self.name}, and not in {self.instead_of}, "
                "where you are. Name a tag, a folder or pypi:VERSION, or use --workspace. A "
                "repository is measured if its HEAD holds TorchRec, or names it or FBGEMM."
            )
        return self.resolve(revision)

    def log(self, *arguments: str) -> list[Commit]:
        """Lists commits by first parents only, as asv does, and oldest first."""
        layout = "--format=%H%x00%P%x00%at%x00%an%x00%s%x00%D"
        lines = self.text("log", "--first-parent", "--decorate=short", layout, *arguments, "--")
        rows = (line.split("\0") for line in reversed(lines.split("\n")) if line)
        return [
            Commit(id_, tuple(parents.split()), int(date), author, _cut(subject), _tags(refs))
            for id_, parents, date, author, subject, refs in rows
        ]

    def range(self, spec: str) -> list[Commit]:
        """Lists a range's commits. One that starts before the history starts at its beginning."""
        try:
            words = shlex.split(spec)
        except ValueError as error:
            raise UserError(
                f"The range {spec} cannot be read: {str(error).lower()}. Write it as OLDER..NEWER."
            ) from None
        if words == ["HEAD"]:
            words = ["HEAD^!"]  # As in asv.
        if len(words) == 1 and not words[0].startswith("-"):
            back = re.fullmatch(r"((.+)~\d+)\.\.([^.].*|)", words[0])
            if back and self.find(back[2]) and not self.find(back[1]):
                warn(f"The history does not reach back to {back[1]}, so all of it is used.")
                words = [back[3] or "HEAD"]
            for end in re.split(r"\.{2,3}", re.sub(r"\^([!@]|-\d*)$", "", words[0])):
                self.resolve_typed(end or "HEAD")
        elif self.instead_of:
            self.resolve_typed(spec)
        if not (commits := self.log(*words)):
            raise UserError(f"The range {spec} holds no commit. Write it as OLDER..NEWER.")
        return commits

    def with_baseline(self, commits: list[Commit]) -> list[Commit]:
        """Adds the parent of the first, so that the first can be blamed too."""
        return [*(self.commit(parent) for parent in commits[0].parents[:1]), *commits]

    def line(self, spec: str) -> list[Commit]:
        """Lists a range with its baseline. Here a revision, HEAD too, means all that led to it."""
        return self.with_baseline(self.range("HEAD^0" if spec == "HEAD" else spec))

    def merge_base(self, one: str, other: str) -> str:
        ends = self.resolve_typed(one), self.resolve_typed(other)
        try:
            return self.text("merge-base", *ends)
        except ProgramError:
            raise UserError(
                f"{one} and {other} share no commit here. If the clone is shallow, run "
                "`git fetch --unshallow` in it."
            ) from None

    @cached_property
    def usual_layout(self) -> Layout:
        """The layout, with the place that the package has at HEAD as the usual one."""
        with suppress(WhichPackage, ProgramError):
            if home := self.package_at("HEAD"):
                return replace(self.layout, usual=(home,))
        return self.layout

    def package_at(self, commit: str) -> str | None:
        """Finds the package's folder in a commit, which is given as its id or as HEAD."""
        if commit == "HEAD":
            return self._package_at(self.text("rev-parse", "--verify", "HEAD"), self.layout)
        return self._package_at(commit, self.usual_layout)

    def subfolder(self, commit: str) -> str:
        """Gives what stands before the package in a commit's paths: "", or as in "python/"."""
        with suppress(WhichPackage, ProgramError):
            if path := self.package_at(commit):
                real, package = CommitTree(self, commit).locate(path).path, self.project.package
                return (real if posixpath.basename(real) == package else path).removesuffix(package)
        return ""

    def _source(self, commit: Commit) -> Source:
        path, subfolder = self.package_at(commit.id), self.subfolder(commit.id)
        return commit_source(self, commit, self.project, path, subfolder)

    def _find_package(self, commit: str, layout: Layout) -> str | None:
        tree = CommitTree(self, commit)

        def is_package(path: str) -> bool:
            return tree.locate(f"{path}/__init__.py").kind is not Kind.MISSING

        where = f"{commit[:8]} of {self.name}"
        return layout.choose(is_package, partial(tree.paths_named, self.project.package), where)


def _cut(subject: str) -> str:
    if len(subject) <= LONGEST_SUBJECT:
        return subject
    return f"{subject[: LONGEST_SUBJECT - _SUBJECT_END - 3]}...{subject[-_SUBJECT_END:]}"


def _tags(decorations: str) -> tuple[str, ...]:
    return tuple(re.findall(r"tag: ([^,]+)", decorations))
