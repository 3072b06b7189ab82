"""What the engine is told: the targets, and how to run them."""

from dataclasses import dataclass, field

from torchrec_asv.analysis.noise import MODEL, Noise
from torchrec_asv.core.debug_command import debug_command
from torchrec_asv.core.records import Case, Manner
from torchrec_asv.history.source import Source
from torchrec_asv.stacks.table import DEFAULT_STACK, Stack

# Raise this when values stop being comparable with stored ones. It starts a new epoch.
METHOD_VERSION = 2


@dataclass(frozen=True)
class Target:
    """A TorchRec source tree on a stack."""

    source: Source
    stack: Stack
    commit: str = field(default="", compare=False)

    @property
    def label(self) -> str:
        return self.source.label

    def debug_command(self, case: Case) -> str:
        stack = ["--stack", self.stack.name] * (self.stack.name != DEFAULT_STACK)
        return debug_command(case, self.commit[:12] or self.label, stack)


@dataclass(frozen=True)
class Options:
    """What is fixed for the life of a worker.

    `alias` is another name for the suite's package. `shared` is a folder for all of a host's lanes.
    Where a case is killed on one target and runs on one of the `witnesses`, the machine is cleared.
    """

    suite: Source
    threads: int = 1
    timeout: float = 60.0
    memory_limit_gb: float = 8.0
    callgrind: bool = False
    environment: dict[str, str] = field(default_factory=dict)
    pythonpath: tuple[str, ...] = ()
    alias: str = ""
    shared: str = ""
    witnesses: tuple[Target, ...] = ()


@dataclass(frozen=True)
class Sampling:
    """How many process pairs a round takes: until `precision`, or for `seconds` beyond the first.

    A case that `is_closest` to an edit is followed for long enough to see its rare calls. `noise`
    is the case's own, and `manner` what earlier pairs have shown of how to take them.
    """

    min_pairs: int = 4
    max_pairs: int = 30
    precision: float = 0.01
    seconds_per_pair: tuple[float, float] = (0.06, 0.15)
    seconds: float = 2.5
    is_closest: bool = False
    noise: Noise = MODEL.unknown
    manner: Manner | None = None

    def sees_rare_calls(self, case: Case) -> bool:
        """A user's script stands for their job, whatever was edited."""
        return (self.is_closest or bool(case.benchmark.script)) and not case.benchmark.runs_once
