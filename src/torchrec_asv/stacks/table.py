"""The stacks that have a name: the matched ones, and those that a workspace adds."""

import re
import sys
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Literal

from msgspec import Struct, convert
from msgspec.structs import asdict
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.errors import UserError, unknown_name

Device = Literal["cpu", "cuda"]

_TABLE = tomllib.loads(files(__package__).joinpath("stacks.toml").read_text(encoding="utf-8"))
DEFAULT_STACK: str = _TABLE["default"]
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


class StackSpec(Struct, frozen=True, kw_only=True):
    """Versions to install, or an interpreter that exists. `torchrec` is its own release."""

    torch: str = ""
    fbgemm: str = ""
    torchrec: str = _TABLE["stacks"][DEFAULT_STACK]["torchrec"]
    packages: tuple[str, ...] = ()
    python: str = ""

    def __post_init__(self) -> None:
        if not (self.python or (self.torch and self.fbgemm)):
            raise ValueError('give "torch" and "fbgemm", or "python"')
        for pin in (*self.packages, f"torch=={self.torch or 0}", f"fbgemm=={self.fbgemm or 0}"):
            Requirement(pin)  # Its error is a ValueError.


MATCHED_STACKS = convert(_TABLE["stacks"], dict[str, StackSpec])


class Stack(StackSpec, frozen=True, kw_only=True):
    """A named stack on a device.

    Outside its key are `extras`, a workspace's own packages, and the `variables` of its process.
    """

    name: str
    device: Device
    extras: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()

    @property
    def interpreter(self) -> object:
        """Stacks that are alike in this can share the process that has imported torch."""
        return self.key, self.variables

    @property
    def requirements(self) -> list[str]:
        fbgemm = "fbgemm-gpu-cpu" if self.device == "cpu" else "fbgemm-gpu"
        pins = [*_TABLE["shared"], self._pin("torch", self.torch), self._pin(fbgemm, self.fbgemm)]
        # A stack's own pin replaces the shared pin of the same package.
        named = {canonicalize_name(Requirement(pin).name): pin for pin in [*pins, *self.packages]}
        return sorted(named.values())

    def _pin(self, package: str, version: str) -> str:
        # Where pip is also offered a CPU build, it prefers that one for its local version.
        is_open = self.device == "cuda" and not {"+", "*"} & set(version)
        return f"{package}=={version}" + (f",!={version}+cpu" if is_open else "")

    @property
    def oldest_driver(self) -> int:
        """The NVIDIA driver that PyPI's build of its torch needs. 0 where that is not known."""
        if not (release := re.match(r"\d+\.\d+(?!.*\+)", self.torch)):
            return 0
        drivers = _TABLE["drivers"].items()
        return max((d for first, d in drivers if Version(first) <= Version(release[0])), default=0)

    @property
    def key(self) -> str:
        contents = self.python or (PYTHON_VERSION, self.requirements)
        return digest(contents, self.device)[:8]

    def __str__(self) -> str:
        contents = self.python or f"torch {self.torch}, fbgemm {self.fbgemm}"
        return f"{self.name} ({contents}, {self.device})"


def find_stack(name: str, device: Device, added: Mapping[str, StackSpec]) -> Stack:
    specs = {**MATCHED_STACKS, **added}
    if name not in specs:
        raise unknown_name("stack", name, specs)
    fields = asdict(specs[name])
    if device == "cuda" and name not in added:
        fields["fbgemm"] = _TABLE["cuda_fbgemm"].get(fields["fbgemm"], fields["fbgemm"])
    stack = Stack(name=name, device=device, **fields)
    if mismatch := describe_mismatch(stack.torch, stack.fbgemm):
        raise UserError(f"Stack {name}: {mismatch}")
    return stack


def describe_mismatch(torch: str, fbgemm: str) -> str | None:
    """Says why these two versions cannot work together, where the table knows."""
    if not (torch and fbgemm.startswith(("0.", "1."))):
        return None  # Nightly and local builds are numbered by date.
    by_torch = (spec for spec in MATCHED_STACKS.values() if _minor(spec.torch) == _minor(torch))
    by_fbgemm = (spec for spec in MATCHED_STACKS.values() if _minor(spec.fbgemm) == _minor(fbgemm))
    spec = next(by_torch, None) or next(by_fbgemm, None)
    if not spec or (_minor(spec.torch), _minor(spec.fbgemm)) == (_minor(torch), _minor(fbgemm)):
        return None
    return (
        f"fbgemm {fbgemm} does not load on torch {torch}. "
        f"The pair that works is torch {spec.torch} with fbgemm {spec.fbgemm}."
    )


def _minor(version: str) -> list[str]:
    return version.split(".")[:2]


def main_versions(versions: Mapping[str, str]) -> dict[str, str]:
    names = [name for name in versions if name in ("python", "torch") or name.startswith("fbgemm")]
    return {name: versions[name] for name in names}
