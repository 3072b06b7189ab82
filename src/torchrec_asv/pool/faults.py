"""Telling the machine's faults from a commit's."""

import math
import os
import re
import tempfile
from pathlib import Path

from torchrec_asv.core.errors import UserError
from torchrec_asv.pool.limits import MemoryLimit
from torchrec_asv.worker.runtime.failures import KILLED, OUT_OF_MEMORY_REASON

# With less than this, a failure is put down to the disk.
LEAST_FREE_BYTES, LEAST_FREE_FILES = 16 * 2**20, 64
FREE_THE_DISK = (
    "Free some space: `torchrec-asv cache list` shows what the cache holds, and "
    "TORCHREC_ASV_CACHE moves it"
)

_NO_SPACE = re.compile(r".*(No space left on device|Disk quota exceeded|Out of diskspace).*")
# What CUDA and torch say where no commit could run, and the remedy.
_GPU_FAULTS = {
    r"NVIDIA driver on your system is too old|CUDA driver version is insufficient"
    r"|Found no NVIDIA driver|libcuda\.so\.1: cannot open|forward compatibility was attempted"
    r"|unsupported display driver|Driver/library version mismatch": (
        "Install the NVIDIA driver that `torchrec-asv doctor --device cuda` names, or a newer one"
    ),
    r"busy or unavailable": (
        "Both sides of a pair need the GPU at once: end other work on it, and leave exclusive "
        "mode with `nvidia-smi --compute-mode=DEFAULT`"
    ),
    r"No CUDA GPUs are available|no CUDA-capable device|torch finds no GPU|CUDA unknown error"
    r"|CUDA driver initialization failed|Unexpected error from cudaGetDeviceCount"
    r"|uncorrectable (ECC|NVLink) error": (
        "Check the GPU with `nvidia-smi`, and CUDA_VISIBLE_DEVICES; under MIG, name one instance"
    ),
}
MORE_MEMORY = "Give it more memory, or set `lanes` to 1"
# What a machine can cause, and a commit too.
_IN_DOUBT = {
    rf"{KILLED}|killed by signal: Killed|terminated with signal SIGKILL": (
        "Look for what ends processes here, such as a scheduler, earlyoom or `ulimit -t`"
    ),
    # The suite's own ranks do not say how they ended.
    r"rank \d+ died": MORE_MEMORY,
    r"Resource temporarily unavailable|can't start new thread": (
        "Raise the limit on processes: `ulimit -u`, or the container's"
    ),
    r"Too many open files": "Raise `ulimit -n`",
    r"File too large": "Raise `ulimit -f`",
    r"SIGBUS|signal: Bus error": "Check the size of /dev/shm",
    r"CUDA out of memory|CUDA error: out of memory|NVML_SUCCESS == r INTERNAL ASSERT": (
        "End other work on the GPU, or use a larger one"
    ),
    r"no kernel image is available|PTX was compiled with an unsupported": (
        "Use a stack that was built for this GPU and its driver"
    ),
}


class MachineFault(UserError):
    """The machine kept a case from running. It ends the command, and says nothing of a commit."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return (
            f"This machine is at fault: {self.cause.rstrip('.')}. {self.remedy}. "
            "No failure was stored, and the same command goes on from here."
        )


class CaseDoesNotFit(MachineFault):
    """One case runs on no target here. Others may."""


def require_sound_machine(said: str, folder: Path, on_gpu: bool) -> None:
    """Raises where the machine surely explains a failure, of which `said` is all that is known."""
    for place in (folder, Path(tempfile.gettempdir())):
        if is_full(place):
            raise MachineFault(f"the disk that holds {place} is full", FREE_THE_DISK)
    if found := _NO_SPACE.search(said):
        raise MachineFault(
            f"a disk was full ({found[0]:.300})",
            f"Look at {folder}, {tempfile.gettempdir()} and /dev/shm. {FREE_THE_DISK}",
        )
    if not on_gpu:
        return
    for pattern, remedy in _GPU_FAULTS.items():
        if found := re.search(rf".*({pattern}).*", said):
            raise MachineFault(f"{found[0]:.400}", remedy)


def remedy_if_in_doubt(reason: str, memory: MemoryLimit, was_short_of_memory: bool) -> str:
    """Gives the remedy for a failure that the machine may have caused, and else nothing."""
    if was_short_of_memory:
        return MORE_MEMORY
    if OUT_OF_MEMORY_REASON in reason and not memory.is_setting:
        return memory.remedy
    return next((remedy for said, remedy in _IN_DOUBT.items() if re.search(said, reason)), "")


def free_bytes(folder: Path) -> float:
    """Returns the room on a folder's disk. A file system that reports no size has any room."""
    disk = os.statvfs(folder)
    if disk.f_files and disk.f_favail < LEAST_FREE_FILES:
        return 0
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else math.inf


def is_full(folder: Path) -> bool:
    return free_bytes(folder) < LEAST_FREE_BYTES
