"""What `diff` counts as measured, and what a trace or a script's series depends on."""

import json

import pytest
from helpers import (
    Clone,
    cli,
    made_up_workspace,
)
from in_process import invoke, one_engine, short_runs  # noqa: F401
from made_up_package import FILES, edited

from torchrec_asv.reach.surroundings import with_values, without_values
from torchrec_asv.reach.trace_records import Trace
from torchrec_asv.timeline.recorder import open_recorder
from torchrec_asv.workspace.opening import find_workspace

pytestmark = pytest.mark.stack

CALLS, END = "torchrec/a/calls.py", "    state.repeated()\n"
EXTRA = """\
import torch
def in_pool():
    return 1
def every_100th():
    return 1
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.times = 1
    def forward(self, x):
        if self.training:
            return x + 1
        return x + 2
def with_package():
    import made_up_requirement
    return 1
"""
BENCHMARKS = """\
import itertools
import sys
import torch
from concurrent.futures import ThreadPoolExecutor
from torchrec import extra
from torchrec.a import calls
tier = "full"
POOL, STEPS = ThreadPoolExecutor(1), itertools.count(1)
POOL.submit(int).result()
def time_call():
    calls.call(False)
def time_pool():
    POOL.submit(extra.in_pool).result()
def time_steps():
    if next(STEPS) % 100 == 0:
        extra.every_100th()
NET = extra.Net()
class Modes:
    params, counts = ["script", "compile"], False
    def setup(self, mode):
        sys.modules["blocked"] = None
        if mode == "script":
            self.net = torch.jit.freeze(torch.jit.script(NET).eval())
        else:
            self.net = torch.compile(NET, backend="eager").eval()
    def time_it(self, mode):
        self.net(torch.ones(1))
def time_package():
    extra.with_package()
"""
SCRIPT = """\
import pathlib
rows = (pathlib.Path(__file__).parent / "data" / f"part-{0}.txt").read_text()
log = open("train.log", "a")
def step():
    log.write(rows)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured")
    clone = Clone(folder / "clone", files=FILES | {"torchrec/extra.py": EXTRA})
    own = {"own.py": BENCHMARKS}
    (folder / "data").mkdir()
    for name in ("train.py", "data/part-0.txt", "data/part-1.txt", "data/notes.txt"):
        (folder / name).write_text(SCRIPT)
    clone.workspace = made_up_workspace(
        folder / "workspace", clone, own, scripts=["../train.py:step"]
    )
    return clone


@pytest.fixture
def clone(project):
    yield project
    project.git("reset", "-q", "--hard")


def diff(clone, *options, status, run=invoke, **how):
    selection = "--tier", "reached", "-b", "^own", "--threshold", "60", "--format", "json"
    done = run("diff", "HEAD", *selection, *options, cwd=clone.workspace, status=status, **how)
    return json.loads(done.stdout)


def reasons(found):
    return {item["name"]: item["reason"] for item in found["reach"]["not_run"]}


def slow_down(clone, name):
    head = f"def {name}():\n"
    clone.replace("torchrec/extra.py", head, f"{head}    sum(range(10**5))\n")


@pytest.mark.parametrize(
    ("path", "old", "new", "error"),
    [
        ("torchrec/extra.py", "def in_pool()", "def in_pool() -> Unknown", "NameError"),
        ("torchrec/tests/helper_a.py", "return 1", "return 1 / 0", "ZeroDivisionError"),
    ],
)
def test_an_annotation_or_a_helper_of_tests_can_break_the_head(clone, path, old, new, error):
    clone.replace(path, old, new)
    found = diff(clone, "--minutes", "0", status=1)
    assert found["outcome"] == "regression"
    assert error in next(case["reason"] for case in found["cases"] if case["regression"])


@pytest.mark.parametrize(
    ("name", "edit"), [("constructor", "Holder.__init__"), ("dotted constant", "DOTTED")]
)
def test_what_an_import_leaves_behind_is_timed_where_it_is_read(clone, name, edit):
    for path, text in edited(FILES, name, "a", 30_000).items():
        clone.write(path, text)
    (case,) = (item for item in diff(clone, status=1)["cases"] if item["runs"])
    assert (case["name"], case["verdict"], case["runs"]) == ("own.time_call", "slower", [edit])


def test_a_branch_behind_a_new_flag_is_not_judged(clone):
    clone.replace(CALLS, "import os\n", "import os\nimport time\nSLOW = os.getenv('SLOW')\n")
    clone.replace(CALLS, END, f"{END}    if SLOW:\n        time.sleep(1)\n")
    found = diff(clone, status=3)
    assert (found["outcome"], found["reach"]["covered"]) == ("not judged", [])
    assert reasons(found) == {"call": "entered, but the edited lines did not run"}


def test_a_guard_is_measured_by_its_condition_and_half_an_edit_is_named_as_that(clone):
    guard = "    if amount < 0:\n        raise ValueError(amount)\n"
    clone.replace(CALLS, "    spend(amount)\n", f"{guard}    spend(amount)\n")
    clone.replace(CALLS, END, f"{END}    spend(1)\n    spend(2) if flag else None\n")
    line = (clone.path / CALLS).read_text().splitlines().index("    spend(2) if flag else None")
    found = diff(clone, "--require-coverage", status=0)
    left = {item["name"]: item["lines_not_run"] for item in found["reach"]["covered"]}
    assert left == {"inner": [], "call": [line + 1]}


def test_work_in_a_pool_from_the_import_and_in_every_100th_call_is_seen(clone):
    slow_down(clone, "in_pool")
    slow_down(clone, "every_100th")
    found = diff(clone, "--minutes", "0", status=2)
    assert found["outcome"] == "undecided"
    assert sorted(found["left_out"]) == ["own.time_pool", "own.time_steps"]
    assert set(reasons(found).values()) == {"its cases did not fit in the time"}


def test_a_module_is_traced_in_its_mode_and_what_a_benchmark_builds_on_import_is_setup(clone):
    clone.replace("torchrec/extra.py", "x + 1", "x + 3")
    clone.replace("torchrec/extra.py", "self.times = 1", "self.times = 2")
    assert reasons(diff(clone, "--minutes", "0", status=2)) == {
        "Net.__init__": "only in `setup`",
        "Net.forward": "entered, but the edited lines did not run",
    }
    clone.replace("torchrec/extra.py", "x + 2", "x + 4")
    assert "did not fit" in reasons(diff(clone, "--minutes", "0", status=2))["Net.forward"]


def test_a_variable_that_is_read_renews_the_trace_and_is_named_without_its_value(clone, tmp_path):
    clone.replace(CALLS, END, f"{END}    if os.environ.get('CHECK_ALL'):\n        other()\n")
    clone.replace(CALLS, "spend(50)", "spend(51)")
    assert "other" in reasons(diff(clone, "--minutes", "0", status=2))
    variables = {"CHECK_ALL": "s3cret", "FBGEMM_NO_ASMJIT": "0", "TORCHREC_UNREAD": "1"}
    found = diff(clone, "--minutes", "0", status=2, run=cli, env=variables)
    assert reasons(found)["other"] == "its cases did not fit in the time"
    assert found["variables"] == ["CHECK_ALL", "FBGEMM_NO_ASMJIT"]
    assert "s3cret" not in json.dumps(found)


def test_a_case_is_traced_again_once_its_requirement_is_added(clone, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "made-up"\nversion = "1"\n')
    (tmp_path / "made_up_requirement.py").write_text("")
    clone.replace("torchrec/extra.py", "requirement\n", "requirement\n    sum(range(10))\n")
    assert "did not run" in reasons(diff(clone, "--minutes", "0", status=2))["with_package"]
    variables = {"TORCHREC_ASV_REQUIREMENTS": str(tmp_path)}
    found = diff(clone, "--minutes", "0", status=2, run=cli, env=variables)
    assert reasons(found) == {"with_package": "its cases did not fit in the time"}


def test_a_scripts_series_starts_anew_with_its_data_and_not_with_its_output(clone):
    def version():
        with open_recorder(find_workspace(clone.workspace), is_dry=True) as recorder:
            (only,) = {case.benchmark.version for case in recorder.select(["time_step$"])}
        return only

    data, first = clone.workspace.parent / "data", version()
    (data / "notes.txt").write_text("Never read")
    (data / "part-0.txt").touch()
    (clone.workspace / "train.log").write_text("Another run")
    assert version() == first
    (data / "part-1.txt").write_text("Other rows")
    assert version() != first


def test_a_stored_path_holds_the_name_of_a_variable_in_place_of_its_value(monkeypatch):
    monkeypatch.setenv("DATA", "/s3cret")
    monkeypatch.setenv("PART", "A")
    trace = Trace(inputs=("/s3cret/A.csv",), variables={"DATA": False, "PART": False})
    (stored,) = without_values(trace).inputs
    assert "s3cret" not in stored
    assert with_values(stored) == "/s3cret/A.csv"
