"""Replacing a site only once the new one is complete, and only the files that we wrote."""

import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchrec_asv.core.cache import exclusive
from torchrec_asv.core.errors import UserError

# Inside the site's folder, which may be a mount point, and which git already ignores.
WORK_FOLDER = ".publish"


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
                _move_in(stage, html, work / "files.txt")
            finally:
                shutil.rmtree(stage, ignore_errors=True)
    except OSError as error:
        raise UserError(
            f"Could not publish to {html}: {error}. The site that was there is whole."
        ) from None


def _move_in(stage: Path, html: Path, manifest: Path) -> None:
    """Data goes before the pages that load it, and what is stale goes last.

    So even after `kill -9` in this last step, every page is whole and finds its data.
    """
    fresh = {path.relative_to(stage) for path in stage.rglob("*") if path.is_file()}
    listed = map(Path, manifest.read_text("utf-8").splitlines() if manifest.exists() else ())
    stale = {name for name in listed if not name.is_absolute() and ".." not in name.parts} - fresh
    # All that needs room on the disk comes before the first file is replaced.
    for name in fresh:
        (html / name).parent.mkdir(parents=True, exist_ok=True)
    during, after = stage / ".during", stage / ".after"
    during.write_text("".join(f"{name}\n" for name in sorted(fresh | stale)), "utf-8")
    after.write_text("".join(f"{name}\n" for name in sorted(fresh)), "utf-8")
    with _uninterrupted():
        during.replace(manifest)
        for name in sorted(fresh, key=lambda name: (name.suffix == ".html", -len(name.parts))):
            (stage / name).replace(html / name)
        for name in stale:
            with suppress(OSError):  # It is gone already, or its folder holds other files.
                (html / name).unlink()
                for folder in name.parents[:-1]:
                    (html / folder).rmdir()
        after.replace(manifest)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A Ctrl-C now comes too late to stop the publish."""
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
