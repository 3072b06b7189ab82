"""What Python's collector does in a worker, and what the frozen imports spare it."""

import gc
from collections.abc import Callable

# CPython collects everything once the objects that have grown old are a quarter of the rest. So
# each of those costs a visit to this many others, whatever the size of the heap.
VISITS_PER_OLD_OBJECT = 4
_MIDDLE, _OLDEST = 1, 2


class Collector:
    """Adds up the collector's `seconds`, and the visits that it would make in a job besides."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._young = 0
        self.seconds = 0.0
        self.spared_visits = 0
        gc.callbacks.append(self._note)

    def _note(self, phase: str, info: dict[str, int]) -> None:
        generation = info["generation"]
        if phase == "start":
            self.seconds -= self._clock()
            if generation == _MIDDLE:
                self._young = len(gc.get_objects(0)) + len(gc.get_objects(_MIDDLE))
            return
        if generation == _MIDDLE:
            self.spared_visits += VISITS_PER_OLD_OBJECT * (self._young - info["collected"])
        elif generation == _OLDEST:
            self.spared_visits -= len(gc.get_objects(_OLDEST))
        self.seconds += self._clock()


def seconds_per_visit(clock: Callable[[], float]) -> float:
    """Times a full collection with nothing frozen. The process is of no use for timing after it."""
    gc.unfreeze()
    gc.collect()  # This one copies the fork's pages.
    started = clock()
    gc.collect()
    return (clock() - started) / len(gc.get_objects())
