"""Running git, and reading a repository's objects. Nothing here changes a user's clone."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path

from torchrec_asv.core.programs import ProgramError, run_program

# A git hook sets some of these, and they would win over `-C`. The others change what a path means.
_REDIRECTS = re.compile(r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|\w+_PATHSPECS)")
CONFIG = {
    "log.showSignature": "false",
    "i18n.logOutputEncoding": "UTF-8",
    # `explicit` guards against a repository that git finds by itself. Each of ours is named.
    "safe.bareRepository": "all",
    # In the background, git's housekeeping would be ended halfway.
    "gc.autoDetach": "false",
    "maintenance.autoDetach": "false",
}
# These may run for long, or wait for another machine. The rest soon end by themselves.
_LASTING = "clone", "fetch", "push", "ls-remote", "fast-import", "checkout-index", "diff-index"


def _environment() -> dict[str, str]:
    """Gives variables under which git stays in its folder, asks nothing and speaks English."""
    kept = {name: value for name, value in os.environ.items() if not _REDIRECTS.fullmatch(name)}
    return kept | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LANGUAGE": "en"}


def git(
    folder: Path,
    *arguments: str,
    stdin: bytes = b"",
    variables: Mapping[str, str] = {},
    config: Mapping[str, str] = {},
) -> bytes:
    options = [word for item in {**CONFIG, **config}.items() for word in ("-c", "=".join(item))]
    command = ["git", "-C", str(folder), *options, *arguments]
    doing = f"run `git {arguments[0]}` in {folder}"
    env = {**_environment(), **variables}
    try:
        return run_program(command, doing, stdin, env, is_brief=arguments[0] not in _LASTING)
    except ProgramError as error:
        # Git gives this remedy some lines below its complaint.
        if remedy := re.search(r"git config --global --add safe\.directory .*", error.stderr):
            error.complaint += f". If you trust it, run: {remedy[0]}"
        raise


def fast_import_data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)


class GitFolder:
    """A git repository on this machine, and the objects in it. `name` is for readers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        self.run = partial(git, path)
        self.blob = lru_cache(1024)(partial(git, path, "cat-file", "blob"))
        self.submodule = cache(self._submodule)

    def text(self, *arguments: str) -> str:
        return self.run(*arguments).decode(errors="replace").strip("\n")

    def find(self, revision: str) -> str | None:
        try:
            return self.text("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except ProgramError:
            return None

    def read(self, commit: str, path: str) -> bytes | None:
        """Reads a file as it is stored. `path` starts at the repository's top."""
        try:
            return self.run("cat-file", "blob", f"{commit}:{path}")
        except ProgramError:
            return None

    @cached_property
    def is_partial(self) -> bool:
        """Whether git fetches a file's content only when it is needed."""
        with suppress(ProgramError):
            return bool(self.text("config", "--get-regexp", r"\.(promisor|partialclone)$"))
        return False

    def _submodule(self, path: str, commit: str) -> "GitFolder | None":
        """Finds the submodule's repository, if it is on this machine and has the commit."""
        common = self.path / self.text("rev-parse", "--git-common-dir")
        places = filter(is_repository, (self.path / path, common / "modules" / path))
        return next((found for found in map(GitFolder, places) if found.find(commit)), None)


def is_repository(folder: Path) -> bool:
    """Says whether a folder is the top of a clone, or a bare repository."""
    is_bare = os.path.isdir(folder / "objects") and os.path.isfile(folder / "HEAD")
    return is_bare or os.path.exists(folder / ".git")
