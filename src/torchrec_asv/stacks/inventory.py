"""The stacks that take space in the cache."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from torchrec_asv.core.cache_folder import cache_dir, size_of
from torchrec_asv.core.console import warn
from torchrec_asv.core.errors import unknown_name
from torchrec_asv.stacks.install import is_installed, remove_stack, stack_folder
from torchrec_asv.stacks.table import Stack


@dataclass(frozen=True)
class Entry:
    """A stack's folder. `stack` is None if it is for another workspace, device or version."""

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
        size = size_of(self.folder) / 1e9
        return f"{'installed' if is_installed(self.folder) else 'half installed'}, {size:.1f} GB"

    @property
    def user(self) -> int | None:
        """The id of a process that runs on it."""
        processes = psutil.process_iter(["cmdline"])
        prefix = f"{self.folder}/", f"{self.folder}+"  # The latter for a workspace's requirements.
        users = (
            p.pid for p in processes if any(a.startswith(prefix) for a in p.info["cmdline"] or [])
        )
        return next(users, None)


def inventory(known: Iterable[Stack]) -> list[Entry]:
    stacks = {stack_folder(stack): stack for stack in known}
    others = sorted(path for path in cache_dir("stacks").iterdir() if path.is_dir())
    return [Entry(folder, stacks.get(folder)) for folder in dict.fromkeys([*stacks, *others])]


def prune_stacks(known: Iterable[Entry], names: Sequence[str], in_use: str) -> Iterator[str]:
    """Removes the named stacks, or all but the one in use. Yields the name of each."""
    entries = {entry.name: entry for entry in known}
    for name in names:
        if name not in entries:
            raise unknown_name("stack", name, entries)
    own = entries.get(in_use)
    kept = own if own and is_installed(own.folder) and not names else None
    for entry in (entries[name] for name in names or entries):
        if entry is kept or not entry.folder.exists():
            continue
        if user := entry.user:
            warn(f"Stack {entry.name} is kept, because process {user} uses it.")
        elif remove_stack(entry.folder):
            yield entry.name
        else:
            warn(f"Stack {entry.name} is kept, because a running command uses it.")
