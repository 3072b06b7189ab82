"""The plain records that pass from measuring to storing, analysing and reporting."""

from dataclasses import dataclass
from itertools import product
from typing import Annotated, Literal

from msgspec import Meta, Struct

from torchrec_asv.worker.instruments.count_table import COUNTS, CountName
from torchrec_asv.worker.instruments.reports import CountSite

Status = Literal["ok", "skipped", "failed", "needs_stack"]
Metric = Literal["time", "memory", "track", CountName, "leaked_bytes"]
COUNT_UNITS: dict[Metric, str] = {name: count.unit for name, count in COUNTS.items()}
# What a GPU cluster would feel. These are counted by line, and in ranks too.
HOOKED_COUNT_UNITS: dict[Metric, str] = {
    name: count.unit for name, count in COUNTS.items() if count.hook
}
# The series that come with a timed benchmark.
COMPANION_UNITS: dict[Metric, str] = {**COUNT_UNITS, "leaked_bytes": "bytes"}


def case_name(benchmark: str, params: tuple[str, ...]) -> str:
    """Names a case as asv writes it, and as `-b` matches it."""
    return f"{benchmark}({', '.join(params)})" if params else benchmark


class Benchmark(Struct, frozen=True, kw_only=True):
    """One of asv's benchmarks. A count is one too, with the timed benchmark as its `method`.

    `counts` says whether it is profiled in its own process. `only_counts` narrows its series.
    `can_leak` says whether its processes are watched for leaks. `threshold` is in percent.
    What a job `runs_once`, such as sharding its model, has no rare calls to look for.
    `script` has the words that name a user's script on the command line. `other_inputs` names
    its checks of other inputs, which many benchmarks share. One that is a `test` has its id, and
    the functions that are `timed` in it, unless all of it is.
    """

    name: str
    method: str
    metric: Metric
    unit: str
    version: str
    params: list[list[str]]
    param_names: list[str]
    tier: Literal["core", "full", "stack"] = "core"
    doc: str = ""
    code: str = ""
    pretty_name: str | None = None
    timeout: float | None = None
    choices: dict[str, list[str]] = {}
    number: int = 0
    all_cores: bool = False
    counts: bool = False
    only_counts: list[Metric] | None = None
    can_leak: bool = False
    threshold: Annotated[float, Meta(gt=0)] | None = None
    higher_is_better: bool = False
    runs_once: bool = False
    is_own: bool = False
    script: list[str] = []
    is_one_shot: bool = False
    test: str = ""
    timed: list[tuple[str, str]] = []
    other_inputs: str = ""
    setup_cache: str = ""
    setup_cache_timeout: float | None = None
    # The attributes that have no effect, and what `asv check` finds wrong.
    ignored: list[str] = []
    problem: str = ""

    @property
    def module(self) -> str:
        return self.name.partition(".")[0]

    @property
    def needs_every_core(self) -> bool:
        """Whether it must run alone. Ranks that are only weighed can share a core."""
        return self.all_cores and self.unit != "bytes"

    @property
    def is_raw(self) -> bool:
        """Whether each call starts a new interpreter."""
        return self.method.rpartition(".")[2].startswith("timeraw")

    @property
    def counted(self) -> list[Metric]:
        if self.only_counts is None:
            return list(COUNT_UNITS) if self.counts else []
        return [metric for metric in COUNT_UNITS if metric in self.only_counts]

    @property
    def companions(self) -> list[Metric]:
        leak: list[Metric] = ["leaked_bytes"] if self.can_leak else []
        return self.counted + leak if self.metric == "time" else []

    @property
    def cases(self) -> list["Case"]:
        return [Case(self, params) for params in product(*self.params)]


class Case(Struct, frozen=True):
    """A benchmark with one value, as its repr, for each parameter."""

    benchmark: Benchmark
    params: tuple[str, ...]

    @property
    def name(self) -> str:
        return case_name(self.benchmark.name, self.params)

    @property
    def metric(self) -> Metric:
        return self.benchmark.metric

    @property
    def decides(self) -> bool:
        """Whether it gives a verdict. Time and memory do, while counts only explain."""
        return self.metric not in COMPANION_UNITS

    @property
    def can_regress(self) -> bool:
        """Whether a history can have a finding in it. A leak can, though it gives no verdict."""
        return self.metric not in COUNT_UNITS

    @property
    def is_listed(self) -> bool:
        """Whether `-b` finds it. `diff` makes others from tests, switches and larger sizes."""
        benchmark = self.benchmark
        has_its_size = all(map(list.__contains__, benchmark.params, self.params))
        return has_its_size and not (benchmark.timed or benchmark.name.startswith("["))

    @property
    def workload(self) -> str:
        """The name that a timed case and its counts share."""
        return case_name(self.benchmark.method, self.params)


class Side(Struct, kw_only=True):
    """What one target gave: a value and, for time, a wall-clock reading per fresh process.

    A failure is `transient` if a busy machine or a low limit could be to blame, and not the code.
    Its `output` is the end of what the process printed, and is never stored.
    """

    status: Status = "ok"
    reason: str = ""
    transient: bool = False
    output: str = ""
    values: list[float] = []
    wall: list[float] = []
    counts: dict[Metric, int] = {}
    sites: list[CountSite] = []
    leak: float | None = None


class Manner(Struct, kw_only=True):
    """How a case's pairs must be taken, as its first ones have shown.

    `stretched` is the seconds of a long run, where a rising cost has made it longer. `gaps` has
    the `gap` of each pair that followed rare calls. `are_busy`: no side was seen to wait.
    """

    is_long: bool = False
    are_slow: bool = False
    are_busy: bool = True
    stretched: float = 0
    gaps: list[float] = []
    counts_garbage: bool | None = None


class Measurement(Struct, kw_only=True):
    """One case on a target, and on the base that it was paired with, if any.

    For each pair, `ratios` has that of the mean call, and `typical` that of the usual one.
    `growth` is what each of the head's calls adds to the next, as a part of the first.
    `round` names the imports that it descends from, which took `seconds_to_start` of its `seconds`.
    """

    head: Side
    base: Side | None = None
    ratios: list[float] = []
    typical: list[float] = []
    growth: float = 0
    is_crowded: bool = False
    fresh: bool = False
    number: int = 1
    manner: Manner | None = None
    round: str = ""
    seconds: float = 0
    seconds_to_start: float = 0


class Reading(Struct, kw_only=True, omit_defaults=True):
    """The stored result of one case at one commit. docs/formats.md describes the fields."""

    benchmark: str
    params: tuple[str, ...]
    version: str
    status: Status = "ok"
    reason: str = ""
    transient: bool | None = None
    suite: str = ""
    value: float | None = None
    low: float | None = None
    high: float | None = None
    samples: list[float] = []
    number: int = 1
    fresh: bool = False
    paired: bool = False
    anchor: str = ""
    calibration: float | None = None
    reference_calibration: float | None = None
    raw: list[float] = []
    raw_wall: list[float] = []
    raw_reference: list[float] = []
    measured_at: int = 0
    carried_from: str = ""

    @property
    def name(self) -> str:
        return case_name(self.benchmark, self.params)

    @property
    def link(self) -> float:
        """The anchor's time over the reference's."""
        if self.calibration and self.reference_calibration:
            return self.calibration / self.reference_calibration
        return 1.0


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    date: int
    author: str
    subject: str
    tags: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"{self.id[:8]} <{self.tags[0]}>" if self.tags else self.id[:8]

    def __str__(self) -> str:
        return f"{self.label} {self.subject}"


class Machine(Struct, frozen=True):
    """A processor model, not a host, so that fresh runners continue one series."""

    name: str
    cpu: str
    arch: str


class Epoch(Struct, frozen=True, kw_only=True):
    """All that must stay the same for values to be comparable. `name` ends in its hash."""

    name: str
    stack: str
    python: str
    device: str
    threads: int
    reference: str
    method: int
    started_at: int = 0
    versions: dict[str, str] = {}

    @property
    def env_name(self) -> str:
        return f"virtualenv-py{self.python}-{self.name}"


class Calibration(Struct, frozen=True, omit_defaults=True):
    """One case's time on the reference or on an anchor, taken once per epoch and machine."""

    name: str
    version: str
    seconds: float
    anchor: str = ""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.name, self.version, self.anchor
