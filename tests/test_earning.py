"""A speed-up is earned, sizes beyond the tracked ones are looked at, and `profile`. All is real."""

import json
import re

import pytest
from helpers import Clone, made_up_workspace
from in_process import few_pairs, invoke, one_engine, short_runs  # noqa: F401

from torchrec_asv.compare import earning
from torchrec_asv.compare.sampling import Sampling

pytestmark = pytest.mark.stack

PARTS = "torchrec/parts.py"
SLOW = "    sum(range(20_000))\n"
SOURCE = f"""\
import time, torch
KEPT = {{}}
def double(x):
{SLOW}    return {{"twice": 2 * x}}
def walk(keys):
    return sum(range(100 * keys))
def mixed(x):
    sum(range(40_000))
    time.sleep(0.002)
    y = x @ x
    return y[0, 0].item()
"""
SUITE = """\
import os, torch
from torchrec import parts
tier = "full"
class Double:
    counts = False
    def setup(self):
        self.x = torch.rand(4, generator=torch.Generator().manual_seed(0))
    def time_it(self):
        return parts.double(self.x)
    def check_other_inputs(self):
        return {"negative numbers": lambda: parts.double(-torch.ones(1))}
class Warmed(Double):
    def setup(self):
        super().setup()
        self.time_it()
def track_gpus():
    return len(os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
class Stamped(Double):
    def time_it(self):
        return parts.double(self.x), os.getpid()
class Walk:
    param_names, params, counts = ["keys"], [100], False
    def time_it(self, keys):
        parts.walk(keys)
class Mixed:
    def setup(self):
        self.x = torch.ones(400, 400)
    def time_it(self):
        parts.mixed(self.x)
class Diluted(Mixed):
    def time_it(self):
        parts.mixed(self.x)
        sum(range(2_000_000))
"""
LAZY = """\
    class Lazy(dict):
        def items(self):
            sum(range(20_000))
            return super().items()
    return Lazy(twice=2 * x)
"""


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    top = tmp_path_factory.mktemp("earning")
    clone = Clone(top / "clone", files={"torchrec/__init__.py": "", PARTS: SOURCE})
    return clone, made_up_workspace(top / "workspace", clone, {"own.py": SUITE})


@pytest.fixture
def run(place, monkeypatch):
    clone, workspace = place
    monkeypatch.setattr(earning, "_SAMPLING", Sampling(seconds_per_pair=(0.01, 0.02)))
    yield lambda *words, **how: invoke(*words, "--workspace", workspace, cwd=clone.path, **how)
    clone.git("checkout", "-q", ".")


@pytest.fixture
def diff(place, run):
    def of(old, new, *options, case="Double", status=0):
        place[0].replace(PARTS, old, new)
        words = "diff", "HEAD", "-b", case, "--threshold", "30", "--format", "json", *options
        (found,) = json.loads(run(*words, status=status).stdout)["cases"]
        return found

    return of


def test_a_real_gain_holds_on_new_inputs(diff):
    found = diff(SLOW, "")
    assert (found["verdict"], found["output_check"]["status"]) == ("faster", "same")
    assert found["new_inputs"]["ratio"]["value"] < 0.6 and not found["new_inputs"]["caveat"]


@pytest.mark.parametrize("key", ["id(x)", "tuple(x.tolist())"])
def test_a_remembered_result_is_a_gain_for_repeated_inputs_only(diff, key):
    found = diff(SLOW, f"    if {key} not in KEPT: KEPT[{key}] = x, sum(range(20_000))\n")
    assert found["verdict"] == "repeated inputs only" and not found["impacts"]
    assert found["ratio"] < 0.3 and found["new_inputs"]["ratio"]["value"] > 0.6


def test_a_stale_result_shows_on_new_inputs(diff):
    found = diff(SLOW, "    x = KEPT.setdefault(len(x), x)\n")
    assert found["verdict"] == "output differs"
    assert found["output_check"]["detail"].startswith("new input 2's output['twice'][0] is ")


def test_a_result_that_the_next_call_overwrites_differs(diff):
    reused = "torch.mul(x, 2, out=KEPT.setdefault(0, x.clone()))"
    found = diff(f'{SLOW}    return {{"twice": 2 * x', f'    return {{"twice": {reused}')
    assert found["verdict"] == "output differs"
    assert found["output_check"]["detail"].startswith("after later calls, new input 1's output")


def test_what_the_checks_of_other_inputs_return_is_compared(diff):
    found = diff(SLOW, "    x = x.abs()\n")
    assert found["verdict"] == "output differs"
    detail = "with negative numbers, the result['twice'][0] is 2, and was -2"
    assert found["output_check"]["detail"] == detail


def test_work_that_is_left_to_the_reader_is_no_gain(diff):
    found = diff(SLOW, LAZY)
    assert found["verdict"] == "work put off" and found["new_inputs"]["reads_output"]


def test_another_output_is_never_faster_and_fails_nothing(place, run):
    place[0].replace(PARTS, SLOW, "    x = x + 1\n")
    shown = run("diff", "HEAD", "-b", "Double", "--threshold", "30").stdout
    assert re.search(r"output differs +own.Double.time_it", shown) and "faster" not in shown
    assert "the output differs: output['twice'][0] is 2.992513, and was 0.9925132" in shown
    assert shown.endswith("1 whose output differs.\n")


def test_a_slowdown_with_another_output_still_fails(diff):
    found = diff(SLOW, f"{SLOW * 4}    x = x + 1\n", status=1)
    assert (found["verdict"], found["output_check"]["status"]) == ("slower", "differs")


def test_between_configurations_the_verdict_stands(diff):
    found = diff(SLOW, "    x = x + 1\n", "--head-env", "MODE=rough")
    assert (found["verdict"], found["output_check"]["status"]) == ("faster", "differs")


def test_an_output_that_varies_on_the_base_cannot_be_compared(diff):
    found = diff(SLOW, "", case="Stamped")
    assert found["output_check"] == {"status": "varies", "detail": "output[1]"}
    assert found["verdict"] == "faster"


def test_a_setup_that_makes_the_call_is_not_passed_off_as_new_input(diff):
    found = diff(SLOW, "", case="Warmed")
    assert found["new_inputs"]["caveat"] == "its `setup` makes the same call"


def test_a_script_is_compared_in_its_later_steps_and_marked_as_not_checked(place, run, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import torch\nfrom torchrec import parts\ndef step(): return parts.double(torch.rand(1))\n"
    )
    words = "diff", "HEAD", "--script", f"{script}:step", "--tier", "reached", "--threshold", "30"
    place[0].replace(PARTS, SLOW, "")
    assert "not checked on new inputs: a script makes its own" in run(*words).stdout
    place[0].replace(PARTS, "2 * x", "2 * KEPT.setdefault(0, x)")
    assert "the output differs: step 2's output['twice'][0] is " in run(*words).stdout


def test_a_cost_that_grows_with_the_keys_is_judged_at_ten_times_as_many(place, run):
    place[0].replace(PARTS, "100 * keys", "100 * keys + keys**3 // 2000")
    shown = run("diff", "HEAD", "--threshold", "30", status=1).stdout
    assert re.search(r"slower +own.Walk.time_it\(1000\) .* walk", shown)
    assert re.search(r"the cost grows with the keys: \S+% at 100, and \S+x at 1,000", shown)


def test_on_the_cpu_no_gpu_is_visible(run):
    assert run("debug", "track_gpus").stdout.startswith("It ran, and returned 0.")


def test_a_profile_adds_up_and_splits_the_call(run, tmp_path):
    found = json.loads(
        run("profile", "parts.mixed", "--format=json", "-o", tmp_path / "p.html").stdout
    )
    assert found["case"] == "own.Mixed.time_it"
    assert sum(line["seconds"] for line in found["lines"]) == pytest.approx(found["seconds"])
    assert sum(found["split"].values()) == pytest.approx(found["seconds"])
    largest = {
        part: max(found["lines"], key=lambda line: line["split"][part])["text"]
        for part in found["split"]
    }
    assert largest == {
        "python": "sum(range(40_000))",
        "operators": "y = x @ x",
        "waiting": "time.sleep(0.002)",
    }
    first = found["operators"][0]
    assert (first["name"], first["calls"], first["bytes"]) == ("aten::mm", 1, 4 * 400 * 400)
    (reading,) = (line for line in found["lines"] if line["counts"])
    assert (reading["text"], reading["counts"]) == ("return y[0, 0].item()", {"host_reads": 1})
    assert re.search(r"<span>aten::mm</span>", (tmp_path / "p.html").read_text())
