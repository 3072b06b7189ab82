"""Asking pip which Pythons a stack has wheels for."""

import re
import sys
from pathlib import Path

from packaging.requirements import Requirement

from torchrec_asv.core.programs import ProgramError, run_program
from torchrec_asv.stacks.table import PYTHON_VERSION, Stack
from torchrec_asv.stacks.virtualenvs import pip_in

# This tool's oldest Python, and the newest that is asked about under an older one.
OLDEST_MINOR, NEWEST_MINOR = 11, 15


def advice_on_python(stack: Stack, folder: Path) -> str:
    """Names the Pythons that would do, if this one is why the pip in `folder` failed."""
    pins = [pin for pin in map(Requirement, stack.requirements) if _is_built_for_one_python(pin)]
    lacking = next((pin for pin in pins if not _has_wheel(folder, pin, PYTHON_VERSION)), None)
    if not lacking:
        return ""
    minors = range(OLDEST_MINOR, max(NEWEST_MINOR, sys.version_info.minor) + 1)
    others = [python for minor in minors if (python := f"3.{minor}") != PYTHON_VERSION]
    working = [python for python in others if all(_has_wheel(folder, p, python) for p in pins)]
    if not working:
        return ""
    return (
        f"{lacking} has no wheel for Python {PYTHON_VERSION}, which runs torchrec-asv. Install "
        f"torchrec-asv with Python {' or '.join(working)}, or choose another stack."
    )


def _is_built_for_one_python(pin: Requirement) -> bool:
    return pin.name == "torch" or pin.name.startswith("fbgemm")


def _has_wheel(folder: Path, pin: Requirement, python: str) -> bool:
    options = "--python-version", python, "--only-binary", ":all:", "--pre", "--retries", "0"
    try:
        answer = run_program([*pip_in(folder), "index", "versions", pin.name, *options], "ask pip")
    except ProgramError:
        return False
    versions = ", ".join(re.findall("Available versions: (.*)", answer.decode())).split(", ")
    return any(pin.specifier.filter(filter(None, versions), prereleases=True))
