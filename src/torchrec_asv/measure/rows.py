"""What `measure` found: one row per case."""

from typing import Any

import numpy as np
from msgspec import Struct

from torchrec_asv.core.case_names import short_name
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.parameters import plain_value
from torchrec_asv.core.records import Benchmark, Case, Machine, Status

BASELINE_DTYPE = "fp32"


class Timing(Struct, frozen=True):
    """Seconds per call. `std` is None for a single iteration."""

    iterations: int
    mean: float
    std: float | None
    p50: float
    p90: float

    @classmethod
    def of(cls, seconds: list[float]) -> "Timing":
        p50, p90 = map(float, np.percentile(seconds, [50, 90]))
        std = float(np.std(seconds, ddof=1)) if len(seconds) > 1 else None
        return cls(len(seconds), float(np.mean(seconds)), std, p50, p90)


class Figures(Struct, kw_only=True):
    """What one target gave. `value` is that of a `track_` benchmark, `debug` for a failure."""

    status: Status = "ok"
    reason: str = ""
    output: str = ""
    debug: str = ""
    timing: Timing | None = None
    seconds: list[float] = []
    memory: float | None = None
    value: float | None = None
    work: dict[str, float] = {}
    speedup: float | None = None
    events: list[dict[str, Any]] = []

    def billions_per_second(self, figure: str) -> float | None:
        """Returns the rate of "flops" or "bytes" at the median time."""
        if self.timing and figure in self.work:
            return self.work[figure] / self.timing.p50 / 1e9
        return None


class Row(Struct):
    """One case's figures on each side. `ratio` is the first side's time over the second's."""

    case: Case
    by_side: list[Figures]
    ratio: Interval | None = None

    @property
    def name(self) -> str:
        return short_name(self.case.benchmark)

    @property
    def params(self) -> dict[str, int | float | str]:
        values = map(plain_value, self.case.params)
        return dict(zip(self.case.benchmark.param_names, values, strict=True))

    @property
    def title(self) -> str:
        return " ".join([self.name, *(f"{name}={value}" for name, value in self.params.items())])


class Method(Struct, frozen=True, kw_only=True):
    """How each case is timed. None leaves a count to the clock."""

    iterations: int | None = None
    warmup: int | None = None
    flush: bool = False
    trace: bool = False


class SideName(Struct, frozen=True):
    target: str
    stack: str
    versions: dict[str, str]

    def __str__(self) -> str:
        return f"{self.target} on stack {self.stack}"


class Results(Struct, kw_only=True):
    machine: Machine
    device: str
    threads: int
    isa: str | None
    method: Method
    sides: list[SideName]
    rows: list[Row] = []

    @property
    def by_name(self) -> dict[str, list[Row]]:
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(row.name, []).append(row)
        return groups


def has_baseline(benchmark: Benchmark) -> bool:
    """Says whether this is a kernel that is tracked in fp32 beside narrower types."""
    dtypes = dict(zip(benchmark.param_names, benchmark.params, strict=True)).get("dtype", [])
    return benchmark.tier == "stack" and repr(BASELINE_DTYPE) in dtypes and len(dtypes) > 1


def add_speedups(rows: list[Row]) -> None:
    """Notes how many times faster each kernel is than fp32 at the same sizes."""

    def sizes(row: Row) -> tuple[object, ...]:
        return row.name, *(value for name, value in row.params.items() if name != "dtype")

    kernels = [row for row in rows if has_baseline(row.case.benchmark)]
    baselines = {sizes(row): row for row in kernels if row.params["dtype"] == BASELINE_DTYPE}
    for row in kernels:
        if (baseline := baselines.get(sizes(row), row)) is not row:
            for ours, theirs in zip(row.by_side, baseline.by_side, strict=True):
                if ours.timing and theirs.timing:
                    ours.speedup = theirs.timing.p50 / ours.timing.p50
