"""Naming this machine after its processor."""

import platform
import re
from pathlib import Path

from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import ProgramError, run_program
from torchrec_asv.core.records import Machine
from torchrec_asv.stacks.table import Device


def this_machine(device: Device) -> Machine:
    first_core = Path("/proc/cpuinfo").read_text(encoding="utf-8").split("\n\n")[0]
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", first_core, re.MULTILINE))
    model = re.sub(r"\((R|TM)\)", "", facts.get("model name", platform.machine()))
    # Hypervisors give several generations one name. These numbers tell them apart.
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    cpu = " ".join([*model.split(), *(facts[key] for key in keys if key in facts)])
    if device == "cuda":
        cpu = f"{_gpu_model()} on {cpu}"
    return Machine(re.sub(r"[^A-Za-z0-9.]+", "-", cpu).strip("-"), cpu, platform.machine())


def _gpu_model() -> str:
    try:
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        return run_program(query, "list GPUs").decode().splitlines()[0]
    except (ProgramError, IndexError):
        raise UserError(
            "The device is cuda, but nvidia-smi finds no GPU on this machine. "
            "Set the device to cpu, or run where there is one."
        ) from None
