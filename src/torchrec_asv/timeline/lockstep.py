"""Running walks side by side, so that those which need one commit find it imported."""

import heapq
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from torchrec_asv.core.records import Case


def in_lockstep(walks: Iterable[tuple[Case, Iterator[int]]], lanes: int) -> None:
    """Runs each case's walk to its end, as many at a time as there are lanes.

    A walk yields the position that it needs next. Those that need every core go last: between
    the others, each of their jobs would wait for all lanes to empty.
    """
    every = list(walks)
    for needs_every_core in (False, True):
        alike = (w for case, w in every if case.benchmark.needs_every_core == needs_every_core)
        _furthest_behind_first(alike, lanes)


def _furthest_behind_first(walks: Iterable[Iterator[int]], lanes: int) -> None:
    waiting = [(0, number, walk) for number, walk in enumerate(walks)]
    running: dict[Future[int | None], tuple[int, Iterator[int]]] = {}
    threads = ThreadPoolExecutor(lanes)
    try:
        while waiting or running:
            while waiting and len(running) < lanes:
                _, number, walk = heapq.heappop(waiting)
                running[threads.submit(next, walk, None)] = number, walk
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                number, walk = running.pop(done)
                if (position := done.result()) is not None:
                    heapq.heappush(waiting, (position, number, walk))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)  # Closing the engine ends them.
