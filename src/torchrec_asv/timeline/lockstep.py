"""Running walks side by side, so that those which need one commit find it imported."""

import heapq
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait


def in_lockstep(walks: Iterable[Iterator[int]], lanes: int) -> None:
    """Runs the walks to their ends, as many at a time as there are lanes.

    A walk yields the position that it needs next. The one that is furthest behind goes on.
    """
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
