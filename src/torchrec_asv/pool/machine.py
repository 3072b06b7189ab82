"""Naming this machine after its processor, and its GPU."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from torchrec_asv.core.errors import UserError, require_linux
from torchrec_asv.core.programs import ProgramError, run_program
from torchrec_asv.core.records import Machine
from torchrec_asv.stacks.table import Device


@dataclass(frozen=True)
class Gpu:
    """A GPU, in the words of nvidia-smi."""

    name: str
    driver: str
    compute_mode: str
    mig: str

    @property
    def driver_branch(self) -> int:
        branch = self.driver.partition(".")[0]
        return int(branch) if branch.isdigit() else 0


def this_machine(device: Device) -> Machine:
    require_linux()
    first_core = Path("/proc/cpuinfo").read_text(encoding="utf-8").split("\n\n")[0]
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", first_core, re.MULTILINE))
    model = re.sub(r"\((R|TM)\)", "", facts.get("model name", platform.machine()))
    # Hypervisors give several generations one name. These numbers tell them apart.
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    cpu = " ".join([*model.split(), *(facts[key] for key in keys if key in facts)])
    if device == "cuda":
        cpu = f"{first_gpu().name} on {cpu}"
    return Machine(re.sub(r"[^A-Za-z0-9.]+", "-", cpu).strip("-"), cpu, platform.machine())


def first_gpu() -> Gpu:
    fields = "name,driver_version,compute_mode,mig.mode.current"
    try:
        query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        if visible := os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0].strip():
            # nvidia-smi pays no heed to that variable, and knows no slice of a GPU by its id.
            query += [] if visible.startswith("MIG-") else [f"--id={visible}"]
        return Gpu(*run_program(query, "list GPUs").decode().splitlines()[0].rsplit(", ", 3))
    except (ProgramError, IndexError, TypeError):
        raise UserError(
            "The device is cuda, but nvidia-smi finds no GPU on this machine. "
            "Set the device to cpu, or run where there is one and its NVIDIA driver is installed."
        ) from None
