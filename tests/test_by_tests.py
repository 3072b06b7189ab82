"""Edits that no case runs are judged by tests, and with switches turned on. All is real."""

import json

import pytest
from helpers import Clone, made_up_workspace
from in_process import few_pairs, invoke, one_engine, short_runs  # noqa: F401

from torchrec_asv.results.store import all_stores

pytestmark = pytest.mark.stack

PARTS, TESTS = "torchrec/parts.py", "torchrec/tests/test_parts.py"
SOURCE = """\
import os, torch
def plain(x):
    return sum(range(1001)) * x
def drawn(n):
    return sum(range(1002)) + n
def in_ranks(x):
    return sum(range(1003))
def on_a_gpu(x):
    return 1004
def step():
    if os.environ.get("TORCHREC_OLD", "0") == "1":
        sum(range(1005))
    return sum(range(1006))
"""
TEST_FILE = """\
import multiprocessing, pathlib, unittest
import pytest, torch, torch.distributed as dist
from hypothesis import given, strategies
from torchrec import parts

@pytest.fixture
def ones():
    pathlib.Path("left.txt").write_text("")
    return torch.ones(48)

@pytest.mark.parametrize("sign", [1, -1])
def test_plain(ones, sign):
    sum(range(300_000))
    assert (parts.plain(sign * ones) * sign > 0).all()

def rank(number):
    dist.init_process_group("gloo", "tcp://localhost:1", rank=number, world_size=2)
    parts.in_ranks(torch.ones(1))
    dist.barrier()

class TestParts(unittest.TestCase):
    @given(strategies.integers(0, 9))
    def test_drawn(self, n):
        self.assertGreater(parts.drawn(n), n)

    def test_in_ranks(self):
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            pool.map(rank, range(2), 1)

    @unittest.skipUnless(torch.cuda.is_available(), "needs CUDA")
    def test_on_a_gpu(self):
        parts.on_a_gpu(None)
"""
FILES = {"torchrec/__init__.py": "", "torchrec/tests/__init__.py": "", PARTS: SOURCE}
SUITE = "from torchrec import parts\ncounts = False\ndef time_step():\n    parts.step()\n"


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    top = tmp_path_factory.mktemp("by_tests")
    clone = Clone(top / "clone", files=FILES | {TESTS: TEST_FILE})
    return clone, made_up_workspace(top / "workspace", clone, {"own.py": SUITE}, threshold=30)


@pytest.fixture
def clone(place):
    yield place[0]
    place[0].git("reset", "-q", "--hard", place[0].first)


@pytest.fixture
def run(place, clone):
    return lambda *words, **how: invoke(*words, "--workspace", place[1], cwd=clone.path, **how)


@pytest.fixture
def diff(clone, run):
    def of(old, new, *options, status):
        clone.replace(PARTS, old, new)
        return json.loads(run("diff", "HEAD", "--format=json", *options, status=status).stdout)

    return of


def test_only_the_edited_function_is_timed_and_counted_in_a_test_of_pytests(clone, diff):
    found = diff("sum(range(1001))", "x[0].item() ** 2 * sum(range(9000))", status=1)
    (case,) = found["cases"]
    assert (case["test"], case["runs"]) == (f"{TESTS}::test_plain", ["plain"])
    assert case["ratio"] > 2 and case["counts"]["host_reads"] == [0, 2]
    assert found["tests"]["sizes"] == {case["test"]: [2, 48]}
    assert clone.git("status", "--porcelain", "--ignored") == f"M {PARTS}"


@pytest.mark.parametrize(("number", "name"), [("1002", "drawn"), ("1003", "in_ranks")])
def test_hypothesis_and_ranks_work(diff, number, name):
    (case,) = diff(number, "20_000", status=1)["cases"]
    assert (case["test"], case["verdict"]) == (f"{TESTS}::TestParts::test_{name}", "slower")


def test_a_test_that_fails_on_the_head_alone_leaves_its_edit_undecided(clone, diff, run):
    found = diff("sum(range(1001)) * x", "-x", status=2)
    assert list(found["tests"]["failing"]) == [f"{TESTS}::test_plain"]
    assert found["reach"]["not_run"][0]["reason"] == "a test that runs it fails on the head alone"
    assert "no case runs it" in run("diff", "HEAD", "--no-tests", status=3).stdout


def test_a_test_is_passed_over_if_neither_version_passes_on_both_sides(clone, run):
    clone.replace(PARTS, "sum(range(1001)) * x", "-x")
    clone.replace(TESTS, "* sign > 0", "* sign < 0")
    shown = run("diff", "HEAD", status=3).stdout
    assert f"passed over:\n  {TESTS}::test_plain: " in shown and "AssertionError" in shown


def test_a_test_that_lacks_a_package_names_the_command_that_adds_it(clone, run):
    clone.append(TESTS, "import absent\n")
    clone.commit("Use another package")
    clone.replace(PARTS, "sum(range(1001))", "sum(range(2))")
    shown = " ".join(run("diff", "HEAD", status=3).stdout.split())
    assert "No module named 'absent'. Add it" in shown and "TORCHREC_ASV_REQUIREMENTS=" in shown


def test_the_bases_test_judges_where_the_heads_needs_a_new_name(clone, diff):
    clone.append(PARTS, "NEW = 1\n")
    clone.append(TESTS, "parts.NEW\n")
    (case,) = diff("1001", "20_000", status=1)["cases"]
    assert case["test"] == f"{TESTS}::test_plain"


def test_an_edit_whose_tests_all_need_a_gpu_says_so(diff):
    (missed,) = diff("1004", "1", status=3)["reach"]["not_run"]
    assert missed["reason"] == "only a GPU can run it"


def test_a_users_tests_run_only_on_request(tmp_path):
    files = {"model.py": "import torchrec\ndef loss():\n    return sum(range(1000))\n"}
    files["tests/test_model.py"] = "import model\ndef test_loss():\n    assert model.loss()\n"
    files["train.py"] = "import model\ndef step():\n    pass\n"
    own = Clone(tmp_path / "shop", files=files)
    own.replace("model.py", "1000", "9000")
    shown = invoke("diff", "HEAD", "--script", "train.py:step", cwd=own.path, status=3).stdout
    assert "--tests" in shown and "test_model" not in shown
    shown = invoke("diff", "HEAD", "--tests", cwd=own.path, status=1).stdout
    assert "from the test tests/test_model.py::test_loss: 1 call of the edited code" in shown


def test_a_test_can_be_named_for_each_command_and_tracked(place, clone, diff, run):
    test = f"{TESTS}::TestParts::test_drawn"
    assert run("debug", "--test", test).stdout.startswith("It ran")
    assert "no such test" in run("debug", "--test", f"{TESTS}::test_none", status=3).stdout
    (case,) = diff("1002", "500_000", "--test", test, status=1)["cases"]
    assert case["test"] == test
    first, *_ = json.loads(run("profile", "--test", test, "--format=json").stdout)["lines"]
    assert first["text"] == "return sum(range(500_000)) + n"
    clone.commit("Draw more")
    shown = run("coverage", "HEAD~1..HEAD", "--tests").stdout
    assert "A timed call or a test enters an edited function in 1 (100%)" in shown
    run("sweep", "HEAD~1..HEAD", "-b", "time_test_drawn", env={"TORCHREC_ASV_TRACKED_TESTS": test})
    (change,) = (c for store in all_stores(place[1] / "results") for c in store.changes())
    assert (change.name, change.is_rise) == ("tests.test_parts.TestParts.time_test_drawn", True)


def test_a_new_switch_informs_and_another_variable_is_only_named(clone, run):
    switched = """\
    if torch._utils_internal.justknobs_check("pytorch/torchrec:new", default=False):
        sum(range(9000))
    if os.environ.get("VERBOSE"):
        sum(range(10))
    return sum(range(1006))"""
    clone.replace(PARTS, "    return sum(range(1006))", switched)
    shown = run("diff", "HEAD", "--threshold", "90").stdout
    assert "slower with a new switch on   [pytorch/torchrec:new on] own.time_step" in shown
    assert "VERBOSE, in step. To set it, add --env VERBOSE=VALUE" in shown


def test_a_switched_path_that_the_base_had_too_fails_if_it_got_slower(diff):
    (case,) = (c for c in diff("1005", "9000", status=1)["cases"] if c["regression"])
    assert case["name"] == "[TORCHREC_OLD=1] own.time_step"
