"""Which files and which TorchRec each side of a user's own repository has."""

import os
from pathlib import Path

import pytest
from fakes import TIMED
from helpers import make_workspace
from model_repository import FILES, MODEL, model_repository
from msgspec.structs import replace

from torchrec_asv.commands.options import add_scripts
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.records import Case
from torchrec_asv.core.secrets import without_secrets
from torchrec_asv.diff.configurations import Configuration, differences
from torchrec_asv.diff.run import Choice, run_diff
from torchrec_asv.diff.sides import resolve_sides
from torchrec_asv.pool.unpacking import side_of, unpack
from torchrec_asv.sources.pins import demands_in, release_for
from torchrec_asv.stacks.extras import read_requirements
from torchrec_asv.worker.runtime.side import Side
from torchrec_asv.workspace.bench import suite_of
from torchrec_asv.workspace.opening import find_workspace

OLD_EXTRA = 'optional-dependencies.old = ["torchrec==1.0.0"]'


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
        ("pyproject.toml", '[project]\ndependencies = ["torch", "torchrec[all]~=1.1.0"]', "1.1.0"),
        ("requirements.txt", "torchrec==1.0.0; python_version<'3.9'\ntorchrec==1.2.0", "1.2.0"),
        ("requirements.txt", "torchrec @ git+https://example.invalid/r.git@v1.2.0", "1.2.0"),
        ("requirements.txt", "torchrec @ git+https://example.invalid/r.git@main", None),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorchrec = "1.2.0"', "1.2.0"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorchrec = {version = "^1.1"}', "1.8.0"),
        ("pyproject.toml", f'[project]\ndependencies = ["torchrec"]\n{OLD_EXTRA}', "1.8.0"),
        ("pyproject.toml", f"[project]\n{OLD_EXTRA}", "1.0.0"),
        ("environment.yml", "dependencies:\n  - torchrec=1.2.0", "1.2.0"),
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
    lists = {"requirements.txt": b"-r more/a.txt", "more/a.txt": b"-r a.txt\ntorchrec==1.2.0"}
    assert demands_in(lists, lists.get) == ("==1.2.0",)
    assert read_requirements(["torchrec==1.2.0", "torchrec-tools"], tmp_path) == ("torchrec-tools",)


def test_untracked_python_is_the_working_trees_alone_and_data_is_nobodys(clone):
    clone.append(".gitignore", "local.py\n")
    clone.commit("Ignore more")
    own = "scratch.py", "local.py", "notes/todo.py"
    for name in (*own, "env/lib/site-packages/six.py", "notes.csv"):
        clone.write(name, "")
    base, head = sides("HEAD")
    assert files(base).keys() == FILES.keys()
    assert files(head).keys() - FILES.keys() == set(own)
    assert {"data", "notes.csv"} < set(dict(base.source.own.untracked)[str(clone.path)])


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


def test_a_head_that_lacks_the_script_has_the_bases(clone):
    clone.append("train.py", "GROWN = 1\n")
    clone.commit("Grow")
    clone.git("checkout", "-q", "-b", "renaming")
    clone.git("mv", "train.py", "run.py")
    clone.commit("Rename")
    clone.git("checkout", "-q", "main")
    clone.append("train.py", "AGAIN = 1\n")
    clone.commit("Grow again")
    assert "AGAIN" in files(sides("main", "renaming")[1])["train.py"]
    assert "GROWN" in files(sides("renaming", "renaming")[1])["train.py"]


def test_a_fork_is_under_test_as_a_whole_once_a_script_runs_in_it_unless_a_release_is_a_side(clone):
    clone.write("torchrec/__init__.py", "")
    clone.commit("Copy TorchRec")
    clone.write("helper.py", "")
    clone.write("loose.py", "import helper")
    assert {MODEL, "helper.py"} < files(sides("HEAD", None, "loose.py")[0]).keys()
    assert list(files(sides("HEAD", script="")[0])) == ["torchrec/__init__.py"]
    assert list(files(sides("pypi:1.2.0")[1])) == ["torchrec/__init__.py"]
    with pytest.raises(UserError, match="has its own TorchRec"):
        sides("HEAD", torchrec="1.2.0")
    held = find_workspace(make_workspace(clone.path / "perf", clone.path, scripts="own.py"))
    clone.write("perf/own.py", "import torchrec")
    assert not held.target("HEAD").source.own


def test_a_part_of_the_model_that_is_called_torchrec_is_no_copy(clone):
    clone.write("src/shop/torchrec/__init__.py", "")
    clone.commit("Add an adapter")
    assert [side.held_release for side in sides("HEAD")] == ["1.8.0"] * 2


def test_a_side_has_its_programs_its_links_and_what_lies_beside_the_repository(clone, tmp_path):
    clone.write("prepare.sh", "#!/bin/sh\n")
    (clone.path / "prepare.sh").chmod(0o755)
    clone.write("../small/rows", "few")
    clone.write("../large/rows", "many")
    for name, target in {"set": "../small", "clicks": "data", "code": "src/shop"}.items():
        (clone.path / name).symlink_to(target)
    clone.commit("Link")
    (clone.path / "set").unlink()
    (clone.path / "set").symlink_to("../large")
    both = sides("HEAD")
    assert list(differences(*both)) == ["the link set"]
    assert files(both[0]) == files(both[1]) and "code/model.py" in files(both[0])
    for side, rows in zip(both, ("few", "many"), strict=True):
        tree = unpack(side, tmp_path / "lanes" / rows)
        read = [(tree / name).read_text() for name in ("set/rows", "clicks/clicks.txt")]
        assert (read, os.access(tree / "prepare.sh", os.X_OK)) == ([rows, "clicks"], True)


def test_the_paths_of_a_worktree_and_of_its_clone_both_lead_into_the_side(clone, monkeypatch):
    root = make_workspace(clone.path.with_name("perf"), clone.path, scripts="train.py:step")
    clone.git("worktree", "add", "-q", "--detach", str(other := clone.path.with_name("other")))
    monkeypatch.chdir(other)
    for target in resolve_sides(find_workspace(root), "HEAD", None, (None, None)):
        side = side_of(target, Path("/lanes/one/two/tree"), root)
        typed = f"{clone.path}/train.py", f"--root={other}", f"{other}/data/", f"{root}/x", "a/b"
        mapped = f"{side.tree}/train.py", f"--root={side.tree}", f"{side.tree}/data/", *typed[3:]
        assert tuple(map(side.own_value, typed)) == mapped


@pytest.mark.parametrize(
    ("tree", "top", "path", "inside"),
    [
        ("/shop/cache/lane/one/shop", "/shop", "/shop/cache/other/suite", None),
        ("/shop/cache/lane/one/shop", "/shop", "/shop/.venv/lib/site-packages", None),
        ("/shop/cache/lane/one/shop", "/shop", "/shop/src", "src"),
        ("/cache/lane/one/shop", "/cache/shop", "/cache/shop/src", "src"),
    ],
)
def test_the_cache_and_the_working_tree_may_lie_in_each_other(tree, top, path, inside):
    assert Side(tree, [tree], working_trees=[top]).within_working_tree(path) == inside


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        (["DB_PASSWORD=correct horse", "KEYS=3"], ["DB_PASSWORD=...", "KEYS=3"]),
        (["--api-key", "a", "--tokens", "5"], ["--api-key", "...", "--tokens", "5"]),
        (["--head-args", "-b 3 --token 'a b'"], ["--head-args", "-b 3 --token ..."]),
        (["--env=HF_TOKEN=a", "--x=-b --secret=a"], ["--env=HF_TOKEN=...", "--x=-b --secret=..."]),
    ],
)
def test_a_secret_is_hidden_whole(typed, shown):
    assert without_secrets(typed) == shown


def test_a_secret_is_in_no_command_that_a_report_names(clone):
    workspace = find_workspace(None, required=False)
    workspace.add_scripts(["train.py"], "--token hush", 1)
    case = Case(replace(TIMED.benchmark, script=workspace.scripts[0].words), ())
    head = sides("HEAD", head_gets=Configuration(["A_TOKEN=hush"], "-x --secret hush"))[1]
    assert "'--script-args=--token ... -x --secret ...'" in head.debug_command(case)
    assert "hush" not in head.debug_command(case)


def test_the_setting_wins_over_the_pin_and_two_releases_leave_the_repository_alone(clone):
    assert [side.held_release for side in sides("HEAD", torchrec="1.2.0")] == ["1.2.0"] * 2
    assert not any(side.source.own for side in sides("pypi:1.2.0", "pypi:1.9.2", torchrec="1.0.0"))
    clone.write("requirements.txt", "torchrec==7.0")
    with pytest.raises(UserError, match=r"asks for torchrec==7\.0.*--torchrec"):
        sides("HEAD")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"base": "pypi:1.2.0"}, "add --torchrec VERSION"),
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
