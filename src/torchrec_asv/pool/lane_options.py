"""What a lane is told once, for the life of its workers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torchrec_asv.core.records import Case
from torchrec_asv.pool.targets import Target
from torchrec_asv.project import TORCHREC, Project
from torchrec_asv.sources.source import Source


class Witness(NamedTuple):
    """A target on which a case is tried after it was killed on another.

    If `runs` finds that a lane runs the case there, the machine was not at fault.
    """

    target: Target
    runs: Callable[[Any, Case, Target], bool]


@dataclass(frozen=True)
class Options:
    """What is fixed for the life of a worker.

    `alias` is another name for the suite's package. `shared` is a folder for all of a host's lanes.
    """

    suite: Source
    project: Project = TORCHREC
    threads: int = 1
    timeout: float = 60.0
    memory_limit_gb: float = 8.0
    callgrind: bool = False
    environment: dict[str, str] = field(default_factory=dict)
    pythonpath: tuple[str, ...] = ()
    alias: str = ""
    shared: str = ""
    witnesses: tuple[Witness, ...] = ()
