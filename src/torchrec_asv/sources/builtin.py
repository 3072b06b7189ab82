"""The two histories that are assembled from PyPI: TorchRec's releases, and the matched stacks."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from torchrec_asv.core.cache_folder import cache_dir, digest, exclusive
from torchrec_asv.core.console import say
from torchrec_asv.sources.git import fast_import_data, git
from torchrec_asv.sources.releases import RELEASES, Release
from torchrec_asv.stacks.table import MATCHED_STACKS

# A history whose commits hold this file runs each commit on the stack that it names.
STACK_FILE = "torchrec-asv-stack"
# Part of every commit's id.
ASSEMBLER = "torchrec-asv"


@dataclass(frozen=True)
class Entry:
    tag: str
    subject: str
    release: Release
    stack: str = ""


BUILT_IN = {
    "releases": [
        Entry(f"v{release.version}", f"TorchRec {release.version}", release)
        for release in RELEASES.values()
    ],
    "stacks": [
        Entry(
            f"stack-{name}",
            f"torch {spec.torch}, fbgemm {spec.fbgemm}, TorchRec {spec.torchrec}",
            RELEASES[spec.torchrec],
            name,
        )
        for name, spec in MATCHED_STACKS.items()
    ],
}


def built_in_repository(name: str) -> Path:
    entries = BUILT_IN[name]
    folder = cache_dir("histories") / f"{name}-{digest(entries)[:8]}.git"
    with exclusive(folder):
        if not folder.exists():
            say(f"Assembling the history of {len(entries)} {name} from PyPI, once.")
            assemble(entries, folder)
    return folder


def assemble(entries: list[Entry], folder: Path) -> None:
    """Makes a bare repository with one commit for each entry.

    Commit ids depend on the entries alone, so appending one leaves the others as they are.
    """
    with ThreadPoolExecutor(4) as downloads:
        trees = list(downloads.map(lambda entry: entry.release.files(), entries))
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    git(partial, "init", "--bare", "--template=", "--object-format=sha1", "--initial-branch=main")
    stream = b"".join(part for pair in zip(entries, trees, strict=True) for part in _commit(*pair))
    git(partial, "fast-import", "--quiet", stdin=stream)
    partial.rename(folder)


def _commit(entry: Entry, files: dict[str, bytes]) -> Iterator[bytes]:
    uploaded = int(datetime.fromisoformat(entry.release.uploaded).timestamp())
    yield f"commit refs/heads/main\nmark :1\ncommitter {ASSEMBLER} <> {uploaded} +0000\n".encode()
    yield fast_import_data(f"{entry.subject}\n".encode())
    yield b"deleteall\n"
    if entry.stack:
        files = {**files, STACK_FILE: f"{entry.stack}\n".encode()}
    for name, content in files.items():
        yield f"M 100644 inline {name}\n".encode() + fast_import_data(content)
    yield f"reset refs/tags/{entry.tag}\nfrom :1\n\n".encode()
