"""Reading a git repository. Nothing here changes a user's clone."""

import os
import re
import shlex
from functools import cache, partial
from pathlib import Path

from torchrec_asv.core.console import warn
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import ProgramError, run_program
from torchrec_asv.core.records import Commit
from torchrec_asv.history.source import Source, source_from_files

PACKAGE = "torchrec"
# A git hook sets these, and they would win over `-C`.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    env = {name: value for name, value in os.environ.items() if name not in _REDIRECTS}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    command = ["git", "-C", str(folder), "-c", "log.showSignature=false", *arguments]
    return run_program(command, f"run `git {arguments[0]}` in {folder}", stdin, env)


def fast_import_data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)


class Repository:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.source = cache(self._source)

    def text(self, *arguments: str) -> str:
        return git(self.path, *arguments).decode(errors="replace").strip("\n")

    def commit(self, revision: str) -> Commit:
        return self.log("-1", self.resolve(revision))[0]

    def find(self, revision: str) -> str | None:
        try:
            return self.text("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except ProgramError:
            return None

    def resolve(self, revision: str) -> str:
        if found := self.find(revision):
            return found
        shallow = self.text("rev-parse", "--is-shallow-repository") == "true"
        remedy = (
            "The clone is shallow: run `git fetch --unshallow` in it."
            if shallow
            else "Check its spelling, or fetch it."
        )
        raise UserError(f"Unknown revision {revision!r} in {self.path}. {remedy}")

    def log(self, *arguments: str) -> list[Commit]:
        """First parents only, as in asv, and oldest first."""
        layout = "--format=%H%x00%P%x00%at%x00%an%x00%s%x00%D"
        lines = self.text("log", "--first-parent", "--decorate=short", layout, *arguments, "--")
        rows = (line.split("\0") for line in reversed(lines.split("\n")) if line)
        return [
            Commit(id_, tuple(parents.split()), int(date), author, subject, _tags(refs))
            for id_, parents, date, author, subject, refs in rows
        ]

    def range(self, spec: str) -> list[Commit]:
        """The commits of a range. One that starts before the history starts at its beginning."""
        words = shlex.split(spec)
        if words == ["HEAD"]:
            words = ["HEAD^!"]  # As in asv.
        elif len(words) == 1 and not words[0].startswith("-"):
            back = re.fullmatch(r"((.+)~\d+)\.\.([^.].*|)", words[0])
            if back and self.find(back[2]) and not self.find(back[1]):
                warn(f"The history does not reach back to {back[1]}, so all of it is used.")
                words = [back[3] or "HEAD"]
            for end in filter(None, re.split(r"\.{2,3}|\^[!@]$|\^-\d*$", words[0])):
                self.resolve(end)
        if not (commits := self.log(*words)):
            raise UserError(f"The range {spec} holds no commit. Write it as OLDER..NEWER.")
        return commits

    def with_baseline(self, commits: list[Commit]) -> list[Commit]:
        """With the parent of the first, so that the first can be blamed too."""
        return [*(self.commit(parent) for parent in commits[0].parents[:1]), *commits]

    def line(self, spec: str) -> list[Commit]:
        """A range with its baseline. Here a revision, HEAD too, means all that led to it."""
        return self.with_baseline(self.log("HEAD") if spec == "HEAD" else self.range(spec))

    def merge_base(self, one: str, other: str) -> str:
        ends = self.resolve(one), self.resolve(other)
        try:
            return self.text("merge-base", *ends)
        except ProgramError:
            raise UserError(
                f"{one} and {other} share no commit here. If the clone is shallow, run "
                "`git fetch --unshallow` in it."
            ) from None

    def read(self, commit: str, path: str) -> bytes | None:
        try:
            return git(self.path, "cat-file", "blob", f"{commit}:{path}")
        except ProgramError:
            return None

    def blobs(self, commit: str) -> dict[str, str]:
        """The object id of each file of the package."""
        rows = self.text("ls-tree", "-r", "-z", commit, "--", PACKAGE).split("\0")
        return {row.split("\t")[1]: row.split()[2] for row in rows if row}

    def _source(self, commit: Commit) -> Source:
        entry = self.text("ls-tree", commit.id, "--", PACKAGE).split()
        if not entry:
            return source_from_files(commit.label, {})
        options = ["archive", "--format=zip", "-0", f"--prefix={PACKAGE}/", entry[2]]
        return Source(entry[2][:16], commit.label, partial(git, self.path, *options))


def _tags(decorations: str) -> tuple[str, ...]:
    return tuple(re.findall(r"tag: ([^,]+)", decorations))
