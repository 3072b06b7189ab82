"""From the `repo` setting to a repository on this machine."""

import re
import shutil
from pathlib import Path

from torchrec_asv.core.cache_folder import cache_dir, digest, exclusive
from torchrec_asv.core.console import say, warn
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.core.progress import progress
from torchrec_asv.sources.builtin import BUILT_IN, built_in_repository
from torchrec_asv.sources.checkout import repository_around
from torchrec_asv.sources.git import GitFolder, git, is_repository
from torchrec_asv.sources.layout import Layout
from torchrec_asv.sources.own_code import uses_the_libraries
from torchrec_asv.sources.repository import Repository

BRANCHES = "refs/heads/*:refs/heads/*"
# What git, curl and ssh say where the host cannot be reached at all.
_OFFLINE = re.compile(
    r"could(n't| not) resolve (host|proxy)|unable to look up|network is unreachable"
    r"|(failed|unable) to connect to|couldn't connect to server|connect to host \S+ port"
    r"|(resolving|connection|operation) timed out",
    re.IGNORECASE,
)
_LEFTOVERS = (
    *("*.lock", "gc.pid", "refs/**/*.lock", "reftable/*.lock"),
    *("objects/*.lock", "objects/info/**/*.lock", "objects/*/tmp_*", "objects/pack/*.keep"),
)


def is_url(repo: str) -> bool:
    return bool(re.match(r"\w[\w+.-]*://|[\w.-]+@[\w.-]+:", repo))


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/@]*@", "", text)


def open_history(
    repo: str,
    relative_to: Path,
    layout: Layout,
    fetch: bool = True,
    needs_latest: bool = False,
) -> Repository:
    """Opens the repository that `repo` names.

    Offline, a URL's last copy will do, unless the caller `needs_latest`.
    """
    if repo in BUILT_IN:
        return Repository(built_in_repository(repo), name=f"the history of PyPI's {repo}")
    path = (
        _mirror(repo, fetch, needs_latest)
        if is_url(repo)
        else relative_to / Path(repo).expanduser()
    )
    name = without_credentials(repo) if is_url(repo) else ""
    repository = Repository(path.resolve(), layout, name)
    remedy = 'Set "repo" to a clone, its URL, "releases" or "stacks".'
    # The second test also says why, where git distrusts the folder.
    if not is_repository(path) or repository.text("rev-parse", "--show-prefix"):
        if path.is_dir() and (top := repository_around(repository.path.parent)):
            remedy += f" If you mean {top}, name that: the package is found in any subfolder."
        raise UserError(f"{repository.path} is not a git repository. {remedy}")
    is_torchrec = repository.find("HEAD") and repository.package_at("HEAD")
    if not (is_torchrec or uses_the_libraries(repository)):
        raise UserError(
            f"{repository.name} is not TorchRec and does not use it: its HEAD has no "
            f"{layout.project.init_file}, and names neither TorchRec nor FBGEMM. {remedy}"
        )
    return repository


def _mirror(url: str, fetch: bool, needs_latest: bool) -> Path:
    folder = cache_dir("histories") / f"{digest(url)}.git"
    shown = without_credentials(url)
    with exclusive(folder):
        is_new = not folder.exists()
        try:
            if is_new:
                say(f"Cloning {shown}")
                with progress("Cloning"):
                    _clone(url, folder)
            elif fetch:
                with progress("Fetching"):
                    _fetch(url, folder)
        except ProgramError as error:
            cause = without_credentials(error.complaint).rstrip(".")
            if is_new:
                raise UserError(
                    f"Could not clone {shown}: {cause}. Check the URL, the network and your access."
                ) from None
            if not _OFFLINE.search(error.stderr):
                raise UserError(
                    f"Could not fetch {shown}: {cause}. Check the URL and your access. If the copy "
                    f"in {folder} is damaged, delete it."
                ) from None
            if needs_latest:
                raise UserError(
                    f"Could not fetch {shown}: {cause}. Its new commits are unknown, so nothing "
                    "was measured. Check the URL and the network."
                ) from None
            warn(f"Could not fetch {shown}, so the last copy is used: {cause}")
    return folder


def _clone(url: str, folder: Path) -> None:
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    git(folder.parent, "clone", "--bare", "--quiet", "--", url, str(partial))
    partial.rename(folder)


def _fetch(url: str, folder: Path) -> None:
    # Only the holder of our lock writes here, so these are from a fetch that was killed.
    for leftover in [path for pattern in _LEFTOVERS for path in folder.glob(pattern)]:
        leftover.unlink()
    git(folder, "fetch", "--prune", "--tags", "-f", "--", url, BRANCHES)
    # A fetch leaves HEAD on the old name of a branch that was renamed.
    mirror = GitFolder(folder)
    if found := re.match(r"ref: (\S+)", mirror.text("ls-remote", "--symref", "--", url, "HEAD")):
        mirror.text("symbolic-ref", "HEAD", found[1])
