"""What `doctor` checks of the machine, before anything is loaded."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torchrec_asv.core.cache_folder import cache_dir
from torchrec_asv.pool.faults import FREE_THE_DISK, LEAST_FREE_BYTES, MORE_MEMORY, free_bytes
from torchrec_asv.pool.limits import LANE_BYTES, Limits
from torchrec_asv.pool.machine import Gpu
from torchrec_asv.stacks.table import Stack

State = Literal["ok", "warning", "problem"]

AMPLE_FREE_BYTES = 500e6
# Docker gives 64 MB, which a DataLoader or NCCL soon fills.
AMPLE_SHARED_MEMORY = 100e6
# Each lane keeps up to some dozens of workers, and each worker a socket and a log.
AMPLE_PROCESSES, AMPLE_FILES = 512, 1024


@dataclass(frozen=True)
class Check:
    """What was found of one part of the machine.

    A problem keeps commands from running. A warning may fail a case, or add noise.
    """

    subject: str
    found: str
    state: State = "ok"
    remedy: str = ""


def check_cores(limits: Limits, threads: int, wanted: int | None) -> Check:
    lanes, bound = limits.lanes(threads, wanted)
    counts = f"{len(limits.cores)} physical, {len(limits.cpus)} logical"
    if limits.quota < math.inf:
        counts += f", a quota of {limits.quota:g}"
    found = f"{counts}. Lanes: {lanes}, set by {bound}"
    if limits.quota < threads:
        return Check(
            "Cores", found, "warning", f"Raise the CPU quota to {threads}: it stalls calls"
        )
    if len(limits.cores) < threads:
        return Check("Cores", found, "warning", "Threads share a core: lower `threads`")
    return Check("Cores", found)


def check_memory(limits: Limits, setting_gb: float, kills: int, on_gpu: bool = False) -> Check:
    """Checks the memory. `kills` counts the processes that the kernel has killed for it."""
    limit = limits.memory_of_a_process(setting_gb)
    total = min(limits.physical_memory, limits.container_memory)
    found = f"{total / 2**30:.3g} GB"
    if not on_gpu:
        found += f". Each process is held to {limit}"
    if kills:
        found += f". Processes killed for memory since the machine started: {kills}"
    if total < LANE_BYTES:
        return Check("Memory", found, "warning", "Give it 2 GB for each lane")
    if not limit.is_setting:
        return Check("Memory", found, "warning", f"{limit.remedy}, if a case runs out of memory")
    return Check("Memory", found, "warning", MORE_MEMORY) if kills else Check("Memory", found)


def check_processes(limits: Limits) -> Check:
    counts = {"processes": limits.processes, "open files": limits.files}
    found = ", ".join(f"{n:.0f} {what}" for what, n in counts.items() if n < math.inf)
    too_low = {
        "`ulimit -u` or the container's limit on processes": limits.processes < AMPLE_PROCESSES,
        "`ulimit -n`": limits.files < AMPLE_FILES,
        "`ulimit -t`, which kills a worker after some CPU time": limits.cpu_seconds < math.inf,
    }
    found = f"At most {found}" if found else "No limit"
    if remedy := " and ".join(name for name, is_low in too_low.items() if is_low):
        return Check("Processes", found, "warning", f"Raise {remedy}")
    return Check("Processes", found)


def check_disks() -> Iterator[Check]:
    places = (
        ("Cache", cache_dir("scratch").parent, FREE_THE_DISK),
        ("Temporary files", Path(tempfile.gettempdir()), "Free some space, or set TMPDIR"),
    )
    for subject, folder, remedy in places:
        free = free_bytes(folder)
        found = f"{free / 1e9:.2f} GB free in {folder}"
        if free < AMPLE_FREE_BYTES:
            yield Check(subject, found, "problem" if free < LEAST_FREE_BYTES else "warning", remedy)
        else:
            yield Check(subject, found)
    if (shared := Path("/dev/shm")).is_dir() and (free := free_bytes(shared)) < AMPLE_SHARED_MEMORY:
        remedy = "For scripts with a DataLoader's workers, enlarge it (Docker: --shm-size)"
        yield Check("Shared memory", f"{free / 1e6:.0f} MB free in {shared}", "warning", remedy)


def check_gpu(gpu: Gpu, stack: Stack) -> Check:
    found = f"{gpu.name}, driver {gpu.driver}"
    if needed := stack.oldest_driver:
        found += f". Stack {stack.name} needs {needed} or newer"
    if gpu.compute_mode.startswith(("Exclusive", "Prohibited")):
        remedy = "Both sides need it at once: `nvidia-smi --compute-mode=DEFAULT`"
        return Check("GPU", f"{found}. Its mode is {gpu.compute_mode}", "problem", remedy)
    # NVIDIA's compatibility package, or torch from another index, can do with an older one.
    if gpu.driver_branch and gpu.driver_branch < needed:
        return Check("GPU", found, "warning", "Upgrade the driver, or use an older stack")
    if gpu.mig == "Enabled":
        remedy = "Name one instance in CUDA_VISIBLE_DEVICES. Cases with several ranks cannot run"
        return Check("GPU", f"{found}. MIG is on", "warning", remedy)
    return Check("GPU", found)
