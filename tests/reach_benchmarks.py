"""A user's benchmarks, each of which reaches a function of its own in another way."""

import threading
import time

import torch
from torchrec import planted

from ._ranks import Ranks

tier, counts = "full", False


def time_thread():
    thread = threading.Thread(target=planted.in_thread)
    thread.start()
    thread.join()


# On a busy machine, the new thread's wait for a core would outweigh what the tests plant.
time_thread.timer = time.process_time


def time_branches():
    planted.branching(on_gpu=False)
    planted.guarded(on_gpu=False)
    planted.scripted_on_import(1)
    planted.Table().get("key")


class Scripted:
    def setup(self):
        planted.in_setup()
        self.run = torch.jit.script(planted.scripted)

    def time_it(self):
        self.run(1)


class Traced:
    def setup(self):
        self.run, self.ones = torch.fx.symbolic_trace(planted.traced), torch.ones(1)

    def time_it(self):
        self.run(self.ones)


def _in_rank(_):
    planted.in_rank()


class OnRanks:
    all_cores, counts = True, False

    def setup(self):
        self.ranks, self.cold = Ranks(1, lambda rank: None), True

    def time_it(self):
        if self.cold:
            planted.first_call()
            self.cold = False
        self.ranks.call(_in_rank)

    def teardown(self):
        self.ranks.close()


def timeraw_import():
    return "import torchrec.planted"
