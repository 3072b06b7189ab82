"""Working trees: the one that the user stands in, and any folder that is named as a target."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.project import Project
from torchrec_asv.sources.layout import Layout, WhichPackage
from torchrec_asv.sources.repository import Repository
from torchrec_asv.sources.source import (
    Source,
    lfs_pointers,
    read_package,
    require_present,
    source_from_files,
)


@dataclass(frozen=True)
class Checkout:
    """A folder with a project's source.

    `clone` is None where no repository tracks the package.
    `around` is the folder that holds the package, where the user stands in or beside that.
    """

    project: Project
    top: Path
    clone: Repository | None
    around: Path | None = None

    @property
    def folder(self) -> Path:
        """The folder that holds the package."""
        if not (clone := self.clone):
            return self.top
        if self.around and not clone.layout.named:
            return self.around

        def search() -> list[str]:
            pattern = f":(glob)**/{self.project.init_file}"
            files = clone.text("ls-files", "-z", "-co", "--exclude-standard", pattern)
            return list({os.path.dirname(file) for file in files.split("\0") if file})

        where = f"The working tree of {self.top}"
        if found := clone.usual_layout.choose(lambda p: _is_package(self.top / p), search, where):
            return (self.top / found).parent
        raise UserError(
            f"{where} holds no {self.project.init_file}. Check it out, or name a commit."
        )

    def source(self) -> Source:
        """Takes a snapshot, so that an edit during the run changes nothing."""
        folder, package = self.folder, self.project.package
        files = read_package(folder / package, package, self.top)
        origin, subfolder, absent = "A folder", "", lfs_pointers(files)
        if self.clone and self.clone.find("HEAD"):
            subfolder = f"{folder.relative_to(self.top)}/".removeprefix("./")
            tracked = _tracked(self.clone, subfolder + package)
            kind = "The working tree of" if tracked else "An untracked folder in"
            origin = f"{kind} {self.top}, on {self.clone.commit('HEAD')}"
            absent |= _not_checked_out(tracked, self.top, subfolder)
        require_present(files, absent, str(folder))
        return replace(source_from_files(str(folder), files), origin=origin, subfolder=subfolder)


def repository_around(folder: Path) -> Path | None:
    """Finds the top of the nearest clone. The folder need not exist yet."""
    return next((place for place in (folder, *folder.parents) if (place / ".git").exists()), None)


def checkout_around(start: Path, layout: Layout) -> Checkout | None:
    """Finds the nearest checkout of the project at or above a folder."""
    project = layout.project
    for folder in (start, *start.parents):
        if _is_package(package := folder / project.package):
            top = repository_around(folder) or folder
            # Of several copies, the one that the user stands in is meant.
            clone = _clone_at(top, replace(layout, first=(str(package.relative_to(top)),)))
            return Checkout(project, top if clone else folder, clone, folder)
        if clone := _clone_at(folder, layout):
            return Checkout(project, folder, clone)
    return None


def source_from_folder(folder: Path, layout: Layout) -> Source:
    """Reads the package itself, the folder that holds it, or the top of a clone."""
    project = layout.project
    is_inside = folder.name == project.package and _is_package(folder)
    holder = folder.parent if is_inside else folder
    checkout = checkout_around(holder, layout)
    if checkout and checkout.around == holder and (holder != checkout.top or not checkout.clone):
        checkout = checkout_around(holder, Layout(project))  # The path says more than the setting.
    if not checkout or holder not in (checkout.top, checkout.around):
        raise UserError(f"{folder} holds no {project.init_file}. Name the top of a checkout.")
    return replace(checkout.source(), label=str(folder))


def _is_package(folder: Path) -> bool:
    return os.path.isfile(folder / "__init__.py")


def _clone_at(top: Path, layout: Layout) -> Repository | None:
    if not os.path.exists(top / ".git"):
        return None
    clone = Repository(top, layout)
    try:
        return clone if clone.package_at("HEAD") else None
    except WhichPackage:
        return clone  # Only a command that needs the package asks which.
    except ProgramError:
        # Git distrusts the folder, or it has no commit yet.
        with suppress(ProgramError):
            clone.run("rev-parse", "--git-dir")
            return None
        return clone if any(_is_package(top / path) for path in layout.candidates) else None


def _tracked(clone: Repository, folder: str) -> dict[str, str]:
    """Gives the index's flag and mode for each path in the folder."""
    rows = clone.text("ls-files", "-z", "-t", "--stage", f":(literal){folder}").split("\0")
    return {path: about for about, _, path in (row.partition("\t") for row in rows if row)}


def _not_checked_out(tracked: Mapping[str, str], top: Path, subfolder: str) -> dict[str, str]:
    """Finds what git has left out of the working tree, as opposed to what the user deleted."""
    absent = {}
    for path, about in tracked.items():
        name = path.removeprefix(subfolder)
        if about.startswith("S") and not os.path.lexists(top / path):
            absent[name] = "is outside the sparse checkout. Add it with `git sparse-checkout add`"
        elif " 160000 " in about and not any((top / path).glob("*")):
            absent[name] = "is an empty submodule. Run `git submodule update --init`"
    return absent
