"""`torchrec-asv export`, and the subsystems by which it and the site group cases."""

import csv
import io
import json
import subprocess

import pytest
from helpers import BIN, cli
from site_fixtures import BUILD, MARKUP, Project, case, eventful_project

from torchrec_asv.core.spreadsheet import csv_text
from torchrec_asv.reach.coverage_text import by_subsystem
from torchrec_asv.results.series import History
from torchrec_asv.site.subsystems import INSTALLED, subsystem_of
from torchrec_asv.suite.assembly import installed_suite


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return eventful_project(tmp_path_factory.mktemp("export"))


def test_a_history_has_one_row_for_each_commit_and_case(project):
    written = cli("export", cwd=project.root).stdout
    assert written.startswith("\ufeffcommit,")
    rows = list(csv.DictReader(io.StringIO(written[1:])))
    keys = {(row["commit"], row["benchmark"], row["machine"], row["epoch"]) for row in rows}
    assert len(keys) == len(rows) == 58
    assert list(dict.fromkeys(row["commit"] for row in rows)) == [c.id for c in project.commits]
    tip = {row["benchmark"]: row for row in rows if (row["tag"], row["epoch"]) == ("v1.2", "first")}
    build, odd = tip[BUILD.benchmark.name], tip["odd.Odd.time_odd"]
    assert (build["case"], build["subsystem"]) == ("kjt.Build.build", "Sparse tensors")
    assert (build["keys"], build["mode"], build["label"]) == ("500", "eager", "")
    assert float(build["low"]) < float(build["value"]) == pytest.approx(2e-4, rel=1e-3)
    assert build["measured_at"] == "2023-11-14 22:13:20"
    assert tip["kjt.Build.track_build_python_calls"]["value"] == "539"
    assert (odd["label"], odd["status"], odd["value"]) == (MARKUP, "failed", "")
    assert odd["reason"] == f"ImportError: {MARKUP} (…/ops.so)"


def test_a_range_and_a_pattern_narrow_it(project):
    done = cli("export", "v1.0..v1.1", "--format", "json", "-b", "peakmem", cwd=project.root)
    document = json.loads(done.stdout)
    assert (document["format"], document["version"]) == ("torchrec-asv/export", 1)
    assert [row["commit"] for row in document["rows"]] == [c.id for c in project.commits[1:4]]
    row = document["rows"][0]
    assert (row["params"], row["value"]) == ({"keys": 500, "mode": "eager"}, 2e7)


def test_a_name_selects_as_the_site_displays_it(project):
    done = cli("export", "--format", "json", "-b", "kjt.Build.build", cwd=project.root)
    found = {(row["case"], row["metric"]) for row in json.loads(done.stdout)["rows"]}
    assert found == {("kjt.Build.build", "time"), ("kjt.Build.build", "memory")}


def test_a_version_leads_to_its_tag(project):
    assert "Did you mean v1.0?" in cli("export", "1.0..HEAD", cwd=project.root, status=2).stderr


def test_without_results_it_names_the_remedy(tmp_path):
    done = cli("export", cwd=Project(tmp_path, 1).root, status=2)
    assert done.stdout == "" and "torchrec-asv run" in done.stderr


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ("=1+1", "'=1+1"),
        (" @sum", "' @sum"),
        ("-x", "'-x"),
        ("1.10", "'1.10"),
        ("1dec", "'1dec"),
        ("123456e78901", "'123456e78901"),
        ("123456a78901", "123456a78901"),
        ('a,"b"\nc', 'a,"b"\nc'),
        (-1.5, "-1.5"),
        (1234567.5, "1234567.5"),
    ],
)
def test_text_stays_text_in_a_spreadsheet(value, written):
    text = csv_text(["subject"], [{"subject": value, "params": {"subject": value}}])
    assert list(csv.reader(io.StringIO(text))) == [["subject", "param_subject"], [written] * 2]


def test_every_installed_benchmark_has_a_subsystem_and_a_users_file_is_its_own():
    files, history = installed_suite().glob("[!_]*.py"), History([])
    assert {subsystem_of(history, case(f"{file.stem}.time_it")) for file in files} == {*INSTALLED}
    assert subsystem_of(history, case("towers.Two.time_it")).name == "towers"


def test_a_file_at_the_top_of_a_repository_is_a_subsystem_of_its_own():
    edits = {("model.py", "forward"): ["a"], ("torchrec/optim/keyed.py", "step"): ["a", "b"]}
    assert [name for name, *_ in by_subsystem(edits)] == ["optim", "model"]


@pytest.mark.parametrize("is_unbuffered", ["", "1"])
def test_an_output_that_is_full_is_named(project, monkeypatch, is_unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", is_unbuffered)
    with open("/dev/full", "w") as full:
        command = [BIN / "torchrec-asv", "export", "-b", "Dlrm"]
        done = subprocess.run(command, cwd=project.root, stdout=full, stderr=subprocess.PIPE)
    assert done.stderr == b"Error: The output cannot be written: No space left on device.\n"
    assert done.returncode == 2


def test_a_pattern_with_no_stored_case_says_that(project):
    said = cli("export", "-b", "planner", cwd=project.root, status=2).stderr
    assert "No case that -b selects has results here" in said
