"""Records and commits for the tests of logic that never measures."""

import psutil

from torchrec_asv.core.records import (
    Benchmark,
    Case,
    Commit,
    Epoch,
    Machine,
    Measurement,
    Reading,
    Side,
)

MACHINE = Machine("Test-CPU", "Test CPU", "x86_64")
EPOCH = Epoch(
    name="stack1.8-cpu-000000",
    stack="1.8",
    python="3.11",
    device="cpu",
    threads=1,
    reference="pypi:1.8.0",
    method=1,
)


def benchmark(name="a.A.time_x", metric="time", params=(), version="v1"):
    return Benchmark(
        name=name,
        method=name,
        metric=metric,
        unit="seconds" if metric == "time" else "bytes",
        version=version,
        params=[list(axis) for axis in params],
        param_names=[f"p{index}" for index in range(len(params))],
    )


TIMED = Case(benchmark(), ())


def commit(number):
    return Commit(f"{number:08d}".ljust(40, "f"), (), 1_700_000_000 + number, "A", "S", ())


def reading(case, value, **fields):
    defaults = {"paired": True, "measured_at": 1}
    if value is not None:
        defaults |= {"low": value * 0.995, "high": value * 1.005, "value": value}
        defaults["samples"] = [value * (1 + step / 1000) for step in range(-5, 5)]
    identity = {"benchmark": case.benchmark.name, "version": case.benchmark.version}
    return Reading(params=case.params, **identity, **defaults | fields)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def paired(ratios):
    """One round, with a couple of pairs for each ratio."""
    ratios = [ratio for ratio in ratios for _ in range(2)]
    return Measurement(head=Side(values=ratios), base=Side(values=[1.0]), ratios=ratios)
