"""One warmed-up process for each side of a comparison, whose failures name their side."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from torchrec_asv.core.records import Case
from torchrec_asv.core.timings import spending
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError, Worker

P = ParamSpec("P")
T = TypeVar("T")


class SideError(Exception):
    """A case's `error`, with the `target` on which it happened."""

    def __init__(self, target: Target, error: CaseError) -> None:
        self.target = target
        self.error = error


@contextmanager
def blaming(target: Target) -> Iterator[None]:
    """Turns a `CaseError` into a `SideError` of this target."""
    try:
        yield
    except CaseError as error:
        raise SideError(target, error) from None


@dataclass
class TimedSide:
    """A target's process that is ready to be timed. Its calls raise `SideError`."""

    target: Target
    worker: Worker
    calls_in_a_slice: int
    seconds_per_call: float

    def call(self, operation: Callable[P, T], *positional: P.args, **named: P.kwargs) -> T:
        with blaming(self.target):
            return self.worker.call(operation, *positional, **named)

    def take_slice(self) -> tuple[float, float]:
        return self.call(remote.timing.take_slice)

    def begin_slice(self) -> Callable[[], tuple[float, float]]:
        """Starts a slice, and returns a function that waits for its end."""
        wait = self.worker.begin(remote.timing.take_slice)

        def end_slice() -> tuple[float, float]:
            with blaming(self.target):
                return wait()

        return end_slice

    def resize_slices(self, calls: int) -> None:
        self.call(remote.timing.resize_slices, calls=calls)
        self.calls_in_a_slice = calls


@contextmanager
def started_sides(
    lane: Lane,
    case: Case,
    targets: Sequence[Target],
    fresh: bool,
    flush: bool,
    warmup: int | None = None,
    prepare: Callable[[Worker], None] = lambda worker: None,
) -> Iterator[list[TimedSide]]:
    """Starts a process for each target, and ends them in the same order."""

    @contextmanager
    def started(target: Target) -> Iterator[TimedSide]:
        with blaming(target), lane.worker(target, case) as worker:
            with spending("setup"):
                prepare(worker)
                pace = worker.call(remote.timing.start, fresh=fresh, flush=flush, warmup=warmup)
            yield TimedSide(target, worker, *pace)

    with ExitStack() as on_error:
        closers = [on_error.enter_context(ExitStack()) for _ in targets]
        yield [
            closer.enter_context(started(target))
            for closer, target in zip(closers, targets, strict=True)
        ]
        for closer in closers:
            closer.close()
