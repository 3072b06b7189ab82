"""asv's own commands, through the plugin."""

import json
import re
import shutil

import pytest
from helpers import (
    CONSTRUCTOR,
    CONSTRUCTOR_CASE,
    SMALL_PACKAGE,
    Clone,
    asv,
    cli,
    made_up_workspace,
    make_workspace,
)

from torchrec_asv.results.store import all_stores
from torchrec_asv.timeline.recorder import open_recorder
from torchrec_asv.workspace.opening import find_workspace

pytestmark = pytest.mark.stack

# A dial that is never read to its end, and leaves the core to other tests meanwhile.
HANGS = "type('Hang', (), {'__index__': lambda _: __import__('time').sleep(999)})()"
TO_DICT = "kjt_to_dict.ToDict.time_to_dict"


def files(workspace):
    return {path: path.read_bytes() for path in (workspace / "results").glob("*/*.json*")}


def stored(workspace):
    (store,) = all_stores(workspace / "results")
    return dict(store.all_readings())


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("asv") / "my résults")
    done = asv("run", "v0.7.0..v1.0.0", "-b", r"\.Construction\..*_constructor", cwd=workspace)
    return workspace, done


def test_a_run_says_what_it_runs_on(releases):
    workspace, done = releases
    first = done.stderr[done.stderr.index("Workspace:") :].splitlines()
    assert str(workspace) in first[0]
    assert "not upstream's commits" in first[1]
    assert ("<v0.8.0>" in first[2], "<v1.0.0>" in first[3]) == (True, True)


def test_compare_and_the_published_site_show_a_real_change(releases):
    workspace, _ = releases
    table = cli("asv", "--workspace", workspace, "compare", "v0.8.0", "v1.0.0").stdout
    assert re.search(rf"^\| - .*{CONSTRUCTOR}", table, re.MULTILINE)
    assert re.search(r"^\| - .*track_constructor_python_calls", table, re.MULTILINE)
    asv("publish", cwd=workspace)
    index = json.loads((workspace / "html" / "index.json").read_text())
    (graph,) = (workspace / "html" / "graphs").glob(f"arch-*/**/{CONSTRUCTOR}.json")
    times = {revision: values[0] for revision, values in json.loads(graph.read_text())}
    assert times[index["tags"]["v0.8.0"]] > times[index["tags"]["v1.0.0"]] > 0
    assert "TorchRec 1.0.0" in (workspace / "html" / "index.html").read_text()


def test_what_is_stored_beside_the_values(releases):
    (store,) = all_stores(releases[0] / "results")
    assert store.epoch.versions["torch"].startswith("2.13.0")
    assert (store.epoch.threads, store.epoch.reference) == (1, "pypi:1.8.0")
    readings = [found[CONSTRUCTOR_CASE] for _, found in store.all_readings()]
    near, far = sorted(readings, key=lambda reading: reading.value)
    assert (near.anchor, far.anchor) == ("", find_workspace(releases[0]).history.resolve("v0.8.0"))
    assert far.calibration > near.calibration
    assert all(len(r.samples) == len(r.raw) == len(r.raw_reference) >= 4 for r in readings)


def test_a_dry_run_overwrites_nothing_and_a_later_run_fills_a_partial_one(releases):
    workspace, _ = releases
    before = files(workspace)
    for option in ("--quick", "--dry-run"):
        asv("run", option, "v1.0.0^!", "-b", CONSTRUCTOR, cwd=workspace)
    assert files(workspace) == before

    asv("run", "v1.0.0^!", "-b", f"{TO_DICT}.*eager", cwd=workspace)
    partial = stored(workspace)
    asv("run", "-k", "v1.0.0^!", "-b", TO_DICT, cwd=workspace)
    for commit, readings in stored(workspace).items():
        assert readings.items() >= partial[commit].items()
    assert sum(TO_DICT in name for found in stored(workspace).values() for name in found) == 2


def test_a_dry_run_pairs_with_the_reference_even_after_an_anchor(releases):
    workspace = find_workspace(releases[0], lanes=1, max_pairs=10)
    with open_recorder(workspace, is_dry=True) as recorder:
        work = workspace.history.commit("v1.0.0"), recorder.select([CONSTRUCTOR])
        ((_, [(_, reading), _leak]),) = recorder.measure([work])
    assert (reading.paired, reading.anchor) == (True, "")


def test_errors_are_one_line(releases):
    workspace, _ = releases
    assert "Unknown revision 'v9'" in asv("run", "v9..HEAD", cwd=workspace, status=1).output
    missing = asv("compare", "v0.2.0", "v1.0.0", cwd=workspace, status=1)
    assert "v0.2.0 has no results" in missing.output
    misspelt = asv("run", cwd=workspace, env={"TORCHREC_ASV_TEIR": "full"}, status=1)
    assert "Did you mean" in misspelt.output


def test_a_new_epoch_starts_a_new_line_and_keeps_the_old(releases, tmp_path):
    workspace = make_workspace(tmp_path)
    shutil.copytree(releases[0] / "results", workspace / "results")
    before = files(workspace)
    asv("run", "v1.1.0^!", "-b", CONSTRUCTOR, cwd=workspace, env={"TORCHREC_ASV_PAIRING": "0"})
    assert files(workspace).items() >= before.items()
    stores = all_stores(workspace / "results")
    assert [r[CONSTRUCTOR_CASE].paired for s in stores for _, r in s.all_readings()] == [
        True,
        True,
        False,
    ]
    asv("publish", cwd=workspace)
    assert len(list((workspace / "html" / "graphs").glob(f"arch-*/**/{CONSTRUCTOR}.json"))) == 2
    assert json.loads((workspace / "html" / "regressions.json").read_text())["regressions"] == []


def test_check_finds_a_benchmark_with_wrong_arguments(tmp_path):
    workspace = make_workspace(tmp_path)
    assert "No problems found" in asv("check", cwd=workspace).output
    (workspace / "benchmarks" / "own.py").write_text("def time_it(size):\n    pass\n")
    assert "own.time_it: call: wrong number" in asv("check", cwd=workspace, status=1).output


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    """Detached, with no main branch, a broken commit, and a slowdown after it."""
    folder = tmp_path_factory.mktemp("fork")
    clone = Clone(folder / "clone", branch="trunk", files=SMALL_PACKAGE)
    clone.plant_dial()
    clone.append("torchrec/__init__.py", "1 / 0\n")
    clone.commit("Break the import")
    clone.git("revert", "--no-edit", "HEAD")
    clone.culprit = clone.turn_dial(3000)
    clone.git("checkout", "-q", "--detach", clone.harmless())
    return clone, made_up_workspace(folder / "workspace", clone, threshold=30)


def test_find_names_the_culprit_and_no_bystander(fork):
    clone, workspace = fork
    found = asv("find", "HEAD~4..HEAD", CONSTRUCTOR, cwd=workspace).output
    assert f"Greatest regression found: {clone.culprit[:8]}" in found
    quiet = asv("find", "HEAD~4..HEAD~2", CONSTRUCTOR, cwd=workspace).output
    assert "No regression found" in quiet
    assert clone.git("status", "--porcelain", "--ignored") == ""


def test_continuous_fails_on_a_regression(fork):
    done = asv("continuous", "HEAD~2", "HEAD", "-b", CONSTRUCTOR, cwd=fork[1], status=1)
    assert "PERFORMANCE DECREASED" in done.output


def test_a_run_goes_on_after_a_broken_commit(fork):
    clone, workspace = fork
    done = asv("run", "HEAD~5..HEAD~3", "-b", CONSTRUCTOR, cwd=workspace, status=2)
    assert "cannot be imported: ZeroDivisionError" in done.output
    statuses = [stored(workspace)[clone.git("rev-parse", f"HEAD~{n}")] for n in (3, 4)]
    assert [found[CONSTRUCTOR_CASE].status for found in statuses] == ["failed", "ok"]


def test_find_blames_no_commit_that_hangs_and_can_store_nothing(tmp_path):
    clone = Clone(tmp_path / "clone", files=SMALL_PACKAGE)
    first = clone.plant_dial()
    clone.turn_dial(HANGS, "Hang")
    slower = clone.turn_dial(3000)
    config = {"default_benchmark_timeout": 10}
    workspace = made_up_workspace(tmp_path / "workspace", clone, config=config, threshold=30)
    found = asv("find", "--skip-save", f"{first}..HEAD", CONSTRUCTOR, cwd=workspace).output
    assert re.search(rf"Greatest regression found: .*{first[:8]}.*{slower[:8]}", found)
    assert not files(workspace)
