"""What a publish leaves on the disk, also when it goes wrong."""

import errno
import hashlib
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from asv.step_detect import detect_steps
from helpers import BIN, asv
from site_fixtures import BUILD, TO_DICT, Project, eventful_project

from torchrec_asv.core.errors import UserError
from torchrec_asv.plugin.thinning import fit_thinned
from torchrec_asv.site.staging import staged
from torchrec_asv.site.writing import CHART_LIBRARY, _assets


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, 6)
    project.line().record(BUILD, [1, 1, 1, 2, 2, 2])
    return project


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".publish" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def stage_files(html, **files):
    with staged(html) as stage:
        for name, text in files.items():
            (stage / name).write_text(text)


def test_asvs_data_is_what_asv_alone_would_write(tmp_path):
    project = eventful_project(tmp_path)
    asv("publish", cwd=project.root)
    config = json.loads((project.root / "asv.conf.json").read_text())
    (project.root / "plain.json").write_text(json.dumps(config | {"plugins": []}))
    asv("publish", "--config", "plain.json", "-o", "plain", cwd=project.root)
    ours, plain = contents(project.html), contents(project.root / "plain")
    graphs = {name for name in plain if name.startswith("graphs/")}
    assert graphs == {name for name in ours if name.startswith("graphs/")}
    for name in graphs:
        assert json.loads(ours[name]) == json.loads(plain[name]), name
    for name, unordered in (
        ("index.json", "graph_param_list"),
        ("regressions.json", "regressions"),
    ):
        one, other = (json.loads(site[name]) for site in (ours, plain))
        assert sorted(map(str, one.pop(unordered))) == sorted(map(str, other.pop(unordered))) != []
        assert one == other
    assert b'src="graphdisplay.js"' in ours["explorer.html"]
    assert b"title: bm.code" not in ours["summarygrid.js"] + ours["graphdisplay.js"]
    assert "info.json" in ours


def test_the_chart_library_is_uplots_own_release():
    """The hashes are those of the files in uplot 1.6.31 on npm."""
    assets = dict(_assets())
    assert [hashlib.sha256(assets[f"assets/{name}"]).hexdigest() for name in CHART_LIBRARY] == [
        "2d27e8ad3d228164525ce213f9dc716f39b4e3aee0cc773fb3491c96cf4921a2",
        "df630c6a8d6f8eeaff264b50f73ce5b114f646ffd9a0bb74f049b0a00135fa04",
    ]


def test_a_range_goes_to_another_folder(project):
    asv("publish", "-o", "early", "HEAD~5..HEAD~3", cwd=project.root)
    assert "Nothing changed" in (project.root / "early" / "index.html").read_text()
    index = json.loads((project.root / "early" / "index.json").read_text())
    assert set(index["revision_to_hash"].values()) == {c.id for c in project.commits[1:3]}
    assert set(contents(project.html)) == {"README.md", ".gitignore"}


def test_two_publishes_at_once_drop_stale_files_and_keep_other_files(project):
    (project.html / "404.html").write_text("my own")
    asv("publish", cwd=project.root)
    (stale,) = project.html.glob("changes/*")
    (project.html / "CNAME").write_text("perf.example.invalid")
    (project.html / "cases" / "notes.txt").write_text("mine")
    project.line().record(BUILD, [1] * 6)
    project.commit("One more")
    both = [subprocess.Popen([BIN / "asv", "publish"], cwd=project.root) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert "No such page" in stale.read_text()
    assert len(list(project.html.glob("data/*"))) == 1
    assert {"CNAME", "README.md", ".gitignore", "cases/notes.txt"} < set(contents(project.html))
    assert (project.html / "404.html").read_text() == "my own"


def test_a_file_of_the_users_is_never_replaced(tmp_path):
    (tmp_path / "index").write_text("mine")
    with pytest.raises(UserError, match=r"would replace .*/index, which no publish wrote"):
        stage_files(tmp_path, index="new", other="new")
    assert contents(tmp_path) == {"index": b"mine"}
    stage_files(tmp_path, other="new")
    with pytest.raises(UserError, match="would replace"):
        stage_files(tmp_path, index="new")
    assert contents(tmp_path) == {"index": b"mine", "other": b"new"}


def test_a_site_of_asv_alone_is_taken_over_with_the_users_files_in_it(tmp_path):
    for name, text in {"info.json": '{"asv-version": "0.6.6"}', "index": "", "CNAME": "a"}.items():
        (tmp_path / name).write_text(text)
    stage_files(tmp_path, index="new")
    assert (contents(tmp_path)["index"], contents(tmp_path)["CNAME"]) == (b"new", b"a")


def test_a_damaged_result_is_named_and_the_rest_is_published(project):
    (path,) = project.root.glob(f"results/*/{project.commits[1].id[:8]}-*.json")
    path.write_text(path.read_text()[:50])
    assert f"{path.name} is damaged" in asv("publish", cwd=project.root).output
    assert "1 open regression" in (project.html / "index.html").read_text()


def test_without_results_the_old_site_stays(tmp_path):
    project = Project(tmp_path, 1)
    (project.html / "index.html").write_text("old")
    assert "nothing to publish" in asv("publish", cwd=project.root, status=1).output
    assert (project.html / "index.html").read_text() == "old"


def test_our_own_commands_publish_results_of_an_edited_benchmark(tmp_path):
    project = Project(tmp_path, 2)
    project.line().record(TO_DICT, [1, 2], version="earlier")
    program = (
        "from torchrec_asv.plugin.publishing_directly import publish_site\n"
        "from torchrec_asv.workspace.opening import find_workspace\n"
        "publish_site(find_workspace(None))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=project.root, check=True)
    assert "benchmarks were edited" in (project.html / "index.html").read_text()


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), UserError)],
)
def test_a_fault_leaves_the_old_site_whole(tmp_path, fault, raised):
    stage_files(tmp_path, index="old")
    with pytest.raises(raised), staged(tmp_path) as stage:
        (stage / "index").write_text("half")
        raise fault
    assert contents(tmp_path) == {"index": b"old"}
    assert not stage.exists()


def test_a_killed_publish_leaves_the_old_site_and_holds_no_lock(tmp_path):
    stage_files(tmp_path, index="old")
    program = (
        "import os, pathlib\n"
        "from torchrec_asv.site.staging import staged\n"
        "with staged(pathlib.Path.cwd()) as stage:\n"
        "    (stage / 'half').touch()\n"
        "    os.kill(os.getpid(), 9)"
    )
    killed = subprocess.run([sys.executable, "-c", program], cwd=tmp_path)
    assert killed.returncode == -signal.SIGKILL
    assert contents(tmp_path) == {"index": b"old"}
    stage_files(tmp_path, index="new")
    assert contents(tmp_path) == {"index": b"new"}


@pytest.mark.parametrize("noise", [0, 0.01])
def test_steps_in_a_long_series_are_placed_exactly(noise):
    values = np.repeat([1.0, 1.2, 0.9, 1.5], [1234, 777, 1986, 3])
    values *= np.random.default_rng(0).normal(1, noise, len(values))
    values[500:520] = np.nan
    pieces = fit_thinned(values, detect_steps)
    assert [piece[:2] for piece in pieces] == [(0, 1234), (1234, 2011), (2011, 3997), (3997, 4000)]
    assert [piece[2] for piece in pieces] == pytest.approx([1.0, 1.2, 0.9, 1.5], rel=0.02)
