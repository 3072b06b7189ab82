"""Keeping the commands of one host off each other's cores."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress

from filelock import FileLock, Timeout

from torchrec_asv.core.cache_folder import host_lock_dir


def claim_cpus(cpus: Iterable[int], wanted: int, held: ExitStack, among: str) -> list[int]:
    """Locks the first CPUs that nobody holds `among` one kind of user. There may be too few."""
    claimed: list[int] = []
    for cpu in cpus:
        if len(claimed) < wanted:
            with suppress(Timeout):
                path = host_lock_dir() / f"{among}-{cpu}"
                held.enter_context(FileLock(path, timeout=0, thread_local=False))
                claimed.append(cpu)
    return claimed
