"""All that the cache holds, and freeing it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchrec_asv.core import claims
from torchrec_asv.core.cache_folder import cache_root, size_of
from torchrec_asv.core.console import warn
from torchrec_asv.core.errors import unknown_name
from torchrec_asv.stacks.inventory import inventory, prune_stacks

HOLDS = {
    "stacks": "torch, fbgemm and your requirements",
    "test-tools": "pytest and Hypothesis",
    "histories": "copies of repositories, and the built-in histories",
    "wheels": "TorchRec's releases",
    "bytecode": "TorchRec and the suite, compiled",
    "traces": "which code each case runs",
    "noise": "how noisy each case is on this machine",
    "suites": "which cases a suite has",
    "templates": "the site's templates, compiled",
    "pages": "the last page of `explain`",
    "scratch": "the files of running commands",
    "hosts": "the locks of Dask workers",
}


@dataclass(frozen=True)
class Part:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def holds(self) -> str:
        return HOLDS.get(self.name, "")

    @property
    def size(self) -> int:
        return size_of(self.folder)

    @property
    def is_in_use(self) -> bool:
        with claims.vacancy(self.folder) as is_vacant:
            return not is_vacant


def cache_parts() -> list[Part]:
    """Lists the folders that this tool made. TORCHREC_ASV_CACHE may hold others."""
    marked = sorted(path.stem for path in cache_root().glob(f"*{claims.SUFFIX}"))
    folders = (cache_root() / name for name in dict.fromkeys([*HOLDS, *marked]))
    return [Part(folder) for folder in folders if folder.is_dir()]


def clear_parts(names: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Empties the named parts, or all, but for what is in use. Yields the bytes that each freed."""
    parts = {part.name: part for part in cache_parts()}
    for name in names:
        if name not in {*parts, *HOLDS}:
            raise unknown_name("part of the cache", name, {*parts, *HOLDS})
    for part in (part for name, part in parts.items() if name in names or not names):
        before = part.size
        if part.name == "stacks":
            _clear_stacks(part)
        else:
            _clear(part)
        yield part.name, max(0, before - part.size)


def _clear(part: Part) -> None:
    with claims.vacancy(part.folder) as is_vacant:
        if not is_vacant:
            warn(f"{part.name} is kept, because a running command uses it.")
            return
        for path in list(part.folder.iterdir()):
            claims.remove(path)


def _clear_stacks(part: Part) -> None:
    """Removes every stack but those that a running command uses."""
    list(prune_stacks(inventory([]), [], in_use=""))
    with claims.vacancy(part.folder) as is_vacant:
        if not is_vacant:
            return
        for path in list(part.folder.iterdir()):
            is_lock = path.suffix in (".lock", claims.SUFFIX)
            if is_lock and not path.with_suffix("").exists():
                path.unlink()
