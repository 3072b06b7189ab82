"""The site on the branch gh-pages, where it replaces only what an earlier publish put there."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from torchrec_asv.core.cache_folder import scratch_dir
from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.site.staging import ASV_INFO, WORK_FOLDER, is_asvs_info
from torchrec_asv.sources.checkout import repository_around
from torchrec_asv.sources.git import GitFolder, git

BRANCH, REMOTE = "gh-pages", "origin"
# On the branch, this lists the files that the last publish put there.
MANIFEST = ".published"
_REF = f"refs/heads/{BRANCH}"

# Each file's mode and blob, as git writes them, by the file's name.
Files = dict[str, str]


class PagesBranch:
    """The branch gh-pages, which is written without touching a checkout or its index.

    With `with_remote`, it is fetched first and pushed afterwards.
    """

    def __init__(self, workspace_root: Path, with_remote: bool) -> None:
        if not (holder := repository_around(workspace_root)):
            raise UserError(
                f"{workspace_root} is in no git repository, so there is no branch for its site. "
                "Run `git init` there."
            )
        self._repository = GitFolder(holder)
        self._with_remote = with_remote

    def update(self, html: Path, rewrite: bool) -> None:
        """Commits the site to the branch. With `rewrite`, the branch keeps only that commit."""
        run = self._repository.text
        remote = self._remote_tip()
        tips = list(filter(None, [self._repository.find(_REF), remote]))
        parents = run("merge-base", "--independent", *tips).split() if tips else []
        with scratch_dir() as scratch:
            site = self._stored_site(html.absolute(), scratch)
            tree = self._write_tree(self._others_files(parents, site) | site, scratch)
        if rewrite:
            parents = []
        if len(parents) == 1 and run("rev-parse", f"{parents[0]}^{{tree}}") == tree:
            commit = parents[0]
        else:
            options = (word for parent in parents for word in ("-p", parent))
            commit = run("commit-tree", *options, "-m", "Generated from sources", tree)
        run("branch", "--force", BRANCH, commit)
        say(f"Committed the site to {BRANCH}.")
        if self._with_remote:
            lease = [f"--force-with-lease={_REF}:{remote or ''}"] if rewrite else []
            run("push", *lease, REMOTE, f"{_REF}:{_REF}")
            say(f"Pushed {BRANCH} to {REMOTE}.")

    def _remote_tip(self) -> str | None:
        run = self._repository.text
        if not self._with_remote or REMOTE not in run("remote").split():
            return self._repository.find(f"refs/remotes/{REMOTE}/{BRANCH}")
        if not run("ls-remote", REMOTE, _REF):
            return None
        run("fetch", "--no-tags", REMOTE, _REF)
        return self._repository.find("FETCH_HEAD")

    def _stored_site(self, html: Path, scratch: Path) -> Files:
        """Writes the blobs of all that the folder holds, such as a CNAME, and of their list."""
        (html / ".nojekyll").touch()
        named = {str(path.relative_to(html)): path for path in html.rglob("*") if path.is_file()}
        left_out = WORK_FOLDER, MANIFEST, ".git", ".gitignore"
        paths = {name: path for name, path in named.items() if name.split("/")[0] not in left_out}
        (scratch / MANIFEST).write_bytes(b"".join(os.fsencode(f"{n}\n") for n in sorted(paths)))
        paths[MANIFEST] = scratch / MANIFEST
        listed = b"".join(bytes(path) + b"\n" for path in paths.values())
        blobs = self._git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=listed)
        return {name: f"100644 blob {id_}" for name, id_ in zip(paths, blobs.split(), strict=True)}

    def _others_files(self, commits: list[str], site: Files) -> Files:
        """Returns the files that no publish put there. Refuses a site that would replace one."""
        kept: Files = {}
        for commit in commits:
            rows = self._git("ls-tree", "-r", "-z", commit).split("\0")[:-1]
            files = {name: entry for entry, name in (row.split("\t", 1) for row in rows)}
            for name in files.keys() - self._published(commit, site):
                if kept.setdefault(name, files[name]) != files[name]:
                    raise UserError(
                        f"{BRANCH} and {REMOTE}/{BRANCH} differ in {name}. Merge them first."
                    )
        if taken := _in_the_way(kept, site):
            raise UserError(
                f"Nothing was committed, because the site would replace {taken[0]} on {BRANCH}, "
                "which no publish wrote. Move that away, or run `asv publish -o DIR` with a "
                "folder in a checkout of the branch."
            )
        return kept

    def _published(self, commit: str, site: Files) -> set[str]:
        """Returns the names of the files that a publish put into the commit.

        A site that asv alone wrote has no list. Its files are replaced, and none is removed.
        """
        if (listed := self._repository.read(commit, MANIFEST)) is not None:
            return {MANIFEST, *os.fsdecode(listed).splitlines()}
        if is_asvs_info(self._repository.read(commit, ASV_INFO) or b""):
            return set(site)
        return {".nojekyll"}

    def _write_tree(self, files: Files, scratch: Path) -> str:
        index = {"GIT_INDEX_FILE": str(scratch / "index")}
        rows = b"".join(os.fsencode(f"{entry}\t{name}\0") for name, entry in files.items())
        self._git("update-index", "-z", "--index-info", stdin=rows, variables=index)
        return self._git("write-tree", variables=index).strip()

    def _git(self, *arguments: str, stdin: bytes = b"", variables: Mapping[str, str] = {}) -> str:
        return os.fsdecode(git(self._repository.path, *arguments, stdin=stdin, variables=variables))


def _in_the_way(kept: Files, site: Files) -> list[str]:
    """Lists the kept files whose name, or whose folder's name, the site needs for itself."""
    folders = {str(folder) for name in site for folder in PurePosixPath(name).parents}
    return sorted(
        name
        for name, entry in kept.items()
        if site.get(name, entry) != entry
        or name in folders
        or any(str(folder) in site for folder in PurePosixPath(name).parents)
    )
