"""Runs in a stack. It gives torch three GPUs, of which a call uses two, and prints what it saw."""

import json

import torch

from torchrec_asv.worker.instruments import memory
from torchrec_asv.worker.runtime import gpus

seen = {"asked_the_driver": False, "synchronised": []}
peaks = {}


def count_by_driver():
    seen["asked_the_driver"] = True
    return 3


def initialising(answer):
    def function(device=0):
        torch.cuda._initialized = True
        return answer(device)

    return function


def call():
    seen["initialised_before_the_call"] = torch.cuda.is_initialized()
    torch.cuda._initialized = True
    peaks.update({0: 300, 2: 400})


torch.cuda._is_compiled = lambda: True
torch._C._cuda_getDeviceCount = count_by_driver
torch._C._cuda_hasPrimaryContext = peaks.__contains__
torch.cuda.synchronize = initialising(seen["synchronised"].append)
torch.cuda.reset_peak_memory_stats = initialising(lambda device: None)
torch.cuda.memory_allocated = initialising(lambda device: 0)
torch.cuda.max_memory_allocated = initialising(lambda device: peaks.get(device, 0))

gpus.keep_counting_harmless()
seen["is_available"] = torch.cuda.is_available()
before = dict(seen)
seen["peak"] = memory._added_on_gpu(call)
print(json.dumps(seen | {"asked_the_driver": before["asked_the_driver"]}))
