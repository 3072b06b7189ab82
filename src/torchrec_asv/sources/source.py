"""A tree of Python source, in the form that workers on any machine can be given."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.console import warn_once
from torchrec_asv.core.errors import UserError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# Each side is unpacked for each lane, and travels as one archive.
MOST_BYTES = 2**30


class OwnTree(NamedTuple):
    """What is known of a source that is a whole repository of a user's. Paths start at its top."""

    # The working trees that the user's paths may point into, and whether it is one itself.
    tops: tuple[str, ...]
    is_working_tree: bool
    # Where Python looks for its modules.
    folders: tuple[str, ...]
    # What an archive cannot say: the programs, and the links that lead to none of its files.
    executables: tuple[str, ...]
    links: tuple[tuple[str, str], ...]
    # For each of the tops, what every side takes from there, since git does not hold it.
    untracked: tuple[tuple[str, tuple[str, ...]], ...]
    # The scripts that it lacks, and was given.
    lent: tuple[str, ...]
    # The folder of its own copy of TorchRec. With none, `demands` say which release it wants.
    copy: str
    demands: tuple[str, ...]

    def has(self, path: Path) -> bool:
        """Says whether the sides have their own of what lies at this path of a working tree."""
        return name_within(path, map(Path, self.tops)) not in (None, *self.lent)


def name_within(path: Path, tops: Iterable[Path]) -> str | None:
    """Gives a path as seen from the nearest of the tops that hold it."""
    real = path.resolve()
    inside = (str(real.relative_to(top)) for top in tops if real.is_relative_to(top))
    return min(inside, key=len, default=None)


@dataclass(frozen=True)
class Source:
    """A tree of files, which `archive` zips when it is needed. One key means the same files.

    `origin` tells a reader where it is from. `subfolder` is "" or, for a package that is not at its
    repository's top, a prefix such as "python/". `refusal` says why it is no fair side of a diff.
    It holds the package under test alone, unless it is a user's `own` repository.
    """

    key: str
    label: str = field(compare=False)
    archive: Callable[[], bytes] = field(compare=False, repr=False)
    origin: str = field(default="", compare=False)
    subfolder: str = field(default="", compare=False)
    refusal: str = field(default="", compare=False)
    own: OwnTree | None = field(default=None, compare=False)

    def __reduce__(self) -> tuple[object, ...]:
        # Another machine has neither the repository nor the folder.
        archive = partial(zlib.decompress, _compressed(self))
        return Source, (self.key, self.label, archive, "", "", self.refusal, self.own)

    def open(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(io.BytesIO(self.archive()))


@lru_cache(maxsize=16)
def _compressed(source: Source) -> bytes:
    return zlib.compress(source.archive(), level=1)


def zip_files(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(os.fsencode(name).decode(errors="replace"), content)
    return buffer.getvalue()


def source_from_files(label: str, files: Mapping[str, bytes]) -> Source:
    return Source(digest(sorted(files.items())), label, partial(bytes, zip_files(files)))


def read_package(folder: Path, name: str, top: Path | None = None) -> dict[str, bytes]:
    """Reads a folder's files, as if it were called `name`.

    A linked folder may be a data set, so it is read only if it holds Python or lies below `top`.
    """

    def is_wanted(link: Path) -> bool:
        return bool(top and link.resolve().is_relative_to(top)) or any(link.glob("*.py"))

    def files_below(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        real = folder.resolve()
        if any(outer.is_relative_to(real) for outer in above):
            return  # A link to a folder around it would never end.
        for path in sorted(folder.iterdir()):
            if path.name == "__pycache__" or path.name.startswith("."):
                continue
            if path.is_file():
                yield path
            elif path.is_dir() and (not path.is_symlink() or is_wanted(path)):
                yield from files_below(path, (*above, real))

    paths = files_below(folder, ()) if folder.is_dir() else ()
    return {f"{name}/{path.relative_to(folder)}": path.read_bytes() for path in paths}


def read_files(paths: Mapping[str, Path], where: str) -> dict[str, bytes]:
    """Reads the files that have these names, unless they are too large together."""
    sizes = {name: path.stat().st_size for name, path in paths.items()}
    if sum(sizes.values()) > MOST_BYTES:
        raise UserError(
            f"{where} cannot be measured: its files have over {MOST_BYTES // 2**30} GB, and the "
            f"largest is {max(sizes, key=sizes.__getitem__)}. Data that git does not track "
            "may have any size."
        )
    return {name: path.read_bytes() for name, path in paths.items()}


def lfs_pointers(files: Mapping[str, bytes]) -> dict[str, str]:
    """Finds the files that only stand for their content, in the form of `require_present`."""
    remedy = "is a Git LFS pointer. Install Git LFS, and run `git lfs install` and `git lfs pull`"
    return {name: remedy for name, content in files.items() if content.startswith(_LFS_POINTER)}


def require_present(files: Mapping[str, bytes], absent: Mapping[str, str], where: str) -> None:
    """Refuses a package that lacks code, or something that its code names. Warns of the rest.

    `absent` says what is wrong with each name. The failure would otherwise be the commit's.
    """
    if not absent:
        return
    code = (text for name, text in files.items() if name.endswith(".py") and "/tests/" not in name)
    words = set(re.findall(r"[\w-]+", b"\n".join(code).decode(errors="replace")))
    for name, problem in absent.items():
        stem = PurePosixPath(name).name.partition(".")[0]
        is_whole_package = "/" not in name
        if is_whole_package or name.endswith(".py") or stem in words:
            raise UserError(f"{where} cannot be measured: {name} {problem}.")
    name, problem = next(iter(absent.items()))
    warn_once(f"No code names it, so measuring goes on, but {name} {problem}.")


def folder_reader(folders: Sequence[str | Path]) -> Callable[[str], bytes | None]:
    """Returns a function that reads a file from the first of the folders that has it."""

    def read(path: str) -> bytes | None:
        files = (Path(folder, path) for folder in folders)
        return next((file.read_bytes() for file in files if file.is_file()), None)

    return read
