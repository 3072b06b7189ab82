"""What this process may use of the machine: its cores, its cgroups' shares and its rlimits."""

import math
import os
import re
import resource
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from torchrec_asv.core.errors import UserError, require_linux

# More lanes compete for memory bandwidth, and each pays for its own imports.
DEFAULT_MAX_LANES = 4
# A stack, its targets, the primed cases that are kept, and a pair of samples.
LANE_BYTES = 2 * 2**30


@dataclass(frozen=True)
class MemoryLimit:
    """The most memory that a process may take. `source` names what sets it, for a message."""

    bytes: float
    source: str

    @property
    def is_setting(self) -> bool:
        return self.source == "memory_limit_gb"

    @property
    def remedy(self) -> str:
        return f"Raise {self.source}, which is {self.bytes / 2**30:.3g} GB"

    def __str__(self) -> str:
        return f"{self.source} of {self.bytes / 2**30:.3g} GB"


@dataclass(frozen=True)
class Limits:
    """What a process may use.

    `cores` has the allowed logical CPUs of each physical core. `quota` is in cores.
    """

    cores: list[list[int]]
    quota: float = math.inf
    physical_memory: float = math.inf
    container_memory: float = math.inf
    data: float = math.inf
    address_space: float = math.inf
    processes: float = math.inf
    files: float = math.inf
    cpu_seconds: float = math.inf

    @property
    def cpus(self) -> set[int]:
        return {cpu for core in self.cores for cpu in core}

    def lanes(self, threads: int, wanted: int | None) -> tuple[int, str]:
        """Returns how many lanes fit, and what keeps them from being more."""
        if threads > len(self.cpus):
            allowed = f"only {len(self.cpus)} cores are allowed"
            raise UserError(f"Setting threads is {threads}, but {allowed}.")
        memory = min(self.physical_memory, self.container_memory)
        bounds = {
            "the setting lanes" if wanted else "the default": wanted or DEFAULT_MAX_LANES,
            "the physical cores": len(self.cores) / threads,
            "the container's CPU quota": self.quota / threads,
            # An estimate, which the user's own number overrules.
            "the memory": math.inf if wanted else memory / LANE_BYTES,
        }
        tightest = min(bounds, key=bounds.__getitem__)
        return max(1, int(bounds[tightest])), tightest

    def memory_of_a_process(self, setting_gb: float) -> MemoryLimit:
        return min(
            MemoryLimit(setting_gb * 2**30, "memory_limit_gb"),
            MemoryLimit(self.container_memory, "the container's memory limit"),
            MemoryLimit(self.data, "`ulimit -d`"),
            MemoryLimit(self.address_space, "`ulimit -v`"),
            key=lambda limit: limit.bytes,
        )

    def available_memory(self) -> float:
        return min(psutil.virtual_memory().available, self.container_memory)


def read_limits(root: Path = Path("/"), allowed: Collection[int] = ()) -> Limits:
    """Reads the limits from proc and sys in `root`. `allowed` takes the affinity's place."""
    require_linux()
    cores = defaultdict(list)
    for cpu in sorted(allowed or os.sched_getaffinity(os.getpid())):
        siblings = root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        cores[_text(siblings) or str(cpu)].append(cpu)
    memory = (
        _number(_text(folder / name))
        for folder in _cgroups(root, "memory")
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
    )
    processes = (_number(_text(folder / "pids.max")) for folder in _cgroups(root, "pids"))
    return Limits(
        cores=list(cores.values()),
        quota=min(map(_quota, _cgroups(root, "cpu")), default=math.inf),
        physical_memory=psutil.virtual_memory().total,
        container_memory=min(memory, default=math.inf),
        data=_rlimit(resource.RLIMIT_DATA),
        address_space=_rlimit(resource.RLIMIT_AS),
        processes=min([_rlimit(resource.RLIMIT_NPROC), *processes]),
        files=_rlimit(resource.RLIMIT_NOFILE),
        cpu_seconds=_rlimit(resource.RLIMIT_CPU),
    )


def cpus_in_order(cores: list[list[int]]) -> list[int]:
    """Lists one CPU of each core, and only then their siblings."""
    return [core[n] for n in range(max(map(len, cores))) for core in cores if n < len(core)]


def kills_for_memory(root: Path = Path("/")) -> int:
    """Counts the processes that the kernel has killed for memory in this process's cgroup.

    The topmost one has no count of its own, and the whole host's stands in for it.
    """
    names = "memory.events", "memory.oom_control"
    files = [*(f / name for f in _cgroups(root, "memory") for name in names), root / "proc/vmstat"]
    counts = (re.search(r"^oom_kill (\d+)", _text(file), re.MULTILINE) for file in files)
    return next((int(found[1]) for found in counts if found), 0)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yields this process's cgroups and all above them, in version 1 and in version 2."""
    memberships = re.findall(r"^\d+:(.*?):(.*)$", _text(root / "proc/self/cgroup"), re.MULTILINE)
    paths = {name: Path(path) for names, path in memberships for name in names.split(",")}
    mounts = re.findall(
        r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$",
        _text(root / "proc/self/mountinfo"),
        re.MULTILINE,
    )
    for mounted, place, kind, options in mounts:
        if kind == "cgroup" and controller not in options.split(","):
            continue
        hierarchy = controller if kind == "cgroup" else ""  # Version 2 has one, with no name.
        path, top = paths.get(hierarchy, Path("/")), _unescape(mounted)
        # A container may see only its own cgroup, at the top of the mount.
        below = path.relative_to(top) if path.is_relative_to(top) else Path()
        yield from (root / _unescape(place)[1:] / part for part in (below, *below.parents))


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _quota(folder: Path) -> float:
    both = _text(folder / "cpu.max").split()
    quota, period = both or (_text(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    return _number(quota) / int(period) if period else math.inf


def _rlimit(kind: int) -> float:
    return _number(str(resource.getrlimit(kind)[0]))


def _number(text: str) -> float:
    """Reads a limit. None is written as "max", as -1, or as a number near 2**63."""
    return int(text) if text.isdigit() and int(text) < 2**62 else math.inf


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
