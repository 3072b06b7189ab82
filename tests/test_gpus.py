"""The workers' use of CUDA, on real torch with a stand-in for the driver's part."""

import json
import subprocess
from pathlib import Path

import pytest

import torchrec_asv
from torchrec_asv.stacks.install import ensure_installed
from torchrec_asv.stacks.table import DEFAULT_STACK, find_stack

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def seen():
    python = ensure_installed(find_stack(DEFAULT_STACK, "cpu", {}))
    env = {
        "PYTHONPATH": str(Path(torchrec_asv.__file__).parents[1]),
        "TORCHREC_ASV_DEVICE": "cuda",
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        "CUDA_VISIBLE_DEVICES": "MIG-1",
    }
    command = [python, Path(__file__).with_name("made_up_driver.py")]
    return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def test_the_process_that_forks_never_asks_the_driver_under_mig(seen):
    assert (seen["is_available"], seen["asked_the_driver"]) == (True, False)


def test_weighing_a_call_does_not_initialise_cuda_before_it_forks_its_ranks(seen):
    assert seen["initialised_before_the_call"] is False


def test_every_gpu_in_use_is_synchronised_and_weighed(seen):
    assert (seen["synchronised"], seen["peak"]) == ([0, 2], 700)
