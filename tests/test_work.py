"""`diff` and the walk of a history time only the cases whose work changed. All is real."""

import json
import os
import re
import signal
import subprocess
import time
from functools import partial

import pytest
from helpers import (
    BIN,
    FAST,
    Clone,
    asv,
    cli,
    made_up_workspace,
)
from in_process import few_pairs, invoke, one_engine, short_runs  # noqa: F401

from torchrec_asv.core.edit_records import Functions
from torchrec_asv.reach import traces
from torchrec_asv.reach.survey import Survey
from torchrec_asv.results.store import all_stores
from torchrec_asv.sources.source import read_package
from torchrec_asv.suite import assembly
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.opening import find_workspace

pytestmark = pytest.mark.stack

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
CASES = 10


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


def diff(clone, *options, status=0):
    done = invoke("diff", "HEAD", "--format", "json", *options, cwd=clone.workspace, status=status)
    found = json.loads(done.stdout)
    return found, {case["name"]: case["verdict"] for case in found["cases"]}, done.stderr


def test_two_cases_are_timed_the_other_reached_are_checked_and_the_rest_is_unchanged(clone):
    edit(clone, "shared")
    found, verdicts, said = diff(clone, "--timings")
    assert list(verdicts.values()) == ["same", "same"]
    assert sorted([*verdicts, *found["checked"]]) == sorted(
        f"full.Shared.time_it({more})" for more in (0, 500, 1000, 1500)
    )
    assert "core.time_it" in found["unchanged"] and len(found["unchanged"]) == CASES - 4
    (timings,) = re.findall(r"Seconds on one lane: (.*)\.\n", said)
    seconds = {name: float(value) for name, value in map(str.split, timings.split(", "))}
    assert seconds.keys() > {"importing", "tracing", "setup", "sampling", "waiting", "explaining"}
    assert seconds["sampling"] > seconds["explaining"] == 0
    text = invoke("diff", "HEAD", "--tier", "reached", cwd=clone.workspace).stdout
    assert "Not timed: 6 cases unchanged" in text and ": 4 the same within 50%" in text


def test_a_wrong_output_shows_before_anything_is_timed_in_a_case_that_others_speak_for(clone):
    clone.replace(PARTS, "    return sum(range(2000))\n", "    return 0 * sum(range(2000))\n")
    _, verdicts, said = diff(clone, "--minutes", "0", status=1)
    assert verdicts == {"full.Shared.time_it(1500)": "failed"}
    assert said.index("fails on the head") < said.index("[1/1]")


def test_a_call_after_its_own_setup_is_checked_without_another_run(clone, tmp_path):
    log, path = tmp_path / "setups", clone.workspace / "benchmarks" / "once.py"
    path.write_text(
        "from torchrec import parts\ncounts, number = False, 1\n"
        f"def setup():\n    open({str(log)!r}, 'a').write('x')\n"
        # The edit is too small a part of this call for it to be one that is timed.
        "def time_it():\n    sum(range(10**6))\n    return parts.shared()\n"
        "def check_output(output):\n    assert output < 10**7\n"
    )
    try:
        edit(clone, "shared")
        assert "once.time_it" in diff(clone, "--minutes", "0", status=2)[0]["checked"]
        log.write_text("")
        edit(clone, "shared", "_ = 1")
        diff(clone, "--minutes", "0", status=2)
        assert log.read_text() == "xx"
        edit(clone, "shared", "return 10**8")
        assert diff(clone, "--minutes", "0", status=1)[1] == {"once.time_it": "failed"}
    finally:
        path.unlink()


def test_a_cost_that_lands_in_unedited_code_is_found_by_its_strides(clone):
    clone.replace(PARTS, "torch.ones(512, 512)", "torch.ones(512, 512).t()")
    _, verdicts, _ = diff(clone, status=1)
    assert next(iter(verdicts)) == "full.Tables.time_it('copies')"
    assert sorted(verdicts.values()) == ["same", "slower"]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("torchrec/debugging.py", "import gc\ngc.set_threshold(900)\n"),
        (PARTS, SOURCE + "_KEPT = torch.set_flush_denormal(False)\n"),
    ],
    ids=["in a new module", "in a value"],
)
def test_an_import_that_may_set_any_state_has_the_core_tier_timed(clone, path, text):
    clone.write(path, text)
    clone.write("torchrec/__init__.py", f"import {path[:-3].replace('/', '.')}\n")
    found, *_ = diff(clone, "--minutes", "0", status=2)
    clone.git("clean", "-qf")
    assert "core.time_it" in found["left_out"]


def test_a_variable_on_one_side_has_the_core_tier_timed_and_the_cases_that_read_it(
    clone, monkeypatch
):
    installed = read_package(clone.workspace / "benchmarks", "benchmarks")
    monkeypatch.setattr(assembly, "installed_files", lambda project: dict(installed))
    found, *_ = diff(clone, "HEAD", "--head-env", "COPYING=1", "--minutes", "0", status=2)
    assert found["left_out"] == ["core.time_it", "full.Tables.time_it('copies')"]
    assert found["unchanged"] == []


def test_a_tensor_that_lives_longer_is_weighed_whichever_operator_made_it(clone, monkeypatch):
    (path := clone.workspace / "benchmarks" / "made.py").write_text(MADE)
    try:
        installed = read_package(path.parent, "benchmarks")
        monkeypatch.setattr(assembly, "installed_files", lambda project: dict(installed))
        clone.replace(PARTS, "    make()\n", "    _first = make()\n")
        found, *_ = diff(clone, "--minutes", "0", status=2)
    finally:
        path.unlink()
    ways = "grown", "like_a_lookup", "plain"
    assert sorted(found["left_out"]) == [f"made.Made.peakmem_it({way!r})" for way in ways]


def test_a_slowdown_that_is_accepted_hides_none_in_the_cases_that_it_spoke_for(clone):
    edit(clone, "shared", SLOW)
    _, verdicts, _ = diff(clone, status=1)
    entries = (f'[[accept]]\ncase = "{name}"\nratio = 99\nreason = "Safer"\n' for name in verdicts)
    (accepted := clone.workspace / "accepted.toml").write_text("".join(entries))
    try:
        assert len(diff(clone, status=1)[1]) == 4
    finally:
        accepted.unlink()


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


def test_a_new_base_borrows_the_traces_whose_code_it_has(clone, traced):
    edit(clone, "shared", f"_ = {time.time_ns()}")
    clone.commit("A base that was never traced")
    edit(clone, "unused", "_ = 2")
    found, *_ = diff(clone, status=3)
    assert (traced, len(found["unchanged"])) == (["full.Shared.time_it"] * 4, CASES)


def test_a_new_method_and_a_guarded_import_have_only_the_users_of_the_class_traced(clone, traced):
    clone.append(PARTS, f"    def save(self):\n        return {time.time_ns()}\n")
    clone.append(PARTS, "try:\n    from json import dumps\nexcept ImportError:\n    pass\n")
    found, *_ = diff(clone, status=3)
    assert (traced, len(found["unchanged"])) == (["full.Training.time_it"] * 2, CASES)


def test_a_case_that_keeps_state_is_followed_until_its_rare_code_shows(clone):
    workspace = find_workspace(clone.workspace)
    with open_bench(workspace, [target := workspace.target("HEAD")]) as bench:
        cases = [case for case in bench.select(["Training"], kernels=False) if case.decides]
        how = {"target": target, "questions": traces.NOTHING_MORE, "length": "while calls differ"}
        jobs = [bench.engine.submit(partial(traces._trace, case=case, **how)) for case in cases]
        assert [job.result().rare for job in jobs] == [set(), {(PARTS, "Trainer.log")}]


def test_the_time_limit_holds_for_a_selection_too_and_the_report_says_what_it_cut(clone):
    edit(clone, "shared", "__import__('time').sleep(3000)")
    options = "-b", "Shared", "--minutes", "0.1", "--format", "json"
    found = json.loads(cli("diff", "HEAD", *options, cwd=clone.workspace, status=2).stdout)
    assert (found["outcome"], found["partial"], found["cases"]) == ("undecided", True, [])


def test_ctrl_c_prints_the_report_so_far(clone):
    edit(clone, "shared")
    with subprocess.Popen(
        [BIN / "torchrec-asv", "diff", "HEAD", "--tier", "full"],
        cwd=clone.workspace,
        env=os.environ | FAST,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        assert any(line.startswith("[1/") for line in running.stderr)
        running.send_signal(signal.SIGINT)
        report, said = running.communicate()
    assert (running.returncode, "Traceback" in said) == (130, False)
    assert "Partial result. A regression is not ruled out: Ctrl-C stopped the command" in report
    assert re.search(r"^same +full.Shared.time_it", report, re.MULTILINE)
    assert "Left out by Ctrl-C:" in report


def readings(clone, name):
    """Gives for each commit "measured", the position that its value is carried from, or None."""
    (store,), line = all_stores(clone.results), clone.git("rev-list", "--reverse", "HEAD").split()
    found = (store.readings(commit).get(name) for commit in line)
    return [r and (line.index(r.carried_from) if r.carried_from else "measured") for r in found]


def history(clone, *edits):
    for function, *line in edits:
        edit(clone, function, *line)
        clone.commit(f"Edit {function}")


SLOW = "sum(range(20_000))"
MEASURED = "measured"


@pytest.mark.parametrize("command", ["asv run", "run", "sweep"])
def test_each_command_carries_the_core_tier_and_measures_what_an_edit_reaches(clone, command):
    history(clone, ["unused"], ["unused"], ["shared", SLOW], ["unused"], ["unused"])
    history(clone, ["in_the_core", SLOW], ["unused"], ["unused"])
    spec = f"{clone.first}..HEAD"
    if command == "asv run":
        said = asv("run", spec, cwd=clone.workspace).output
        start = [None, MEASURED, 1, 1, 1]
    else:
        said = invoke(command, spec, cwd=clone.workspace).output
        start = [MEASURED, 0, 0, 0, 0]
    assert "Regression: 2 changes" in said
    assert readings(clone, "core.time_it") == [*start, MEASURED, MEASURED, 6, MEASURED]
    shared = [readings(clone, f"full.Shared.time_it({more})") for more in (0, 500, 1000, 1500)]
    assert [row[:5] for row in shared if any(row)] == [[None, None, *[MEASURED] * 2, None]] * 2
    assert not any(readings(clone, "full.Training.time_it(1)"))
    if command == "asv run":
        table = asv("compare", "HEAD~6", "HEAD~5", cwd=clone.workspace)
        assert len(re.findall(r"^\| \+ .*full.Shared.time_it", table.stdout, re.MULTILINE)) == 2
        assert re.search(r"At HEAD~5, \d values? carried", table.stderr)


def test_a_carried_value_is_marked_in_export_and_counts_as_no_measurement(clone):
    history(clone, ["unused"], ["unused"], ["unused"])
    arguments = "sweep", f"{clone.first}..HEAD", "--format", "json"
    assert json.loads(invoke(*arguments, cwd=clone.workspace).stdout)["commits_measured"] == 2
    rows = json.loads(invoke("export", "--format", "json", cwd=clone.workspace).stdout)["rows"]
    times = [row for row in rows if row["metric"] == "time"]
    assert [row["carried_from"] for row in times] == [None, clone.first, clone.first, None]
    assert times[1]["value"] == times[0]["value"]


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_timing_everything_finds_what_an_earlier_walk_was_blind_to(clone, monkeypatch, command):
    history(clone, ["unused"], ["in_the_core", SLOW], ["unused"])
    clone.git("revert", "--no-edit", "HEAD~1")
    monkeypatch.setattr("torchrec_asv.timeline.itinerary.survey", lambda *_: Survey())
    arguments = command, f"{clone.first}..HEAD"
    assert "Found" not in invoke(*arguments, cwd=clone.workspace).stderr
    assert invoke(*arguments, "--no-carry", cwd=clone.workspace).stderr.count("Found") == 2
    assert readings(clone, "core.time_it") == [MEASURED] * 5


def test_another_processor_gets_values_of_its_own_and_a_side_branch_is_measured(clone):
    history(clone, ["unused"], ["unused"])
    invoke("sweep", f"{clone.first}..HEAD", cwd=clone.workspace)
    side = clone.git("commit-tree", "-p", clone.first, "-m", "Aside", f"{clone.first}^{{tree}}")
    elsewhere = {"cwd": clone.workspace, "env": {"TORCHREC_ASV_MACHINE": "other"}}
    invoke("run", f"{clone.first}..HEAD", **elsewhere)
    (store,) = (store for store in all_stores(clone.results) if store.machine.name == "other")
    assert store.readings(clone.git("rev-parse", "HEAD~1"))["core.time_it"].carried_from
    invoke("run", f"{side}...HEAD", **elsewhere)
    assert store.readings(side)["core.time_it"].value


def test_a_surprise_at_the_tip_is_searched_for_and_the_audit_takes_other_cases_too(
    clone, monkeypatch
):
    """The survey is made blind to one commit, as it is to work that no trace sees."""
    history(clone, ["shared"], ["unused"])
    invoke("sweep", f"{clone.first}..HEAD", cwd=clone.workspace)
    start = clone.git("rev-parse", "HEAD")
    history(clone, ["unused"], ["unused"])
    edit(clone, "in_the_core", SLOW)
    history(clone, ["shared", SLOW])
    culprit = clone.git("rev-parse", "HEAD")
    history(clone, ["unused"], ["unused"])
    monkeypatch.setattr("torchrec_asv.timeline.itinerary.survey", lambda *_: Survey())
    done = invoke("sweep", f"{start}..HEAD", "--format", "json", cwd=clone.workspace)
    changes = json.loads(done.stdout)["changes"]
    assert {change["commit"] for change in changes} == {culprit}
    assert sorted(change["name"][:6] for change in changes) == ["core.t", "full.S", "full.S"]
    (store,), line = all_stores(clone.results), clone.git("rev-list", "--reverse", "HEAD").split()
    values = [store.readings(commit)["core.time_it"].value for commit in line]
    assert [value > 3 * values[0] for value in values] == [False] * 5 + [True] * 3


def test_a_sweep_of_every_case_traces_the_nearest_and_still_pins_a_cost_in_another(clone, traced):
    history(clone, ["unused"], ["shared", f"_ = {time.time_ns()}"], ["unused"])
    clone.replace(PARTS, "torch.ones(512, 512)", "torch.ones(512, 512).t()")
    culprit = clone.commit("Turn the table")
    arguments = "sweep", f"{clone.first}..HEAD", "--tier", "full", "--format", "json"
    found = json.loads(invoke(*arguments, cwd=clone.workspace).stdout)
    assert [(c["name"], c["commit"]) for c in found["changes"]] == [
        ("full.Tables.time_it('copies')", culprit)
    ]
    # All four are traced at the tip, and only the nearest two at the edit.
    assert traced.count("full.Shared.time_it") <= 4 + 2
    entered = find_workspace(clone.workspace).load_history().entered
    assert entered["full.Shared.time_it(0)"] == {(PARTS, "shared")}


def test_a_deleted_benchmark_no_longer_watches_its_functions(clone):
    history(clone, ["unused"])
    sweep = partial(invoke, "sweep", f"{clone.first}..HEAD", "-b", "core", cwd=clone.workspace)
    sweep()
    (store,), places = all_stores(clone.results), {(PARTS, "shared")}
    names = "deleted.time_it", "full.Shared.time_it(0)"
    store.save_functions(Functions.of(name, 1, places) for name in names)
    sweep()
    entered = find_workspace(clone.workspace).load_history().entered
    assert [name for name in names if entered[name]] == ["full.Shared.time_it(0)"]
