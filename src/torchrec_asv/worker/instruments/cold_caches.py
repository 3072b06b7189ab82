"""Emptying the processor's caches, so that a call finds none of its data in them."""

from collections.abc import Callable
from pathlib import Path

import torch

from torchrec_asv.worker.cases.subject import ON_CUDA, synchronize

ASSUMED_CACHE_BYTES = 64 * 2**20


def cache_flusher() -> Callable[[], None]:
    """Returns a function that rewrites a buffer of twice the largest cache, on every thread."""
    if ON_CUDA:
        size = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    else:
        files = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index*/size")
        sizes = (1024 * int(file.read_text().strip().removesuffix("K")) for file in files)
        size = max(sizes, default=ASSUMED_CACHE_BYTES)
    buffer = torch.zeros(2 * size // 4, dtype=torch.int32, device="cuda" if ON_CUDA else "cpu")

    def flush() -> None:
        buffer.add_(1)
        synchronize()

    return flush
