"""Which files and which TorchRec each side of a user's own repository has."""

import pytest
from helpers import make_workspace
from model_repository import FILES, MODEL, model_repository

from torchrec_asv.commands.options import add_scripts
from torchrec_asv.core.errors import UserError
from torchrec_asv.diff.configurations import Configuration
from torchrec_asv.diff.run import Choice, run_diff
from torchrec_asv.diff.sides import resolve_sides
from torchrec_asv.sources.pins import demands_in, release_for
from torchrec_asv.stacks.extras import read_requirements
from torchrec_asv.workspace.bench import suite_of
from torchrec_asv.workspace.workspace import find_workspace


@pytest.fixture
def clone(tmp_path, monkeypatch):
    clone = model_repository(tmp_path / "shop")
    monkeypatch.chdir(clone.path)
    return clone


def sides(base, head=None, script="train.py:step", head_gets=None, **settings):
    workspace = find_workspace(None, required=False, **settings)
    workspace.add_scripts([script] if script else [], "", 1)
    configurations = Configuration(), head_gets or Configuration()
    return resolve_sides(workspace, base, head, (None, None), configurations)


def files(target):
    archive = target.source.open()
    return {name: archive.read(name).decode() for name in archive.namelist()}


@pytest.mark.parametrize(
    ("name", "text", "release"),
    [
        ("requirements.txt", "numpy\r\nTorchRec == 1.2.0+cpu  # for now\r\n", "1.2.0"),
        ("requirements.txt", "torchrec==1.2".encode("utf-16"), "1.2.0"),
        ("requirements.txt", "# torchrec==1.2.0\ntorchrec-asv==0.2.0\nmy_torchrec==1.0.0", "1.8.0"),
        ("requirements.txt", "torchrec>=1.1.0", "1.8.0"),
        ("requirements.txt", "torchrec>=1.0, <1.3; python_version > '3'", "1.2.0"),
        ("requirements.txt", "torchrec==7.0", None),
        ("pyproject.toml", 'dependencies = ["torch", "torchrec[all]~=1.1.0"]', "1.1.0"),
        ("setup.py", "install_requires=['torchrec==1.0.0']", "1.0.0"),
        ("uv.lock", '[[package]]\nname = "torchrec"\nversion = "1.3.0+cu128"\n', "1.3.0"),
        ("docs/requirements.txt", "torchrec==1.0.0", "1.8.0"),
    ],
)
def test_a_pin_is_read_as_users_write_it(name, text, release):
    content = text.encode() if isinstance(text, str) else text
    assert release_for(demands_in([name], lambda _: content), "1.8.0") == release


def test_a_lock_narrows_a_range_and_the_pin_is_not_installed(tmp_path):
    assert release_for([">=1.1", "==1.2.0", "==1.0.0"], "1.8.0") == "1.2.0"
    assert read_requirements(["torchrec==1.2.0", "torchrec-tools"], tmp_path) == ("torchrec-tools",)


def test_untracked_python_is_the_working_trees_alone_and_data_is_nobodys(clone):
    clone.append(".gitignore", "made/\nlocal.py\n")
    clone.commit("Ignore more")
    own = "scratch.py", "local.py", "made/proto.py", "made/inner/more.py"
    for name in (*own, "env/lib/site-packages/six.py", "notes.csv"):
        clone.write(name, "")
    base, head = sides("HEAD")
    assert files(base).keys() == FILES.keys()
    assert files(head).keys() - FILES.keys() == set(own)
    assert {"data", "notes.csv"} < set(base.source.own.linked)


def test_a_base_that_lacks_the_script_has_the_heads_and_a_history_the_first(clone):
    for version in ("first", "second"):
        clone.write("bench.py", f"def step(): '{version}'")
        clone.commit("Measure")
    clone.write("bench.py", "def step(): 'uncommitted'")
    assert "second" in files(sides("HEAD~2", "HEAD", "bench.py:step")[0])["bench.py"]
    assert "uncommitted" in files(sides("HEAD~2", None, "bench.py:step")[0])["bench.py"]
    assert "first" in files(sides("HEAD~1", None, "bench.py:step")[0])["bench.py"]
    workspace = find_workspace(make_workspace(clone.path / "perf", clone.path, scripts="bench.py"))
    assert "first" in files(workspace.target(clone.first))["bench.py"]


@pytest.mark.parametrize("is_url", [False, True])
def test_files_under_test_enter_no_version_and_the_workspaces_are_not_under_test(clone, is_url):
    source = clone.path.as_uri() if is_url else clone.path
    root = make_workspace(clone.path / "perf", source, {"own.py": ""}, scripts="train.py:step")

    def version(**settings):
        workspace = find_workspace(root, **settings)
        suite = suite_of(workspace, tip := workspace.witnesses[0])
        assert is_url or "perf/benchmarks/own.py" not in files(tip)
        return suite.open().read("benchmarks/script_train.py").split(b"version")[1][:40]

    first = version()
    for name in ("train.py", MODEL):
        clone.append(name, "MORE = 1\n")
    clone.commit("Edit")
    assert version() == first != version(scripts=[{"script": "train.py:step", "args": "-x"}])


def test_a_fork_is_under_test_as_a_whole_only_if_the_script_runs_a_file_of_it(clone):
    clone.write("torchrec/__init__.py", "")
    clone.write("helper.py", "")
    clone.commit("Copy TorchRec")
    clone.write("alone.py", "import torchrec")
    clone.write("helped.py", "import helper")
    for script, is_whole in (("alone.py", False), ("helped.py", True), ("train.py", True)):
        assert (MODEL in files(sides("HEAD", None, script)[0])) == is_whole


def test_the_setting_wins_over_the_pin_and_two_releases_leave_the_repository_alone(clone):
    assert [side.held_release for side in sides("HEAD", torchrec="1.2.0")] == ["1.2.0"] * 2
    assert not any(side.source.own for side in sides("pypi:1.2.0", "pypi:1.9.2"))
    clone.write("requirements.txt", "torchrec==7.0")
    with pytest.raises(UserError, match=r"asks for torchrec==7\.0.*--torchrec"):
        sides("HEAD")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"base": "pypi:1.2.0"}, "add --torchrec VERSION"),
        ({"base": "pypi:1.2.0", "head": "pypi:1.8.0", "torchrec": "1.2.0"}, "Leave it out"),
        ({"torchrec": "1.2.1"}, "Unknown TorchRec release"),
        ({"head_gets": Configuration(["FAST"])}, "NAME=VALUE"),
        ({"head_gets": Configuration(["OMP_NUM_THREADS=2"])}, "setting `threads`"),
        ({"head_gets": Configuration(arguments="'open")}, "cannot be split"),
        ({"head_gets": Configuration(arguments="-x"), "script": ""}, "are for a script"),
    ],
)
def test_what_cannot_be_compared_is_refused(clone, arguments, message):
    with pytest.raises(UserError, match=message):
        sides(**{"base": "HEAD"} | arguments)


def test_two_sets_of_arguments_for_one_script_are_refused(clone):
    workspace = find_workspace(None, required=False)
    with pytest.raises(UserError, match=r"given twice.*--base-args and --head-args"):
        add_scripts(workspace, ["train.py:step"], ["--batch 32", "--batch 1024"], 1)


def test_with_nothing_to_run_the_message_shows_the_two_lines_that_add_a_script(clone):
    clone.append(MODEL, "MORE = 1\n")
    with pytest.raises(
        UserError, match=r'--script train.py:step\n  "scripts": \["train.py:step"\]'
    ):
        run_diff(find_workspace(None, required=False), sides("HEAD", script=""), Choice())
