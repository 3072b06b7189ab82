"""A user's own repository under test, and two configurations of it. All is real."""

import json
import re
from functools import partial

import pytest
from helpers import CONSTRUCTOR_CASE, JAGGED, Clone, asv
from in_process import few_pairs, invoke, one_engine, short_runs  # noqa: F401
from model_repository import FILES, MODEL, SLOW_LINE, model_repository, with_history

from torchrec_asv.compare.jobs import check_side
from torchrec_asv.results.store import all_stores
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.opening import find_workspace

pytestmark = pytest.mark.stack

STEP = "script_train.Function.time_step"
NO_VALUE = "its cases gave no value on one side"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    clone = model_repository(tmp_path_factory.mktemp("own") / "shop")
    clone.ids = with_history(clone)
    hosted = "--workflows", "--install-from", f"https://example.invalid/tool.git@{'a' * 40}"
    assert '"scripts"' in invoke("init", "perf", "--source", ".", *hosted, cwd=clone.path).stdout
    clone.workspace = clone.path / "perf"
    config = json.loads((clone.workspace / "asv.conf.json").read_text())
    config["torchrec_asv"] = {"scripts": ["train.py:step"], "threshold": 60}
    (clone.workspace / "asv.conf.json").write_text(json.dumps(config))
    return clone


def diff(model, *arguments, status):
    arguments = "diff", *arguments, "--format", "json"
    found = json.loads(invoke(*arguments, cwd=model.workspace, status=status).stdout)
    return found, {case["name"]: case for case in found["cases"]}


def commit(model, name):
    return f"{model.ids[name]}~1", model.ids[name]


def test_a_slower_step_is_found_with_the_users_line_also_for_what_torchrec_does_below_it(model):
    found, cases = diff(model, *commit(model, "slower"), status=1)
    assert all(name.startswith("script_") for name in (*cases, *found["unchanged"]))
    step = cases[STEP]
    assert (step["verdict"], step["runs"]) == ("slower", ["forward"])
    (reads,) = (change for change in step["count_changes"] if change["name"] == "host_reads")
    for line in (step["causes"][0]["lines"][0], *reads["lines"]):
        assert (line["file"], line["line"], line["text"]) == (MODEL, 11, SLOW_LINE)
    assert model.git("status", "--porcelain", "--ignored", "src") == ""


def test_each_side_reads_its_own_configuration(model):
    found, cases = diff(model, *commit(model, "config"), "-b", "time_step$", status=1)
    assert cases[STEP]["verdict"] == "slower"
    assert [edit["file"] for edit in found["reach"]["covered"]] == ["config.json"]


def test_a_moved_pin_is_measured_with_the_move_and_brings_in_the_suite(model):
    found, _ = diff(model, *commit(model, "pin"), "--minutes", "0", status=2)
    assert found["differences"] == ["TorchRec 1.8.0 -> 1.9.2"]
    assert {STEP, CONSTRUCTOR_CASE} < {*found["left_out"]}
    held, _ = diff(model, *commit(model, "pin"), "--torchrec", "1.2.0", status=0)
    assert (held["differences"], held["cases"]) == ([], [])
    assert held["head"].endswith("with TorchRec 1.2.0")


@pytest.mark.parametrize(
    ("option", "value", "said"),
    [
        ("--head-env", "DEPTH=20", "no DEPTH -> DEPTH=20"),
        ("--head-args", "x " * 19, "no arguments -> x x"),
    ],
)
def test_two_configurations_of_one_commit_are_timed_and_the_report_says_how(
    model, option, value, said, monkeypatch
):
    secret = "--env", "HF_TOKEN=hush"
    arguments = "diff", "HEAD~6", "HEAD~6", "-b", "time_step$", *secret, option, value
    monkeypatch.setattr("sys.argv", ["/bin/torchrec-asv", *arguments])
    text = invoke(*arguments, "--format", "markdown", cwd=model.workspace, status=1).stdout
    assert f"The sides differ in: `{said}" in text
    assert re.search(rf"Measured with `torchrec-asv diff 'HEAD~6' .*{option}.*` on `.+`", text)
    assert "hush" not in text and f"`{MODEL}:10" in text.replace("# ", "`")


def test_sides_that_differ_in_a_variable_are_never_unchanged(model):
    found, _ = diff(model, "HEAD", "HEAD", "--base-env", "UNREAD=1", "--minutes", "0", status=2)
    assert (len(found["left_out"]), found["unchanged"]) == (3, [])


def test_a_new_file_that_the_script_finds_is_a_change(model):
    model.write("features/user.txt", "")
    model.git("add", "features")
    try:
        found, _ = diff(model, "HEAD", "--minutes", "0", status=2)
    finally:
        model.git("rm", "-qrf", "features")
    assert (len(found["left_out"]), found["unchanged"]) == (3, [])


def test_a_history_blames_each_commit_in_one_series_with_no_reference(model):
    ids = model.ids
    arguments = "sweep", f"{model.first}..HEAD", "-b", "time_step$", "--format", "json"
    found = json.loads(invoke(*arguments, cwd=model.workspace).stdout)
    assert [change["commit"] for change in found["changes"]] == [ids["slower"], ids["config"]]
    (failure,) = found["failures"]
    assert failure["commit"] == ids["broken"] and "shop.sizes" in failure["reason"]
    (store,) = all_stores(model.workspace / "results")
    readings = {id_: stored[STEP] for id_, stored in store.all_readings()}
    assert len({reading.version for reading in readings.values()}) == 1
    assert not readings[ids["pin"]].carried_from
    assert all(r.paired and r.anchor for r in readings.values() if r.status == "ok")
    table = asv("compare", *commit(model, "config"), cwd=model.workspace).stdout
    assert re.search(rf"^\| \+ .*{STEP}", table, re.MULTILINE)
    asv("publish", cwd=model.workspace)
    page = (model.workspace / "html" / "index.html").read_text()
    assert "Go deeper" in page and str(model.path) not in page
    assert f"· {model.path.name} performance" in page and 'subsystem=shop">shop<' in page
    assert "Planner" not in (model.workspace / "html" / "coverage.html").read_text()
    history = find_workspace(model.workspace).load_history()
    assert (MODEL, "forward") in history.entered[STEP] <= history.defined


def test_a_pull_request_gets_its_result(model, tmp_path):
    options = "--number", "7", "--out", str(tmp_path), "-b", "time_step$"
    done = invoke("pull-request", "measure", model.ids["slower"], *options, cwd=model.workspace)
    assert done.stdout.startswith("### Regression")
    assert (model.path / ".github/workflows/torchrec-asv-pull-request.yml").exists()


def test_coverage_names_the_functions_that_the_script_does_not_run(tmp_path):
    clone = model_repository(tmp_path / "shop")
    clone.append(MODEL, "def export():\n    return 1\n")
    clone.commit("Export")
    clone.replace(MODEL, "return 1", "return 2")
    clone.replace(MODEL, "return batch", "return [batch]")
    clone.commit("Edit both")
    text = invoke("coverage", "HEAD~1..HEAD", "--script", "train.py:step", cwd=clone.path).stdout
    assert "export" in text and "forward" not in text


PROBES = {
    "untracked": "import scratch",
    "in_untracked_folder": "from notes import todo",
    "by_absolute_path": "import sys; sys.path.insert(0, {top!r}); import added",
    "by_its_file": "import runpy, sys, types\n"
    "sys.modules['x'] = types.ModuleType('x'); sys.modules['x'].__file__ = {top!r} + '/added.py'",
    "installed": "import dropped",
}


def test_a_side_never_imports_the_others_files_or_an_installed_copy(tmp_path, monkeypatch):
    top, site = tmp_path / "shop", tmp_path / "site-packages"
    files = {"requirements.txt": "torchrec", "benchmarks/tools.py": "", "dropped.py": ""}
    clone = Clone(top, files=files)
    clone.git("rm", "-q", "dropped.py")
    clone.write("added.py", "")
    clone.commit("Add and drop")
    for name in ("scratch.py", "notes/todo.py", "notes/__init__.py"):
        clone.write(name, "")
    (info := site / "shop-1.dist-info").mkdir(parents=True)
    (site / "dropped.py").touch()
    (info / "RECORD").write_text("dropped.py,,\n")
    (info / "direct_url.json").write_text(json.dumps({"url": top.as_uri()}))
    for name, code in PROBES.items():
        clone.write(f"{name}.py", f"import benchmarks.tools\n{code.format(top=str(top))}\n")
    monkeypatch.chdir(top)
    workspace = find_workspace(None, required=False, pythonpath=[str(site)], lanes=1)
    workspace.add_scripts([f"{name}.py" for name in PROBES], "", 1)
    sides = workspace.target("HEAD~1"), workspace.target(".")
    with open_bench(workspace, sides) as bench:
        ran = {
            case.benchmark.module.removeprefix("script_"): [
                bench.engine.submit(partial(check_side, case=case, target=side)).result().status
                for side in sides
            ]
            for case in bench.select(["Main.time_run"], kernels=False)
        }
    assert ran == dict.fromkeys(PROBES, ["failed", "ok"]) | {  # noqa: RUF024
        "by_its_file": ["failed", "failed"],
        "installed": ["ok", "failed"],
    }


def test_a_repository_with_a_copy_of_torchrec_has_both_under_test(tmp_path):
    clone = Clone(tmp_path / "both")
    clone.plant_dial()
    for name, text in FILES.items():
        clone.write(name, text)
    clone.write("data/clicks.txt", "clicks")
    clone.commit("Add a model")
    clone.replace(MODEL, "    return", "    sum(range(20_000))\n    return")
    clone.replace(JAGGED, "range(SPINS)", "range(SPINS + 1)")
    clone.commit("Slow the model down")
    options = "--script", "train.py:step", "--threshold", "90", "--format", "json"
    found = json.loads(invoke("diff", "HEAD~1", "HEAD", *options, cwd=clone.path, status=1).stdout)
    (step,) = (case for case in found["cases"] if case["name"] == STEP)
    assert (step["verdict"], sorted(step["runs"])) == ("slower", ["_dawdle", "forward"])
    assert step["causes"][0]["lines"][0]["file"] == MODEL


@pytest.mark.parametrize(
    ("module", "remedy"),
    [
        ("not_installed", "`export TORCHREC_ASV_REQUIREMENTS=requirements.txt`"),
        ("torchrec.tomorrow", "name one with --torchrec"),
    ],
)
def test_a_missing_module_is_named_with_what_adds_it(model, module, remedy):
    model.append(MODEL, f"import {module}\ndef unused():\n    pass\n")
    try:
        found, cases = diff(model, "..", "HEAD", "-b", "time_step$", status=2)
    finally:
        model.git("checkout", MODEL)
    assert f"No module named '{module}' at {MODEL}:13" in cases[STEP]["reason"]
    assert "worker" not in cases[STEP]["output"]
    assert remedy in cases[STEP]["reason"]
    assert {edit["reason"] for edit in found["reach"]["not_run"]} == {NO_VALUE}
