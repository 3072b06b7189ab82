"""Replacing a site only once the new one is complete, and only the files that we wrote."""

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchrec_asv.core.cache_folder import exclusive
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.interrupts import on_interrupt

# Inside the site's folder, which may be a mount point, and which git already ignores.
WORK_FOLDER = ".publish"
_MANIFEST = Path(WORK_FOLDER, "files.txt")
ASV_INFO = "info.json"


@contextmanager
def staged(html: Path) -> Iterator[Path]:
    """Gives an empty folder, whose files move into `html` if the block ends well."""
    work = html / WORK_FOLDER
    stage = work / "stage"
    try:
        work.mkdir(parents=True, exist_ok=True)
        with exclusive(stage):
            try:
                shutil.rmtree(stage, ignore_errors=True)
                stage.mkdir()
                yield stage
                _move_in(stage, html)
            finally:
                shutil.rmtree(stage, ignore_errors=True)
    except OSError as error:
        raise UserError(
            f"Could not publish to {html}: {error}. The site that was there is whole."
        ) from None


def published_files(html: Path) -> set[Path]:
    """Returns the files that the last publish wrote there, by its own list."""
    manifest = html / _MANIFEST
    if not manifest.exists():
        return set()
    listed = map(Path, manifest.read_text("utf-8").splitlines())
    return {name for name in listed if not name.is_absolute() and ".." not in name.parts}


def _foreign_files(html: Path, names: set[Path]) -> set[Path]:
    """Returns those of the names that a file of the user's has taken.

    A site that asv alone wrote, or a checkout of a published one, has no list. It is taken over.
    """
    info = html / ASV_INFO
    if not (html / _MANIFEST).exists() and info.is_file() and is_asvs_info(info.read_bytes()):
        return set()
    return {name for name in names - published_files(html) if os.path.lexists(html / name)}


def is_asvs_info(content: bytes) -> bool:
    return b'"asv-version"' in content


def _move_in(stage: Path, html: Path) -> None:
    """Moves the staged files into the site, and removes the stale ones.

    Data goes before the pages that load it, and what is stale goes last. So even after `kill -9`
    in this last step, every page is whole and finds its data.
    """
    fresh = {path.relative_to(stage) for path in stage.rglob("*") if path.is_file()}
    if taken := sorted(_foreign_files(html, fresh)):
        others = f" and {len(taken) - 1} more" if len(taken) > 1 else ""
        raise UserError(
            f"Nothing was published, because the site would replace {html / taken[0]}{others}, "
            "which no publish wrote. Move that away, or choose another folder with `html_dir` in "
            "asv.conf.json."
        )
    manifest, stale = html / _MANIFEST, published_files(html) - fresh
    # All that needs room on the disk comes before the first file is replaced.
    for name in fresh:
        (html / name).parent.mkdir(parents=True, exist_ok=True)
    during, after = stage / ".during", stage / ".after"
    during.write_text("".join(f"{name}\n" for name in sorted(fresh | stale)), "utf-8")
    after.write_text("".join(f"{name}\n" for name in sorted(fresh)), "utf-8")
    with on_interrupt(signal.SIG_IGN):  # Ctrl-C now comes too late to stop the publish.
        during.replace(manifest)
        for name in sorted(fresh, key=lambda name: (name.suffix == ".html", -len(name.parts))):
            (stage / name).replace(html / name)
        for name in stale:
            with suppress(OSError):  # It is gone already, or its folder holds other files.
                (html / name).unlink()
                for folder in name.parents[:-1]:
                    (html / folder).rmdir()
        after.replace(manifest)
