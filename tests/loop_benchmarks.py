"""Users' benchmarks of `torchrec.dials`, a module that test_long_job.py adds to each side."""

import asyncio
import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import time

import torch
import torchrec

from torchrec_asv.worker.runtime import linux

from ._ranks import Ranks

only_counts = ["python_calls"]


class Drained:
    def setup(self):
        self.batches = iter(range(12))

    def time_it(self):
        for _ in itertools.islice(self.batches, 4):
            torchrec.dials.work()


class DearSetup:
    number = 1

    def setup(self):
        time.sleep(0.0001)
        torchrec.dials.work(8)

    def time_it(self):
        sum(range(25_000))


def track_freed():
    """The part of some small blocks that malloc takes back as they are freed."""
    sizes = [size for size in range(600, 1000, 16) for _ in range(7)]
    blocks = [list(map(bytes, sizes)), list(map(bytes, sizes))]
    before = linux.allocated_bytes()
    blocks.pop()
    return (before - linux.allocated_bytes()) / sum(sizes)


class Unfinished:
    async def time_request(self):
        await asyncio.sleep(1)

    def time_steps(self):
        yield


class LazySetup:
    async def setup(self):
        pass

    def time_it(self):
        pass


class FixedPort:
    counts = False

    def setup(self):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group("gloo", "tcp://127.0.0.1:29533", rank=0, world_size=1)

    def teardown(self):
        torch.distributed.destroy_process_group()

    def time_it(self):
        torchrec.dials.work()


def time_stall():
    torchrec.dials.stall()


time_stall.counts = False


def time_rare_leak():
    torchrec.dials.rare_leak()


def time_growing():
    torchrec.dials.growing()


def time_garbage():
    torchrec.dials.garbage()


def track_varying():
    return random.SystemRandom().uniform(80, 120)


class InRanks:
    all_cores = True
    only_counts = ()

    def setup(self):
        self.ranks = Ranks(2, lambda rank: rank)

    def teardown(self):
        self.ranks.close()

    def time_it(self):
        self.ranks.call(torchrec.dials.leak_in_rank)


def time_leak():
    torchrec.dials.leak_in_rank(1)


def peakmem_own():
    torch.ones(torchrec.dials.CHILD_BYTES, dtype=torch.uint8)


def _hold():
    held = b"x" * torchrec.dials.CHILD_BYTES
    time.sleep(0.05)
    return len(held)


class Child:
    def peakmem_fork(self):
        child = multiprocessing.get_context("fork").Process(target=_hold)
        child.start()
        child.join()

    def peakmem_program(self):
        program = f"import time; held = b'x' * {torchrec.dials.CHILD_BYTES}; time.sleep(0.05)"
        subprocess.run([sys.executable, "-S", "-c", program], check=True)


class Pool:
    def setup(self):
        self.pool = multiprocessing.get_context("fork").Pool(1)

    def teardown(self):
        self.pool.terminate()

    def peakmem_task(self):
        self.pool.apply(_hold)
