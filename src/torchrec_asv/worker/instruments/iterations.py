"""Timing single calls, optionally on cold caches, and what a kernel says of its own work."""

import time
from collections.abc import Callable
from pathlib import Path

import torch

from torchrec_asv.worker.cases.loop import Loop
from torchrec_asv.worker.cases.subject import ON_CUDA, current, synchronize
from torchrec_asv.worker.instruments.stopwatch import Stopwatch
from torchrec_asv.worker.instruments.timing import set_up_for_timing

ASSUMED_CACHE_BYTES = 64 * 2**20


def cache_flusher() -> Callable[[], None]:
    """Rewrites a buffer of twice the largest cache, on every thread."""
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


class Iterations:
    def __init__(self, fresh: bool, flush: bool, warmup: int | None) -> None:
        self._subject = current()
        self.loop = Loop(self._subject, fresh, may_look=warmup is None or warmup >= 2)
        if warmup is None:
            self.loop.outlast_compiling()
        self._flush = cache_flusher() if flush else None
        self._stopwatch = Stopwatch(self._subject)

    def time_one(self) -> tuple[float, float]:
        subject = self._subject
        self.loop.prepare()
        if self._flush:
            self._flush()
        watch = self._stopwatch
        lap = watch.time_apart(subject) if subject.runs_apart else watch.time(subject.call, 1)
        return max(lap.cost, 1e-12), lap.wall


_started: list[Iterations] = []


def start(fresh: bool, flush: bool, warmup: int | None) -> int:
    """`warmup` is the calls that the user wants made first. Returns how many are still to make."""
    set_up_for_timing()
    _started[:] = [Iterations(fresh, flush, warmup)]
    return max(0, (warmup or 0) - _started[0].loop.looked_at)


def take(most: int, seconds: float) -> list[tuple[float, float]]:
    """Cost and wall time of one call or more, until either limit is reached."""
    deadline = time.perf_counter() + seconds
    readings = [_started[0].time_one()]
    while len(readings) < most and time.perf_counter() < deadline:
        readings.append(_started[0].time_one())
    return readings


def work() -> dict[str, float]:
    """The benchmark's own figures for one call: any of flops, bytes and mse."""
    subject = current()
    if not (describe := subject.attribute("work")):
        return {}
    subject.set_up()
    figures = describe(subject.call(), *subject.arguments)
    return {name: float(value) for name, value in figures.items()}
