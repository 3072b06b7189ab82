"""Checks of `diff`: what it says of identical code, and how small a change it catches."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from accuracy.rig import NEAR, TO_DICT, Rig
from torchrec_asv.core.outcome import Outcome

PLANNER = r"planner\.Enumerate\.time"
SHARDED_STEP = r"ebc_sharded\.Step\.time_train_step.*table_wise"
IMPORT = r"importing\.Import"
# A step has no one function. This adds 5% of each rank's time from forward to the end of backward.
SLOWER_STEP = """

import time as _time

_forward, _backward, _started = DistributedModelParallel.forward, torch.autograd.backward, [0]


def _noted(*args, **kwargs):
    _started[0] = _time.perf_counter()
    return _forward(*args, **kwargs)


def _slowed(*args, **kwargs):
    _backward(*args, **kwargs)
    until = _started[0] + 1.05 * (_time.perf_counter() - _started[0])
    while _time.perf_counter() < until: pass


DistributedModelParallel.forward, torch.autograd.backward = _noted, _slowed
"""


class _Run(NamedTuple):
    status: int
    cases: list[dict[str, Any]]
    seconds: float


def _diffs(rig: Rig, pairs: Iterable[tuple[str, str]], *options: str) -> list[_Run]:
    runs = []
    for pair in pairs:
        started = time.monotonic()
        runs.append(run := _Run(*rig.diff(*pair, *options), time.monotonic() - started))
        verdicts = dict(Counter(case["verdict"] for case in run.cases))
        print(f"    exit {run.status} in {run.seconds:.0f} s: {verdicts}", flush=True)
        for case in run.cases:
            if case["verdict"] == "inconclusive":
                print(f"      {case['name']}: {case['low']:.3f} to {case['high']:.3f}", flush=True)
    seconds = [run.seconds for run in runs]
    print(f"  seconds: median {median(seconds):.0f}, longest {max(seconds):.0f}")
    return runs


def _identical(rig: Rig, count: int, *options: str) -> list[dict[str, Any]]:
    commits = [rig.commit_harmless(NEAR, number) for number in range(count + 1)]
    runs = _diffs(rig, pairwise(commits), *options)
    cases = [case for run in runs for case in run.cases]
    times = [case for case in cases if case["metric"] == "time"]
    print(f"  exit statuses: {dict(Counter(run.status for run in runs))}")
    print(f"  verdicts: {dict(Counter(case['verdict'] for case in cases))}")
    covering = sum(case["low"] <= 1 <= case["high"] for case in times)
    print(f"  95% intervals of a time that cover 1: {covering} of {len(times)}", flush=True)
    # The trees differ in functions that nothing calls.
    is_quiet = all(run.status == Outcome.NOT_JUDGED.exit_status for run in runs)
    rig.require(is_quiet, "an edit that nothing runs is not judged, and raises no alarm")
    rig.require(len(times) - covering <= 1 + 0.1 * len(times), "nine in ten intervals cover")
    return times


def _catch(rig: Rig, heads: Sequence[str], pattern: str, *options: str) -> None:
    base = rig.commit_release(NEAR)
    runs = _diffs(rig, ((base, head) for head in heads), *options)
    found = [case for run in runs for case in run.cases if re.search(pattern, case["name"])]
    misses = [case for case in found if not case["regression"]]
    size = median(case["ratio"] for case in found)
    print(
        f"  {found[0]['name']}: {size:.3f}, caught {len(found) - len(misses)} times in {len(found)}"
    )
    rig.require(not misses, "the plant is caught every time")
    for case in misses:
        print(f"    {case['verdict']}: {case['low']:.3f} to {case['high']:.3f}", flush=True)


def same_diff(rig: Rig, count: int) -> None:
    """`diff` of the core tier between trees that run the same code."""
    _identical(rig, count, "--tier=core")


def small_diff(rig: Rig, count: int) -> None:
    """Whether `diff` catches 5% added to `to_dict`, in the whole core tier."""
    heads = [rig.commit_slowdown(NEAR, 0.05, "computing", number) for number in range(count)]
    _catch(rig, heads, TO_DICT, "--tier=core")


def one_percent(rig: Rig, count: int) -> None:
    """Whether `--threshold 1` catches 2% added to `to_dict`."""
    heads = [rig.commit_slowdown(NEAR, 0.02, "computing", number) for number in range(count)]
    _catch(rig, heads, TO_DICT, "--threshold=1", f"--bench={TO_DICT}")


def long_intervals(rig: Rig, count: int) -> None:
    """The intervals of the planner, a sharded step and the import, on identical code."""
    times = _identical(rig, count, f"--bench={PLANNER}|{SHARDED_STEP}|{IMPORT}")
    for name in dict.fromkeys(case["name"] for case in times):
        widths = [(c["high"] / c["low"]) ** 0.5 - 1 for c in times if c["name"] == name]
        print(f"  {name}: median {median(widths):.1%} each way, widest {max(widths):.1%}")


def slow_planner(rig: Rig, count: int) -> None:
    """Whether `diff` catches 5% added to the planner."""
    enumerating = "torchrec/distributed/planner/enumerators.py", "EmbeddingEnumerator.enumerate"
    heads = [rig.commit_slowdown(NEAR, 0.05, "computing", n, enumerating) for n in range(count)]
    _catch(rig, heads, PLANNER, f"--bench={PLANNER}")


def slow_step(rig: Rig, count: int) -> None:
    """Whether `diff` catches 5% added to a sharded step."""
    file = "torchrec/distributed/model_parallel.py"
    heads = [rig.commit_release(NEAR, f"{SLOWER_STEP}# {n}\n", file) for n in range(count)]
    _catch(rig, heads, SHARDED_STEP, f"--bench={SHARDED_STEP}")
