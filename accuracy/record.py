"""Records real pairs, which tests/test_replay.py replays: `python -m accuracy.record`."""

import json
import math
from functools import partial
from pathlib import Path

from accuracy.rig import NEAR, Rig, bursty_load
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.compare.timed_pairs import time_case
from torchrec_asv.core.cache_folder import scratch_dir
from torchrec_asv.core.records import Case
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.opening import find_workspace

RECORDING = Path(__file__).parents[1] / "tests" / "samples" / "pairs.json"
INTERPRETERS, ROUNDS_IN_EACH, PAIRS = 8, 3, 12
PLANT = 0.05
# From the quietest case of the core tier to the noisiest, and a whole step.
UNCHANGED = (
    r"\.Construction.time_constructor",
    r"\.ToDict.time_to_dict.*eager",
    r"ebc.ManyTables.time_forward",
    r"kjt_construction.LargeBatch.time_from_lengths_sync",
    r"dlrm_training.Step.time_step.*none",
)
PLANTED = (r"\.ToDict.time_to_dict.*eager",)


def _rounds(lane: Lane, cases: list[Case], base: Target, head: Target) -> list[list[list[float]]]:
    """Gives each round's log ratios by case. All rounds are forked from one new interpreter."""
    lane.restart()
    sampling, rounds = Sampling(min_pairs=PAIRS, max_pairs=PAIRS), []
    for _ in range(ROUNDS_IN_EACH):
        lane.reimport(base, head)
        timed = (time_case(lane, case, head, base, sampling) for case in cases)
        rounds.append([[round(math.log(ratio), 4) for ratio in item.ratios] for item in timed])
    return rounds


def _record(rig: Rig, load: str, plant: float) -> list[dict[str, object]]:
    first = rig.commit_release(NEAR)
    commits = [
        rig.commit_slowdown(NEAR, plant, "computing", n) if plant else rig.commit_harmless(NEAR, n)
        for n in range(INTERPRETERS)
    ]
    workspace = find_workspace(rig.workspace)
    base, *heads = map(workspace.target, [first, *commits])
    with open_bench(workspace, [base]) as bench, bursty_load(load == "bursty"):
        selected = bench.select(PLANTED if plant else UNCHANGED, kernels=False)
        cases = [case for case in selected if case.metric == "time"]
        jobs = [
            bench.engine.submit(partial(_rounds, cases=cases, base=base, head=h)) for h in heads
        ]
        rounds = [taken for job in jobs for taken in job.result()]
    return [
        {"case": case.name, "load": load, "plant": plant, "rounds": [row[index] for row in rounds]}
        for index, case in enumerate(cases)
    ]


def main() -> None:
    rows = []
    for load in ("idle", "bursty"):
        for plant in (0, PLANT):
            with scratch_dir() as folder:
                rows += _record(Rig(folder), load, plant)
    lines = (json.dumps(row, separators=(",", ":")) for row in rows)
    RECORDING.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
