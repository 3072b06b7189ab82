"""Keeping results on a branch of a remote. No checkout, index or local branch is touched."""

import io
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path

from torchrec_asv.core.cache import scratch_dir
from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.history.git import Repository, fast_import_data, git
from torchrec_asv.hosting.journal import JOURNAL_FILE
from torchrec_asv.hosting.merge import is_result_name, merge_results, result_files
from torchrec_asv.store.lock import lock_results

DEFAULT_BRANCH = "torchrec-asv-results"
PUSH_ATTEMPTS = 3


def repository_around(folder: Path) -> Path | None:
    """The folder need not exist yet."""
    return next((place for place in (folder, *folder.parents) if (place / ".git").exists()), None)


class ResultsBranch:
    """Git runs in the repository that holds the workspace, which has the credentials."""

    def __init__(self, workspace_root: Path, results: Path, remote: str, name: str) -> None:
        if not (holder := repository_around(workspace_root)):
            raise UserError(
                f"{workspace_root} is in no git repository, so there is no branch for its "
                "results. Run `git init` there, and add a remote."
            )
        self._repository = Repository(holder)
        self._results = results
        self._remote = remote
        self._name = name
        self._remote_ref = f"refs/heads/{name}"
        self._own_ref = f"refs/torchrec-asv/{name}"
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
        """Never forced: what another run pushed meanwhile is merged in first."""
        with lock_results(self._results):
            for _ in range(PUSH_ATTEMPTS):
                parent, published = self._pull()
                files = ((name, p.read_bytes()) for name, p in result_files(self._results).items())
                changed = {name: data for name, data in files if data != published.get(name)}
                if not changed:
                    return
                self._commit(parent, changed, subject)
                try:
                    self._repository.text(
                        "push", self._remote, f"{self._own_ref}:{self._remote_ref}"
                    )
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
        if self._remote_ref not in run("ls-remote", self._remote, self._remote_ref).split():
            return None, {}
        only_our_ref = "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap="
        run("fetch", *only_our_ref, self._remote, f"+{self._remote_ref}:{self._own_ref}")
        tip = self._repository.resolve(self._own_ref)
        if self._repository.read(tip, JOURNAL_FILE) is None:
            raise UserError(
                f"The branch {self._name} holds something other than results: it has no "
                f"{JOURNAL_FILE}. Name a new branch with --branch."
            )
        packed = git(self._repository.path, "archive", "--format=zip", "-0", tip)
        with zipfile.ZipFile(io.BytesIO(packed)) as archive, scratch_dir() as scratch:
            names = list(filter(is_result_name, archive.namelist()))
            archive.extractall(scratch / "results", names)
            merge_results(scratch / "results", self._results)
            return tip, {name: archive.read(name) for name in names}

    def _commit(self, parent: str | None, files: Mapping[str, bytes], subject: str) -> None:
        stream = [
            f"commit {self._own_ref}\n".encode(),
            b"committer torchrec-asv <> %d +0000\n" % time.time(),
            fast_import_data(f"{subject}\n".encode()),
            f"from {parent}\n".encode() if parent else b"",
            *(
                f"M 100644 inline {name}\n".encode() + fast_import_data(files[name])
                for name in files
            ),
        ]
        git(self._repository.path, "fast-import", "--quiet", "--force", stdin=b"".join(stream))
