"""A small real project whose cases share some of their work."""

import json

import pytest
from helpers import (
    Clone,
    made_up_workspace,
)
from in_process import few_pairs, invoke, one_engine, short_runs  # noqa: F401

from torchrec_asv.reach import traces

SLOW = "sum(range(20_000))"
PARTS = "torchrec/parts.py"
SOURCE = """\
import os, torch
def shared():
    return sum(range(2000))
def in_the_core():
    return sum(range(2000))
def unused():
    return 0
def make_table():
    return torch.ones(512, 512)
def copied(table):
    os.environ.get("COPYING")
    return table.contiguous()
def twice(make):
    make()
    return make()
class Trainer:
    def __init__(self):
        self.weights, self.steps = torch.zeros(4), 0
    def step(self, rate):
        self.weights += rate
        self.steps += 1
        if self.steps % 100 == 0:
            self.log()
    def log(self):
        pass
"""
FULL = """\
from torchrec import parts
tier, counts = "full", False
class Shared:
    params = [0, 500, 1000, 1500]
    def time_it(self, more):
        parts.shared()
        sum(range(more))
class Tables:
    params = ["ignores", "skips", "copies"]
    def setup(self, use):
        self.table = parts.make_table()
    def time_it(self, use):
        sum(range(2000))
        if use == "copies":
            parts.copied(self.table)
class Training:
    params = [0, 1]
    def setup(self, rate):
        self.trainer = parts.Trainer()
    def time_it(self, rate):
        self.trainer.step(rate)
"""
CORE = "from torchrec import parts\ncounts = False\ndef time_it():\n    parts.in_the_core()\n"
CHECKED = (
    "    def check_output(self, output, more):\n        assert more < 1500 or parts.shared()\n"
)
# FBGEMM's lookups may write to their weights, and return a new tensor too.
MADE = """\
import torch
from torchrec import parts
tier, counts, SIZE = "full", False, 2**20
library = torch.library.Library("made", "FRAGMENT")
library.define("lookup(Tensor(a!) weights) -> Tensor")
library.impl("lookup", lambda weights: weights.clone(), "CPU")
class Made:
    params = ["plain", "like_a_lookup", "grown", "in_place"]
    def setup(self, way):
        weights = torch.ones(SIZE)
        self.make = {
            "plain": weights.clone,
            "like_a_lookup": lambda: torch.ops.made.lookup(weights),
            "grown": lambda: torch.ones(SIZE, out=torch.empty(0)),
            "in_place": weights.abs_,
        }[way]
    def peakmem_it(self, way):
        parts.twice(self.make)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    clone = Clone(folder / "clone", files={"torchrec/__init__.py": "", PARTS: SOURCE})
    full = FULL.replace("class Tables", f"{CHECKED}class Tables")
    own = {"full.py": full, "core.py": CORE}
    clone.workspace = made_up_workspace(folder / "workspace", clone, own, threshold=50)
    return clone


@pytest.fixture
def clone(project, tmp_path):
    """Its results go to a folder of the test's own."""
    config = project.workspace / "asv.conf.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"results_dir": str(tmp_path)}))
    project.results = tmp_path
    yield project
    project.git("reset", "-q", "--hard", project.first)


def edit(clone, function, line="pass; _ = 0"):
    clone.replace(PARTS, f"def {function}():\n", f"def {function}():\n    {line}\n")


@pytest.fixture
def traced(clone, monkeypatch):
    """The benchmarks that are traced from here on. The first commit's traces are cached."""
    edit(clone, "unused")
    assert diff(clone, status=3)[1] == {}
    names, plain = [], traces._trace

    def noting(lane, case, **how):
        names.append(case.benchmark.name)
        return plain(lane, case, **how)

    monkeypatch.setattr(traces, "_trace", noting)
    return names


def diff(clone, *options, status=0):
    done = invoke("diff", "HEAD", "--format", "json", *options, cwd=clone.workspace, status=status)
    found = json.loads(done.stdout)
    return found, {case["name"]: case["verdict"] for case in found["cases"]}, done.stderr
