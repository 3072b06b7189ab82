"""What runs in a Dask worker: one lane, on cores that no other worker of the host has."""

import fcntl
import os
import pickle
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from distributed import Worker, WorkerPlugin
from filelock import FileLock

from torchrec_asv.core.cache_folder import host_lock_dir
from torchrec_asv.core.console import warn_once
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.records import Machine
from torchrec_asv.core.timings import take_spent
from torchrec_asv.pool.core_locks import claim_cpus
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.lane_options import Options
from torchrec_asv.pool.limits import cpus_in_order, read_limits
from torchrec_asv.pool.machine import this_machine
from torchrec_asv.pool.retries import run_job
from torchrec_asv.stacks.table import Device

# A client that was killed cannot ask for its lane to be closed.
IDLE_SECONDS = 300

_plugins: dict[str, "LanePlugin"] = {}
_one_at_a_time = threading.RLock()


class LanePlugin(WorkerPlugin):
    """Gives a Dask worker its lane, also one that joins later or is restarted after a crash."""

    def __init__(self, run_id: str, options: Options, device: Device, machine: Machine) -> None:
        self._run_id = run_id
        self._options = options
        self._device = device
        self._machine = machine
        self._lane: Lane | None = None
        self._idle_timer: threading.Timer | None = None

    async def setup(self, worker: Worker) -> None:
        self._cores = ExitStack()
        _plugins[self._run_id] = self
        if this_machine(self._device) == self._machine:
            await worker.set_resources(**{self._run_id: 1})

    def teardown(self, worker: Worker) -> None:
        _plugins.pop(self._run_id, None)
        if self._lane:
            self._lane.interrupt()
        self.release()

    def run(self, job: bytes) -> Any:
        if self._idle_timer:
            self._idle_timer.cancel()
        if not self._lane:
            limits = read_limits()
            self._lane = Lane(self._options, self._claim_cpus(limits.cores), limits.cpus)
        os.sched_setaffinity(0, self._lane.cores)
        try:
            return run_job(self._lane, pickle.loads(job))
        finally:
            self._idle_timer = threading.Timer(IDLE_SECONDS, self.release)
            self._idle_timer.daemon = True
            self._idle_timer.start()

    def release(self) -> None:
        with _one_at_a_time:
            if self._lane:
                self._lane.close()
            self._lane = None
            self._cores.close()

    def _claim_cpus(self, cores: list[list[int]]) -> set[int]:
        """Locks CPUs for the lane. Workers share a physical core only if they outnumber those."""
        allowed = cpus_in_order(cores)
        claimed = set(claim_cpus(allowed, self._options.threads, self._cores, among="core"))
        if len(claimed) < self._options.threads:
            self._cores.close()
            raise UserError(
                f"A host has more Dask workers than its {len(allowed)} cores can serve."
            )
        if claimed - {siblings[0] for siblings in cores}:
            warn_once(
                "Dask workers share a physical core, and disturb each other. Start at "
                f"most {len(cores)} threads of work on this host."
            )
        return claimed


def run(run_id: str, job: bytes, needs_host: bool) -> tuple[Any, dict[str, float]]:
    """Returns the job's result, and where its time went."""
    with _one_at_a_time, _share_of_host(needs_host):
        # The lane of a client that was killed still holds this worker's core.
        for other in _plugins.keys() - {run_id}:
            _plugins[other].release()
        return _plugins[run_id].run(job), take_spent()


@contextmanager
def _share_of_host(whole: bool) -> Iterator[None]:
    """Holds a share of the host, or all of it for ranks. The gate keeps those from starving."""
    with (host_lock_dir() / "host").open("w") as host:
        with FileLock(host_lock_dir() / "gate"):
            fcntl.flock(host, fcntl.LOCK_EX if whole else fcntl.LOCK_SH)
        yield
