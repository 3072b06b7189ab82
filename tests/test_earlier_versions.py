"""Editing a benchmark starts a new line, and loses nothing of the earlier one."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import cli, make_workspace
from msgspec.structs import replace
from site_fixtures import BUILD, MEASURED_AT, TO_DICT, Project

from torchrec_asv.core.records import Calibration
from torchrec_asv.findings.culprits import find_culprits
from torchrec_asv.hosting.merge import merge_results
from torchrec_asv.hosting.night_start import start_of_case
from torchrec_asv.results.catalog import read_catalog, write_catalog
from torchrec_asv.site.writing import write_pages
from torchrec_asv.workspace.opening import find_workspace

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, 4)


def edited(project, case, **fields):
    benchmark = replace(case.benchmark, **{"version": "edited"} | fields)
    write_catalog(project.root / "results", [benchmark], {benchmark.name})
    return benchmark.cases[0]


def exported(root, *options):
    return json.loads(cli("export", "--format", "json", *options, cwd=root).stdout)["rows"]


def states(workspace):
    culprits = find_culprits(workspace.load_history(), workspace.threshold)
    return [(culprit.effects[0].stretch[-1], culprit.state) for culprit in culprits]


def measured(workspace):
    return [(series.line.age, series.valued) for series in workspace.load_history().series]


def from_sample(folder, name):
    workspace = find_workspace(make_workspace(folder))
    shutil.copytree(SAMPLES / name, workspace.results)
    return workspace


def test_results_of_format_1_outlast_the_new_version_of_their_benchmark(tmp_path):
    workspace = from_sample(tmp_path, "format-1-edited")
    (stored,) = read_catalog(workspace.results)
    today = json.loads((SAMPLES / "versions.json").read_text())[stored.name]
    assert today != stored.version
    write_catalog(workspace.results, [replace(stored, version=today)], set())
    rows = exported(tmp_path)
    assert [row["value"] for row in rows] == [25_014_272, 25_112_576, 25_243_648, 25_120_768]
    assert {(row["version"], row["is_current"]) for row in rows} == {(stored.version, False)}


def test_results_of_format_2_come_back_with_their_regression(tmp_path):
    workspace = from_sample(tmp_path, "format-2-edited")
    rows = [(row["tag"], row["value"], row["is_current"]) for row in exported(tmp_path)]
    assert rows[:2] == [("v0.8.0", 33, False), ("v1.0.0", 38, False)]
    assert rows[4:] == [("v1.9.1", 102, True), ("v1.9.2", 102, True)]
    write_pages(workspace, workspace.load_history(), workspace.html)
    front = (workspace.html / "index.html").read_text()
    assert all(words in front for words in ("1 open regression", "+15%", "earlier version"))


def test_measuring_a_commit_again_keeps_every_version_and_invents_no_step(project):
    line = project.line()
    line.record(BUILD, [1, 2, 2])
    line.found(BUILD, 1, 2)
    second = edited(project, BUILD)
    assert start_of_case(project.workspace.load_history(), BUILD.name, first=3) == 2
    line.record(second, {2: 7, 3: 7})
    assert measured(project.workspace) == [(1, [0, 1, 2]), (0, [2, 3])]
    assert states(project.workspace) == [(1, "open")]
    line.record(edited(project, BUILD, version="again"), {2: 5})
    assert sorted(valued for _, valued in measured(project.workspace)) == [[0, 1, 2], [2], [2, 3]]


def test_an_earlier_version_keeps_its_parameters_and_its_unit(project):
    project.line().record(TO_DICT, [1, 1])
    grid = {"params": [["8"], ["9"]], "param_names": ["rows", "batch"], "unit": "bytes"}
    project.line().record(edited(project, TO_DICT, **grid), {1: 3})
    rows = [(row["params"], row["unit"]) for row in exported(project.root, "-b", "to_dict")]
    assert rows == [({"keys": 500}, "seconds")] * 2 + [({"rows": 8, "batch": 9}, "bytes")]
    assert len(list(project.write_pages().html.glob("cases/*"))) == 2


def test_a_version_that_never_felt_a_regression_does_not_close_it(project):
    line = project.line()
    line.record(BUILD, [1, 2])
    line.found(BUILD, 1, 2)
    second = edited(project, BUILD)
    line.paired(second, 0, 3, 1.0)
    assert states(project.workspace) == [(1, "open")]
    line.found(second, 3, 0.5)
    assert states(project.workspace) == [(1, "fixed"), (3, "improvement")]


def test_two_copies_that_measured_two_versions_merge_into_both(project, tmp_path):
    results, theirs = project.root / "results", tmp_path / "theirs"
    project.line().record(BUILD, [1, 1])
    shutil.move(results, theirs)
    project.line().record(edited(project, BUILD), [3, 3])
    merge_results(theirs, results)
    assert measured(project.workspace) == [(1, [0, 1]), (0, [0, 1])]


@pytest.mark.parametrize("carried_in", ["ours", "theirs"])
def test_a_merge_keeps_a_measurement_over_a_later_carried_value(project, tmp_path, carried_in):
    results, theirs = project.root / "results", tmp_path / "theirs"
    for side in ("theirs", "ours"):
        line = project.line()
        line.record(BUILD, [1, 2])
        if side == carried_in:
            line.carry(BUILD, 0, 1, when=MEASURED_AT + 1)
        if side == "theirs":
            shutil.move(results, theirs)
    merge_results(theirs, results)
    reading = project.line().store.readings(project.commits[1].id)[BUILD.name]
    assert (reading.carried_from, reading.value) == ("", pytest.approx(2e-4, rel=0.01))


def test_asv_rm_removes_every_version_for_good(project):
    line = project.line()
    line.record(BUILD, [1])
    line.record(second := edited(project, BUILD), [2])
    (path,) = line.store.folder.glob("*-*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"results": {}}))
    assert measured(project.workspace) == []
    line.record(second, [2])
    assert measured(project.workspace) == [(0, [0])]


def test_a_merge_keeps_an_earlier_version_where_only_the_other_copy_has_it(project, tmp_path):
    results, theirs = project.root / "results", tmp_path / "theirs"
    project.line().record(BUILD, [1, 1])
    shutil.move(results, theirs)
    second = edited(project, BUILD, unit="bytes")
    project.line().record(edited(project, TO_DICT), [1, 1])
    merge_results(theirs, results)
    project.line().record(second, {1: 3})
    assert measured(project.workspace) == [(1, [0, 1]), (0, [1]), (0, [0, 1])]
    assert project.workspace.load_history().series[0].case.benchmark.unit == "seconds"


def test_a_merge_keeps_what_the_other_list_knows_of_earlier_versions(project, tmp_path):
    results, theirs = project.root / "results", tmp_path / "theirs"
    project.line().record(BUILD, [1, 1])
    edited(project, BUILD, unit="bytes")
    shutil.move(results, theirs)
    edited(project, BUILD, unit="bytes")
    merge_results(theirs, results)
    assert [row["unit"] for row in exported(project.root)] == ["seconds"] * 2


def test_a_new_calibration_moves_an_earlier_version_too(project):
    line = project.line()
    line.record(BUILD, [1, 1])
    line.record(edited(project, BUILD), {1: 3})
    line.store.recalibrate([Calibration(BUILD.name, BUILD.benchmark.version, 2e-4)])
    points = project.workspace.load_history().series[0].points
    assert [point.value for point in points.values()] == pytest.approx([2e-4] * 2, rel=0.01)


def test_going_back_to_a_version_keeps_the_cases_that_are_not_measured_again(project):
    grid = {"params": [["1", "2"]]}
    first = edited(project, TO_DICT, **grid).benchmark.cases
    for case in first:
        project.line().record(case, [1, 1])
    project.line().record(edited(project, TO_DICT, version="other", **grid), [2, 2])
    project.line().record(edited(project, TO_DICT, **grid), [3, 3])
    history = project.workspace.load_history()
    values = [p.value for c in first for p in history.current(c.name)[0].points.values()]
    assert values == pytest.approx([3e-4, 3e-4, 1e-4, 1e-4], rel=0.01)
