"""A commit's package as a source, with the content that a checkout would give its files."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath

from torchrec_asv.core.cache_folder import digest, scratch_dir
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.core.records import Commit
from torchrec_asv.project import Project
from torchrec_asv.sources.commit_tree import CommitTree, Entry, Kind, Listing
from torchrec_asv.sources.git import GitFolder
from torchrec_asv.sources.source import Source, lfs_pointers, read_files, require_present, zip_files

# The index is a temporary one, so nothing that a clone does for its own index may happen.
_OWN_INDEX = {
    "core.splitIndex": "false",
    "core.sparseCheckout": "false",
    "core.fsmonitor": "",
    "core.hooksPath": "/dev/null",
}
_IMPORTABLE = re.compile(r"(.*/)?\w+(\.py)?")


def commit_source(
    repository: GitFolder, commit: Commit, project: Project, path: str | None, subfolder: str
) -> Source:
    """Lists the package at `path` now, and reads its files when they are needed."""
    tree = CommitTree(repository, commit.id)
    origin = f"{commit.subject} (in {repository.name})"
    if not path:
        reason = f"it has no package `{project.package}`"
        return Source(digest(reason), commit.label, _failing(project, reason), origin)
    folder, listing = tree.locate(path), tree.list_folder(path, project.package)
    if subfolder:
        origin = f"{commit.subject} (in {repository.name}, at {subfolder}{project.package})"
    for name, entry in listing.beyond.items():
        if entry.kind is Kind.OUTSIDE and _IMPORTABLE.fullmatch(name):
            reason = f"{name} is a link that leaves the repository, so no commit holds its code"
            return Source(
                digest(reason), commit.label, _failing(project, reason), origin, subfolder, reason
            )
    # A folder's id covers its files, and not what its links lead to.
    ids = sorted((name, entry.id) for name, entry in listing.files.items())
    key = digest(folder.id, ids) if listing.mounts[1:] else folder.id[:16]
    archive = partial(_archive, repository, commit, path, project.package)
    return Source(key, commit.label, archive, origin, subfolder)


def _failing(project: Project, reason: str) -> Callable[[], bytes]:
    """Makes the archive of a package that raises the reason.

    A history records such a commit as one that cannot be imported, and goes on.
    """
    return partial(zip_files, {project.init_file: f"raise OSError({reason!r})\n".encode()})


# Each lane asks for the same commit at about the same time.
@lru_cache(maxsize=3)
def _archive(repository: GitFolder, commit: Commit, path: str, package: str) -> bytes:
    tree = CommitTree(repository, commit.id)
    files, absent = checked_out(repository, commit, tree, tree.list_folder(path, package))
    require_present(files, absent, f"{commit.label} of {repository.name}")
    return zip_files(files)


def checked_out(
    repository: GitFolder, commit: Commit, tree: CommitTree, listing: Listing
) -> tuple[dict[str, bytes], dict[str, str]]:
    """Reads the listed files. It also says what is wrong with each that is not really there."""
    above = {folder for _, real in listing.mounts for folder in PurePosixPath(real).parents}
    attributes = [tree.locate(f"{folder}/.gitattributes") for folder in above]
    by_holder: dict[GitFolder, set[Entry]] = defaultdict(set)
    for entry in (*listing.files.values(), *attributes):
        if entry.kind is Kind.FILE:
            by_holder[entry.holder].add(entry)
    with scratch_dir() as scratch:
        top = scratch / "files"
        top.mkdir()
        for number, (holder, entries) in enumerate(by_holder.items()):
            try:
                _check_out(holder, entries, top, scratch / f"index{number}")
            except ProgramError as error:
                raise UserError(
                    f"Could not check {commit.label} of {holder.name} out into {scratch.parent}: "
                    f"{error.complaint}. That needs room there, the clone's filters, and for a "
                    "partial clone its remote."
                ) from None
        where = f"{commit.label} of {repository.name}"
        files = read_files({name: top / e.path for name, e in listing.files.items()}, where)
    remedy = "is a submodule that is not fetched. In a clone, run `git submodule update --init`"
    submodules = {name: remedy for name, e in listing.beyond.items() if e.kind is Kind.SUBMODULE}
    return files, submodules | lfs_pointers(files)


def _check_out(holder: GitFolder, entries: Iterable[Entry], top: Path, index: Path) -> None:
    """Writes the entries below `top`.

    Git writes the files, since only it knows their line endings, encodings and filters.
    """
    variables = {"GIT_WORK_TREE": str(top), "GIT_INDEX_FILE": str(index)}
    run = partial(holder.run, variables=variables, config=_OWN_INDEX)
    rows = "".join(f"100644 {entry.id}\t{entry.path}\0" for entry in entries)
    run("update-index", "-z", "--index-info", stdin=rows.encode())
    if holder.is_partial:
        # A diff fetches all that it lacks at once, where a checkout would ask for each file.
        nothing = holder.text("hash-object", "-t", "tree", "--stdin")
        run("diff-index", "--cached", "--shortstat", nothing)
    run("checkout-index", "--all")
