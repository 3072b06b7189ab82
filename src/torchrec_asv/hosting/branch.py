"""Keeping results on a branch of a remote. No checkout, index or local ref is touched.

A kill while git writes a ref would leave its lock behind, so commits are known by their ids alone.
"""

import io
import os
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path

from torchrec_asv.core.cache_folder import scratch_dir
from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.hosting.journal import JOURNAL_FILE
from torchrec_asv.hosting.merge import is_result_name, merge_results, result_files
from torchrec_asv.results.lock import lock_results
from torchrec_asv.sources.checkout import repository_around
from torchrec_asv.sources.git import GitFolder, fast_import_data, git

DEFAULT_BRANCH = "torchrec-asv-results"
PUSH_ATTEMPTS = 3
_ONLY_OBJECTS = (
    *("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"),
    *("--no-auto-gc", "--refmap="),
)


class ResultsBranch:
    """The branch of results. Git runs in the workspace's repository, which has the credentials."""

    def __init__(self, workspace_root: Path, results: Path, remote: str, name: str) -> None:
        if not (holder := repository_around(workspace_root)):
            raise UserError(
                f"{workspace_root} is in no git repository, so there is no branch for its "
                "results. Run `git init` there, and add a remote."
            )
        self._repository = GitFolder(holder)
        self._results = results
        self._remote = remote
        self._name = name
        self._remote_ref = f"refs/heads/{name}"
        if remote not in self._repository.text("remote").split("\n"):
            raise UserError(
                f"{holder} has no remote {remote!r}. Add it, or name one with --remote."
            )
        try:
            self._repository.text("check-ref-format", self._remote_ref)
        except ProgramError:
            raise UserError(f"Git allows no branch named {name!r}. Change --branch.") from None

    def restore(self) -> None:
        with lock_results(self._results):
            self._pull()

    def push(self, subject: str) -> None:
        """Pushes the results, never by force: what another run pushed is merged in first."""
        with lock_results(self._results):
            for _ in range(PUSH_ATTEMPTS):
                parent, published = self._pull()
                files = ((name, p.read_bytes()) for name, p in result_files(self._results).items())
                changed = {name: data for name, data in files if data != published.get(name)}
                if not changed:
                    return
                commit = self._commit(parent, changed, subject)
                try:
                    self._repository.text("push", self._remote, f"{commit}:{self._remote_ref}")
                except ProgramError as error:
                    complaint = error.complaint
                else:
                    say(f"Pushed to {self._name}: {subject}")
                    return
        raise UserError(
            f"Could not push {self._name} ({complaint}). The results are still in "
            f"{self._results}: allow the push, and run `torchrec-asv nightly --only report`."
        )

    def _pull(self) -> tuple[str | None, dict[str, bytes]]:
        """Merges the branch into the results. Returns its tip and its files."""
        run = self._repository.text
        rows = map(str.split, run("ls-remote", self._remote, self._remote_ref).splitlines())
        if not (tip := next((id_ for id_, ref in rows if ref == self._remote_ref), None)):
            return None, {}
        run("fetch", *_ONLY_OBJECTS, self._remote, self._remote_ref)
        if self._repository.read(tip, JOURNAL_FILE) is None:
            raise UserError(
                f"The branch {self._name} holds something other than results: it has no "
                f"{JOURNAL_FILE}. Name a new branch with --branch."
            )
        # The bytes as they are stored, whatever the user's git does to the ends of lines.
        as_stored = {"core.autocrlf": "false", "core.attributesFile": os.devnull}
        packed = git(self._repository.path, "archive", "--format=zip", "-0", tip, config=as_stored)
        with zipfile.ZipFile(io.BytesIO(packed)) as archive, scratch_dir() as scratch:
            names = list(filter(is_result_name, archive.namelist()))
            archive.extractall(scratch / "results", names)
            merge_results(scratch / "results", self._results)
            return tip, {name: archive.read(name) for name in names}

    def _commit(self, parent: str | None, files: Mapping[str, bytes], subject: str) -> str:
        """Writes a commit, and returns its id. fast-import writes no ref that was reset."""
        stream = [
            b"commit refs/torchrec-asv/unwritten\nmark :1\n",
            b"committer torchrec-asv <> %d +0000\n" % time.time(),
            fast_import_data(f"{subject}\n".encode()),
            f"from {parent}\n".encode() if parent else b"",
            *(
                f"M 100644 inline {name}\n".encode() + fast_import_data(files[name])
                for name in files
            ),
            b"\nget-mark :1\nreset refs/torchrec-asv/unwritten\n",
        ]
        id_ = git(self._repository.path, "fast-import", "--quiet", stdin=b"".join(stream))
        return id_.decode().strip()
