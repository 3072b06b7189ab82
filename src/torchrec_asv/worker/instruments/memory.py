"""The memory that one call adds, apart from imports and `setup`."""

import gc
import resource
from typing import Any

from torchrec_asv.worker.cases.loop import settle
from torchrec_asv.worker.cases.subject import ON_CUDA, Call, Subject, current, synchronize
from torchrec_asv.worker.instruments.children import watching_children
from torchrec_asv.worker.runtime import gpus, linux
from torchrec_asv.worker.runtime.forks import has_children


def make_resident_follow_live() -> None:
    linux.return_freed_memory()
    linux.disable_huge_pages()


def with_passing_bytes(call: Call) -> tuple[Any, int]:
    """Makes a call, and returns its value and the memory that it took and gave back."""
    if ON_CUDA:
        gpus.reset_peaks()
        return call(), gpus.peak_bytes() - gpus.allocated_bytes()
    linux.reset_peak_memory()
    return call(), linux.status_bytes("VmHWM") - linux.status_bytes("VmRSS")


def added_peak() -> list[float]:
    make_resident_follow_live()
    subject = current()
    used = _used_by_children()
    if subject.is_one_shot:
        subject.set_up()
    else:
        settle(subject)
        gc.collect()
        gc.disable()
    if ON_CUDA:
        return [subject.observe(_added_on_gpu)]
    if has_children() or _used_by_children() != used:
        return [_added_with_children(subject)]
    return [subject.observe(_added_on_host)]


def _used_by_children() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def _added_with_children(subject: Subject) -> float:
    """Adds up all processes. A script's ranks each stand for a host, so their largest counts."""
    has_ranks = subject.script and subject.script.job.world_size > 1
    combine: Any = max if has_ranks else sum
    with watching_children(combine) as peak:
        own = _added_on_host(subject.call)
    return float(combine([own, *peak]))


def _added_on_gpu(call: Call) -> float:
    gpus.reset_peaks()
    before = gpus.allocated_bytes()
    call()
    synchronize()
    return float(gpus.peak_bytes() - before)


def _added_on_host(call: Call) -> float:
    linux.trim_heap()
    linux.reset_peak_memory()
    before = linux.status_bytes("VmRSS")
    output = call()  # noqa: F841 (while it lives, the kernel counts it exactly)
    peak = linux.status_bytes("VmHWM")
    if current().is_one_shot:
        # A script's other ranks have ended by now, and were forks of this process.
        peak = max(peak, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    return peak - before
