"""`measure` and `list` on a real stack. Each command loads torch, so each test asks a lot."""

import csv
import json
import os
from pathlib import Path

import pytest
from helpers import cli, make_workspace

from torchrec_asv.sources.releases import RELEASES

pytestmark = pytest.mark.stack

MODEL = Path(__file__).parent / "samples" / "model.csv"
# Its clock moves only by what a call says, so every time below is exact.
OWN = """
import os
from pathlib import Path

import torch
import torchrec

NOW = [0.0]


class Own:
    param_names = ["megabytes", "kind"]
    params = [[1], ["fine"]]
    choices = {"kind": ["fine", "absent", "crashes"]}
    number = 1
    timer = staticmethod(lambda: NOW[0])

    def setup(self, megabytes, kind):
        if kind == "absent":
            raise NotImplementedError("not in this version")
        self.is_used = False

    def time_counting(self, megabytes, kind):
        assert not self.is_used
        self.is_used = True
        self.calls = getattr(self, "calls", 0) + 1
        if kind == "crashes" and self.calls == 4:
            os._exit(7)
        NOW[0] += self.calls
        return torch.ones(megabytes * 2**18)

    def track_isa(self, *_):
        return os.environ["FBGEMM_ENABLE_INSTRUCTIONS"] == "AVX2"


class Steady:
    timer = staticmethod(lambda: NOW[0])

    def time_step(self):
        NOW[0] += 3 if Path(torchrec.__file__).with_name("slow").exists() else 2
"""


@pytest.fixture
def workspace(tmp_path):
    return make_workspace(tmp_path / "workspace", benchmarks={"own.py": OWN})


def test_kernels_and_a_model_without_a_workspace(tmp_path):
    done = cli(
        *("measure", "Gemm.gemm", "-M", "2,8", "-N", 32, "-K", 64, "--dtype", "int8,fp8"),
        *("--tables", MODEL, "--batch", 8, "--num-iters", 3, "--flush"),
        *("--csv", "rows.csv", "--plot", "plot.svg", "--trace", "trace.json"),
        cwd=tmp_path,
        status=3,
    )
    assert "fbgemm_gemm.Gemm.gemm  b=1 n=32 k=64" in done.stdout
    assert "m=8 n=32 k=64 dtype=fp8: FP8 kernels need a GPU" in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"rows.csv", "plot.svg", "trace.json"}

    *kernels, model = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    assert [row["dtype"] for row in kernels] == ["fp32", "int8", "fp8"] * 2
    fp32, int8, fp8 = kernels[3:]
    flops = float(int8["gflops"]) * float(int8["p50_s"]) * 1e9
    assert flops == pytest.approx(2 * 8 * 32 * 64, rel=1e-4)
    assert float(fp32["mse"]) < 1e-10 < float(int8["mse"]) < 0.01
    assert int8["speedup_over_fp32"] and int8["gb_per_s"] and fp8["status"] == "skipped"
    assert (model["case"], model["batch"]) == ("model_model.Model.forward", "8")
    assert model["iterations"] == "3"

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "process_name" for event in events) == 5
    spans = [event for event in events if event["ph"] == "X"]
    assert sum(s["args"]["calls"] for s in spans if s["name"] == "quantized::linear") == 2
    assert sum(s["args"]["calls"] for s in spans if "embedding_bag" in s["name"]) == 4
    whole = [span["dur"] / 1e6 for span in spans if span["name"] == "one call"][-1]
    assert whole == pytest.approx(float(model["p50_s"]), rel=1e-3)
    assert "dtype=int8" in (tmp_path / "plot.svg").read_text()


def test_own_parameters_iterations_and_failures(workspace):
    before = sorted(workspace.rglob("*"))
    done = cli(
        *("measure", "own.Own", "--param", "megabytes=8", "--param", "kind=crashes,absent,fine"),
        *("--num-iters", 5, "--warmup", 2, "--isa", "avx2", "--json", "-"),
        cwd=workspace,
        status=2,
    )
    crashed, absent, fine, *_, isa = json.loads(done.stdout)["rows"]
    assert (crashed["status"], absent["status"]) == ("failed", "skipped")
    assert "kind=crashes: ended the interpreter with status 7" in done.stderr
    assert absent["reason"] == "not in this version"
    assert fine["seconds"] == [3, 4, 5, 6, 7]
    assert (fine["mean_s"], fine["p50_s"], fine["p90_s"]) == pytest.approx((5, 5, 6.6))
    assert fine["memory_bytes"] == pytest.approx(8 * 2**20, rel=0.1)
    assert isa["value"] == 1
    assert sorted(workspace.rglob("*")) == before


@pytest.mark.parametrize("caches", ["--flush", "--no-flush"])
def test_two_sides(workspace, tmp_path, caches):
    for name in ("slow", "quick"):
        RELEASES["1.8.0"].source.open().extractall(tmp_path / name)
        (tmp_path / name / "torchrec" / name).touch()
    done = cli(
        *("measure", "Steady", "--target", tmp_path / "slow", "--against", tmp_path / "quick"),
        *("--num-iters", 2, caches, "--json", "-"),
        cwd=workspace,
    )
    target, against = json.loads(done.stdout)["rows"]
    assert (target["seconds"], against["seconds"]) == ([3, 3], [2, 2])
    assert target["ratio_low"] < target["ratio"] == pytest.approx(1.5)


def test_a_size_beyond_memory_is_refused(tmp_path):
    done = cli("measure", "ebc.Dlrm", "--rows", "10,1e12", cwd=tmp_path, status=2)
    assert "rows=1000000000000 width=128 batch=512 pooling=10 needs about" in done.stderr
    assert done.stdout == ""


def test_a_typo_is_refused_without_a_stack_once_the_suite_is_known(tmp_path):
    # Its own path makes this suite one that has never loaded.
    own = {"own.py": f"{OWN}# {tmp_path} {os.getpid()}"}
    workspace = make_workspace(tmp_path, benchmarks=own, stacks={"none": {"python": "/no/python"}})

    def refusal(*arguments):
        return cli("measure", *arguments, "--stack", "none", cwd=workspace, status=2).stderr

    assert "no interpreter" in refusal("own.Steddy")
    cli("list", cwd=workspace)
    assert "Did you mean 'own.Steady'?" in refusal("own.Steddy")
    assert "Valid: fp32, fp16, int8, fp8" in refusal("Gemm.gemm", "--dtype", "int3")
    assert "no interpreter" in refusal("own.Steady")


def test_list(workspace):
    cases = {item["case"]: item for item in json.loads(cli("list", "--json", cwd=workspace).stdout)}
    assert cases["own.Own.counting"]["params"]["kind"] == {
        "option": "--param kind",
        "default": ["fine"],
        "choices": ["fine", "absent", "crashes"],
    }
    assert cases["fbgemm_gemm.Gemm.gemm"]["tier"] == "stack"
    assert not any("python_calls" in name for name in cases)
