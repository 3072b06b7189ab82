"""The walk of a history times only the cases whose work changed. All is real."""

import json
import re
import time
from functools import partial

import pytest
from helpers import (
    asv,
)
from in_process import few_pairs, invoke, one_engine, short_runs  # noqa: F401
from work_fixtures import PARTS, SLOW, clone, edit, project, traced

from torchrec_asv.core.edit_records import Functions
from torchrec_asv.reach.survey import Survey
from torchrec_asv.results.store import all_stores
from torchrec_asv.workspace.opening import find_workspace

__all__ = ["clone", "project", "traced"]  # Fixtures.
pytestmark = pytest.mark.stack


def readings(clone, name):
    """Gives for each commit "measured", the position that its value is carried from, or None."""
    (store,), line = all_stores(clone.results), clone.git("rev-list", "--reverse", "HEAD").split()
    found = (store.readings(commit).get(name) for commit in line)
    return [r and (line.index(r.carried_from) if r.carried_from else "measured") for r in found]


def history(clone, *edits):
    for function, *line in edits:
        edit(clone, function, *line)
        clone.commit(f"Edit {function}")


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
