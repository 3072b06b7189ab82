"""The memory that one call adds, apart from imports and `setup`."""

import gc

import torch

from . import linux
from .subject import ON_CUDA, current, synchronize


def added_peak() -> list[float]:
    linux.return_freed_memory()
    linux.disable_huge_pages()
    subject = current()
    subject.set_up()
    subject.call()  # Maps the code that the call runs.
    subject.set_up()  # Or the next call could be answered from a cache.
    gc.collect()
    gc.disable()
    if ON_CUDA:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        subject.call()
        synchronize()
        return [torch.cuda.max_memory_allocated() - before]
    linux.trim_heap()
    linux.reset_peak_memory()
    before = linux.status_bytes("VmRSS")
    output = subject.call()  # noqa: F841 (while it lives, the kernel counts it exactly)
    return [linux.status_bytes("VmHWM") - before]
