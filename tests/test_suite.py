import json
import os
from functools import partial
from pathlib import Path

import psutil
import pytest
from helpers import make_workspace

from torchrec_asv.bench import open_bench
from torchrec_asv.errors import UserError
from torchrec_asv.measure.jobs import check_side
from torchrec_asv.workspace import find_workspace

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


def test_every_case_runs_on_the_reference_and_no_rank_outlives_it(bench):
    reference = bench.workspace.reference
    problems = {}
    for case in bench.select(["."], kernels=True):
        if case.decides:
            side = bench.engine.submit(partial(check_side, case=case, target=reference)).result()
            if side.status != "ok" and "fp8" not in case.name:
                problems[case.name] = side.reason
    assert problems == {}
    (server,) = (p for p in psutil.Process().children() if "torchrec_asv.worker" in p.cmdline())
    primed = [process for target in server.children() for process in target.children()]
    assert primed
    assert not any(process.children() for process in primed)
