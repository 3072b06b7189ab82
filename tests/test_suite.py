import json
import os
from functools import partial
from pathlib import Path

import psutil
import pytest
from helpers import make_workspace

from torchrec_asv.compare.jobs import check_side
from torchrec_asv.compare.output_jobs import on_other_inputs, record
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.records import Case
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.opening import find_workspace

pytestmark = pytest.mark.stack

GOLDEN = Path(__file__).parent / "samples" / "versions.json"


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    workspace = find_workspace(make_workspace(tmp_path_factory.mktemp("suite"), lanes=1))
    with open_bench(workspace, [workspace.reference]) as bench:
        yield bench


def test_no_edit_restarts_a_series_unnoticed(bench):
    """After an intended change of a workload, run this with UPDATE_VERSIONS=1."""
    versions = {b.name: b.version for b in bench.benchmarks if b.name == b.method}
    if os.environ.get("UPDATE_VERSIONS"):
        GOLDEN.write_text(json.dumps(versions, indent=1, sort_keys=True) + "\n")
    assert versions == json.loads(GOLDEN.read_text())


def test_tiers(bench):
    core, everything = bench.select([], kernels=False), bench.select(["."], kernels=False)
    assert {case.benchmark.tier for case in core} == {"core"}
    assert sum(case.metric == "time" for case in core) == 12
    assert {case.benchmark.tier for case in everything} == {"core", "full"}
    with pytest.raises(UserError, match="torchrec-asv measure"):
        bench.select(["fbgemm_gemm"], kernels=False)


def untracked_choices(benchmarks):
    """One small case for each value that only `measure` reaches."""
    small, cases = {"keys": "4", "tables": "2", "groups": "2"}, {}
    for benchmark in (item for item in benchmarks if item.metric == "time"):
        grid = dict(zip(benchmark.param_names, benchmark.params, strict=True))
        for name, values in benchmark.choices.items():
            for value in values if name in grid else ():
                params = {key: small.get(key, row[0]) for key, row in grid.items()} | {name: value}
                method = benchmark.name.split(".")[::2]
                case = None if value in grid[name] else Case(benchmark, tuple(params.values()))
                key = *method, benchmark.version, name, value
                cases[key] = case and cases.get(key, case)
    return list(filter(None, cases.values()))


def test_every_choice_runs_or_says_why_not(bench):
    cases = untracked_choices(bench.benchmarks)
    assert any("Unpooled" in case.name and "script" in case.name for case in cases)
    check = partial(check_side, target=bench.workspace.reference)
    sides = {c.name: bench.engine.submit(partial(check, case=c)).result() for c in cases}
    assert {name: s.reason for name, s in sides.items() if s.status not in ("ok", "skipped")} == {}


def test_every_case_runs_on_the_reference_and_no_rank_outlives_it(bench):
    reference = bench.workspace.reference
    problems = {}
    for case in bench.select(["."], kernels=True):
        if case.decides:
            side = bench.engine.submit(partial(check_side, case=case, target=reference)).result()
            if side.status != "ok":
                problems[case.name] = side.status, side.reason
    fp8 = [c.name for c in bench.select(["'fp8'"], kernels=True) if c.decides]
    assert fp8
    (too_new,) = (c for c in bench.select(["planner_dry_run"], kernels=False) if c.decides)
    assert problems.pop(too_new.name)[0] == "skipped"
    newest = partial(check_side, case=too_new, target=bench.workspace.target("pypi:1.9.2"))
    assert bench.engine.submit(newest).result().status == "ok"
    assert problems == dict.fromkeys(fp8, ("skipped", "FP8 kernels need a GPU"))
    (keeper,) = (p for p in psutil.Process().children() if "torchrec_asv.worker" in p.cmdline())
    (server,) = keeper.children()
    primed = [process for target in server.children() for process in target.children()]
    assert primed
    assert not any(process.children() for process in primed)


def test_the_other_inputs_are_right_wherever_torchrec_takes_them(bench):
    def faults(lane, case):
        return record(lane, case, on_other_inputs, target).outputs.faults

    target = bench.workspace.target("pypi:1.9.2")
    cases = {b.other_inputs: b.cases[0] for b in bench.benchmarks if b.other_inputs}
    found = [bench.engine.submit(partial(faults, case=case)).result() for case in cases.values()]
    failed = {
        (name.rpartition(".")[2], inputs.partition(" and")[0].partition(",")[0])
        for name, own in zip(cases, found, strict=True)
        for inputs in own
        if own[inputs]
    }
    modules = "pooled", "pooled_and_quantized", "unpooled", "check_other_inputs"
    refused = {("conversions", "an empty batch"), *((m, "variable batches") for m in modules)}
    assert failed == refused and sum(map(len, found)) > 150
