"""What `torchrun` gives a script: ranks, their variables, and a port to meet on."""

import os
import signal
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any

from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.failures import RANK_FAILED_SIGNAL, Described, reply_of
from torchrec_asv.worker.runtime.forks import exit_status, fork_for, outside_kill
from torchrec_asv.worker.runtime.ports import LOOPBACK, claim_port

# Where every rank fails alike, rank 0's own report comes first.
FAILURE_DELAY_SECONDS = 1


class Ranks:
    """This process becomes rank 0, and its forks the others. Each does `work(request)`."""

    def __init__(self, world_size: int, work: Callable[[str], object]) -> None:
        self._work = work
        self._pipes: list[Connection[Any, Any]] = []
        self._pids: list[int] = []
        self._cleanup = ExitStack()
        scratch = self._cleanup.enter_context(roots.temporary_folder())
        port = claim_port(self._cleanup)
        os.environ.update(_variables(world_size, port), TORCHREC_ASV_SCRATCH=scratch)
        # Or gloo's thread interrupts the holder of a lock, and spins on that lock.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        for rank in range(1, world_size):
            ours, theirs = Pipe()
            with theirs:
                pid = fork_for(partial(self._follow, theirs, rank, world_size))
            self._pids.append(pid)
            self._cleanup.callback(_end, pid)
            self._pipes.append(self._cleanup.enter_context(ours))
        _become(0, world_size)

    def do(self, request: str) -> object:
        """Has all ranks do the request at once. Returns rank 0's value when the last is done."""
        try:
            for pipe in self._pipes:
                pipe.send(request)
            value = self._work(request)
            for rank, pipe in enumerate(self._pipes, 1):
                try:
                    pipe.recv()
                except (EOFError, ConnectionError):
                    raise RuntimeError(f"rank {rank} crashed, or ran out of memory") from None
        except BaseException:
            killed = next(filter(None, map(outside_kill, self._pids)), None)
            self.close()
            if killed:
                raise Described(killed) from None
            raise
        return value

    def close(self) -> None:
        self._pids.clear()
        self._cleanup.close()

    def _follow(self, pipe: "Connection[Any, Any]", rank: int, world_size: int) -> None:
        _become(rank, world_size)
        while "value" in (reply := reply_of(partial(self._work, pipe.recv()))):
            pipe.send(None)
        print(f"rank {rank} failed: {reply['reason']}", file=sys.stderr)
        time.sleep(FAILURE_DELAY_SECONDS)
        os.kill(os.getppid(), RANK_FAILED_SIGNAL)


def _end(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    exit_status(pid)


def _variables(world_size: int, port: int) -> dict[str, str]:
    sizes = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(world_size))
    return sizes | {
        "GROUP_RANK": "0",
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": str(port),
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_RUN_ID": str(uuid.uuid4()),
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }


def _become(rank: int, world_size: int) -> None:
    os.environ.update(dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank)))
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[rank % len(cores) :: world_size])
