"""The engine on a Dask cluster. Each of its workers is one lane, and only returns records."""

import logging
import pickle
import uuid
from collections import Counter
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import TypeVar

import dask
from distributed import Client, KilledWorker, LocalCluster, Security

from torchrec_asv.core.cache_folder import scratch_dir
from torchrec_asv.core.console import say, warn
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.records import Case
from torchrec_asv.core.timings import add_spent
from torchrec_asv.pool import cluster_worker
from torchrec_asv.pool.engine import Job
from torchrec_asv.pool.lane_options import Options
from torchrec_asv.pool.machine import this_machine
from torchrec_asv.stacks.table import Device, Stack

T = TypeVar("T")

WAIT_FOR_WORKERS_SECONDS = 600


class ClusterEngine:
    is_local = False

    def __init__(self, options: Options, device: Device, workers: int | None, address: str) -> None:
        self._run_id = uuid.uuid4().hex
        self._shares_gpu = device == "cuda"
        with ExitStack() as cleanup:
            self._client = _connect(cleanup, workers, address)
            machines = Counter(self._client.run(this_machine, device).values())
            # By name among equals, so that one cluster continues one series.
            self.machine = max(machines, key=lambda machine: (machines[machine], machine.name))
            self.lanes = machines.pop(self.machine)
            say(f"Measuring on {self.lanes} Dask workers with {self.machine.cpu}.")
            if machines:
                warn(f"Left idle, for having another processor: {machines.total()} of the workers.")
            plugin = cluster_worker.LanePlugin(self._run_id, options, device, self.machine)
            self._client.register_plugin(plugin, name=self._run_id)
            cleanup.callback(self._client.unregister_worker_plugin, self._run_id)
            self._cleanup = cleanup.pop_all()
        # A job carries its sources, so only as many are sent as can run.
        self._threads = ThreadPoolExecutor(self.lanes)
        self._is_closed = False

    def prepare(self, stack: Stack) -> None:
        """Does nothing, since each worker installs the stack with its first job."""

    def submit(self, job: Job[T], case: Case | None = None) -> Future[T]:
        needs_host = self._shares_gpu or bool(case and case.benchmark.needs_every_core)
        return self._threads.submit(self._run, job, needs_host)

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False)
        with suppress(OSError):
            self._cleanup.close()

    def _run(self, job: Job[T], needs_host: bool) -> T:
        """Runs a job. If its worker dies, Dask gives it to another that has the resource."""
        if self._is_closed:
            raise CancelledError
        task = self._client.submit(
            cluster_worker.run,
            self._run_id,
            pickle.dumps(job),
            needs_host,
            resources={self._run_id: 1},
            pure=False,
        )
        try:
            answer: tuple[T, dict[str, float]] = task.result()
        except KilledWorker as error:
            raise UserError(f"Dask workers keep dying, last {error.last_worker.address}.") from None
        add_spent(answer[1])
        return answer[0]


def _local_cluster(cleanup: ExitStack, workers: int | None) -> LocalCluster:
    """Starts a cluster that takes work only under a new key, since others can reach loopback."""
    try:
        security = Security.temporary()
    except ImportError:
        raise UserError(
            "--workers needs a key for its cluster: `pip install cryptography`."
        ) from None
    # Dask always serves HTTP, where no key is asked for.
    no_pages = {f"distributed.{node}.http.routes": () for node in ("scheduler", "worker")}
    cleanup.enter_context(dask.config.set(no_pages))
    cluster: LocalCluster = cleanup.enter_context(
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            security=security,
            # Workers import from this folder, and Dask's default lies in the shared /tmp.
            local_directory=str(cleanup.enter_context(scratch_dir())),
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=None,
            silence_logs=logging.ERROR,
        )
    )
    return cluster


def _connect(cleanup: ExitStack, workers: int | None, address: str) -> Client:
    security = None
    if not address:
        cluster = _local_cluster(cleanup, workers)
        address, security = cluster.scheduler_address, cluster.security
    try:
        client: Client = cleanup.enter_context(
            Client(address, security=security, set_as_default=False)
        )
        if not client.nthreads():
            say("Waiting for a Dask worker to join.")
        client.wait_for_workers(workers or 1, timeout=WAIT_FOR_WORKERS_SECONDS)
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"Could not use the Dask scheduler at {address}: {error}") from None
    return client
