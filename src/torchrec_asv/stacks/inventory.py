"""The stacks that take space in the cache."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

from torchrec_asv.core.cache import cache_dir
from torchrec_asv.stacks.install import is_installed, stack_folder
from torchrec_asv.stacks.table import Stack


@dataclass(frozen=True)
class Entry:
    """`stack` is None for a folder of another workspace, device, Python or release."""

    folder: Path
    stack: Stack | None

    @property
    def name(self) -> str:
        return self.stack.name if self.stack else self.folder.name

    @property
    def state(self) -> str:
        if self.stack and self.stack.python:
            return "your own interpreter"
        if not self.folder.exists():
            return "not installed"
        size = sum(path.lstat().st_size for path in self.folder.rglob("*")) / 1e9
        return f"{'installed' if is_installed(self.folder) else 'half installed'}, {size:.1f} GB"

    @property
    def user(self) -> int | None:
        """The id of a process that runs on it."""
        processes = psutil.process_iter(["cmdline"])
        prefix = f"{self.folder}/"
        users = (
            p.pid for p in processes if any(a.startswith(prefix) for a in p.info["cmdline"] or [])
        )
        return next(users, None)


def inventory(known: Iterable[Stack]) -> list[Entry]:
    stacks = {stack_folder(stack): stack for stack in known}
    others = sorted(path for path in cache_dir("stacks").iterdir() if path.is_dir())
    return [Entry(folder, stacks.get(folder)) for folder in dict.fromkeys([*stacks, *others])]
