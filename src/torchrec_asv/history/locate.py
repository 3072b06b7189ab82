"""From the `repo` setting to a repository on this machine."""

import re
import shutil
from pathlib import Path

from torchrec_asv.core.cache import cache_dir, digest, exclusive
from torchrec_asv.core.console import say, warn
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.history.builtin import BUILT_IN, built_in_repository
from torchrec_asv.history.git import PACKAGE, Repository, git

BRANCHES = "refs/heads/*:refs/heads/*"


def is_url(repo: str) -> bool:
    return bool(re.match(r"\w[\w+.-]*://|[\w.-]+@[\w.-]+:", repo))


def without_credentials(repo: str) -> str:
    return re.sub(r"(?<=://)[^/@]*@", "", repo)


def open_history(repo: str, relative_to: Path, fetch: bool = True) -> Repository:
    if repo in BUILT_IN:
        return Repository(built_in_repository(repo))
    path = _mirror(repo, fetch) if is_url(repo) else relative_to / Path(repo).expanduser()
    repository = Repository(path.resolve())
    remedy = 'Set "repo" to a TorchRec clone, its URL, "releases" or "stacks".'
    if not ((path / ".git").exists() or (path / "objects").is_dir()):
        raise UserError(f"{repository.path} is not a git repository. {remedy}")
    repository.text("rev-parse", "--git-dir")  # Says why, where git distrusts the folder.
    if repository.read("HEAD", f"{PACKAGE}/__init__.py") is None:
        raise UserError(
            f"{without_credentials(repo)} is not TorchRec: its HEAD has no "
            f"{PACKAGE}/__init__.py. {remedy}"
        )
    return repository


def _mirror(url: str, fetch: bool) -> Path:
    folder = cache_dir("histories") / f"{digest(url)}.git"
    shown = without_credentials(url)
    with exclusive(folder):
        if not folder.exists():
            say(f"Cloning {shown}")
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            git(folder.parent, "clone", "--bare", "--quiet", "--", url, str(partial))
            partial.rename(folder)
        elif fetch:
            try:
                git(folder, "fetch", "--prune", "--tags", "-f", "origin", BRANCHES)
                _follow_default_branch(Repository(folder))
            except ProgramError as error:
                warn(f"Could not fetch {shown}, so the last copy is used: {error.complaint}")
    return folder


def _follow_default_branch(mirror: Repository) -> None:
    """A fetch leaves HEAD on the old name of a branch that was renamed."""
    if found := re.match(r"ref: (\S+)", mirror.text("ls-remote", "--symref", "origin", "HEAD")):
        mirror.text("symbolic-ref", "HEAD", found[1])
