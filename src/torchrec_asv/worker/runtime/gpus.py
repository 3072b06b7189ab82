"""The GPUs that a process uses. Nothing here initialises CUDA, after which it could not fork."""

import sys
from typing import Any

from torchrec_asv.worker.runtime.forks import in_a_fork


def keep_counting_harmless() -> None:
    """Has a fork count the GPUs where NVML cannot, as under MIG. torch would ask the driver."""
    cuda = _cuda()
    if cuda._device_count_nvml() < 0:
        count = in_a_fork(cuda.device_count)
        cuda._device_count_nvml = lambda: count


def synchronize_all() -> None:
    for device in _in_use():
        _cuda().synchronize(device)


def allocated_bytes() -> int:
    return sum(_cuda().memory_allocated(device) for device in _in_use())


def peak_bytes() -> int:
    """Adds up each device's own peak."""
    return sum(_cuda().max_memory_allocated(device) for device in _in_use())


def reset_peaks() -> None:
    for device in _in_use():
        _cuda().reset_peak_memory_stats(device)


def _in_use() -> list[int]:
    """Lists the devices that have a context. Touching any other would make one."""
    if not ((torch := sys.modules.get("torch")) and torch.cuda.is_initialized()):
        return []
    return list(filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))


def _cuda() -> Any:
    return sys.modules["torch"].cuda
