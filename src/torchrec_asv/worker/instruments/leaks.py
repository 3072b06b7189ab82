"""Memory that stays allocated after each call, and keeps growing."""

import os
import uuid
from collections.abc import Callable

from torchrec_asv.worker.cases.loop import Loop
from torchrec_asv.worker.cases.subject import current
from torchrec_asv.worker.instruments.census import Census
from torchrec_asv.worker.instruments.growth import Growth, Watch
from torchrec_asv.worker.runtime import linux
from torchrec_asv.worker.runtime.channel import keep_alive
from torchrec_asv.worker.runtime.instrument import watching

# On a busy machine, two ranks that keep nothing have read up to 114 bytes per call.
LEAST_WITH_RANKS = 256


def find(fresh: bool, sees_rare_calls: bool) -> Growth:
    return _growth(fresh, lambda watch: watch.find_leak(sees_rare_calls))


def repeat(fresh: bool, windows: list[int]) -> Growth:
    return _growth(fresh, lambda watch: watch.repeat(windows))


def _growth(fresh: bool, follow: Callable[[Watch], Growth]) -> Growth:
    # torch keeps its last 2,000 collectives, which takes longer to fill than a search lasts.
    os.environ["TORCH_FR_BUFFER_SIZE"] = "0"
    # malloc's count needs no pages given back, and faulting them in again is most of some calls.
    linux.allocate_as_a_long_job()
    with watching(Census, f"\0torchrec-asv-census-{uuid.uuid4()}") as census:

        def read() -> int:
            keep_alive()
            return census.report()

        current().set_up()
        loop = Loop(current(), fresh)
        loop.step()
        loop.outlast_compiling()
        read()  # The first reading allocates a little itself.
        found = follow(Watch(loop.step, read))
        is_drift = census.has_others and found.bytes_per_call < LEAST_WITH_RANKS
        return found._replace(bytes_per_call=0.0) if is_drift else found
