"""Whether `diff` sees costs beside the typical call, and at the size that a plain loop does."""

import json
import math
import os
import subprocess
from statistics import median
from typing import Any, NamedTuple

from accuracy.planting import unless_scripted, with_line
from accuracy.rig import JAGGED, NEAR, TO_DICT, Rig
from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.suite.assembly import installed_suite

STATE = b"\nimport itertools\ncalls, kept = itertools.count(), []\n"
# Several full collections must fall in it.
LOOP_SECONDS = 30
# Nothing of ours is in this but the benchmark: the collector is on, and glibc is as it comes.
PLAIN_LOOP = """
import json, os, resource, time
os.sched_setaffinity(0, {{min(os.sched_getaffinity(0))}})
from benchmarks.{module} import {owner}
case, params = {owner}(), [row[0] for row in {owner}.params]
print(flush=True)
input()

def loop(seconds):
    spent, calls, deadline = 0, 0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        {before_each}
        started = time.thread_time()
        case.{method}(*params)
        spent += time.thread_time() - started
        calls += 1
    return spent, calls, 4096 * int(open("/proc/self/statm").read().split()[1])

case.setup(*params)
*_, before = loop(1)
spent, calls, after = loop({seconds})
print(json.dumps([spent / calls, (after - before) / calls]))
"""


class Plant(NamedTuple):
    """A line to plant. `reason` is what the report must say: one of `why`, or a leak."""

    line: str
    reason: str
    benchmark: str = "kjt_to_dict.ToDict.time_to_dict"


PLANTS = (
    Plant("next(calls) % 50 or sum(range(6_000_000))", "rare_calls"),
    Plant("next(calls) % 280 or sum(range(30_000_000))", "rare_calls"),
    Plant("self._owner = self", "collector", "kjt_construction.Construction.time_then_to_dict"),
    Plant("torch.empty(10_000_000)[::1024].zero_()", "page_faults"),
    Plant("kept.append(torch.ones(4096))", "leak"),
)


def plants(rig: Rig, count: int) -> None:
    """Lines at the top of `to_dict`: rare slow calls, a cycle, page faults and a leak."""
    base = rig.commit_release(NEAR)
    for plant in PLANTS:
        pattern = TO_DICT if plant.benchmark.endswith(".time_to_dict") else plant.benchmark
        heads = [_commit(rig, plant) for _ in range(count)]
        found = [rig.diff(base, head, "-b", pattern)[1][0] for head in heads]
        (before, _), (after, growth) = _plain_loops(rig, plant, base, heads[0])
        if plant.reason == "leak":
            sizes, truth = [case["leak"][1] if case["leak"] else 0 for case in found], growth
        else:
            sizes, truth = [case["ratio"] or math.nan for case in found], after / before
        named = sum(plant.reason in _reasons(case) for case in found)
        print(
            f"  {plant.line}: flagged {sum(case['regression'] for case in found)} times in {count},"
            f" {plant.reason} named {named} times; median {median(sizes):,.2f},"
            f" from {min(sizes):,.2f} to {max(sizes):,.2f}; a plain loop {truth:,.2f}",
            flush=True,
        )
        is_flagged = all(case["regression"] for case in found)
        rig.require(is_flagged and named == count, f"{plant.line} is flagged, for its reason")


def _reasons(case: dict[str, Any]) -> list[str]:
    reasons = list(case["why"])
    if case["leak"]:
        reasons.append("leak")
    return reasons


def _commit(rig: Rig, plant: Plant) -> str:
    place = JAGGED, "KeyedJaggedTensor.to_dict"
    files = with_line(RELEASES[NEAR].files(), place, unless_scripted(plant.line))
    files[JAGGED] += STATE + f"# {rig.draw.random()}\n".encode()
    return rig.commit_files(files, plant.line)


def _plain_loops(rig: Rig, plant: Plant, *commits: str) -> list[list[float]]:
    """Measures each commit's seconds and bytes of growth per call, in a plain loop.

    The loops share a core, so the host hits both.
    """
    module, owner, method = plant.benchmark.split(".")
    before_each = "case.setup(*params)" if method == "time_to_dict" else "pass"
    program = PLAIN_LOOP.format(
        module=module, owner=owner, method=method, before_each=before_each, seconds=LOOP_SECONDS
    )
    loops = [
        subprocess.Popen(
            [rig.python, "-c", program],
            cwd=installed_suite().parent,
            env=os.environ | {"PYTHONPATH": str(rig.tree(commit)), "OMP_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        for commit in commits
    ]
    for loop in loops:
        assert loop.stdout
        loop.stdout.readline()
    for loop in loops:
        assert loop.stdin
        os.write(loop.stdin.fileno(), b"\n")
    return [json.loads(loop.communicate()[0]) for loop in loops]
