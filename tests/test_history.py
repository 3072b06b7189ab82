import json
import shutil
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from asv.repo import get_repo
from helpers import JAGGED, Clone, cli, make_workspace

from torchrec_asv.core.cache_folder import cache_dir
from torchrec_asv.core.errors import UserError
from torchrec_asv.plugin import setup
from torchrec_asv.plugin.session import asv_config
from torchrec_asv.sources.builtin import BUILT_IN, assemble
from torchrec_asv.sources.commit_edits import Edits
from torchrec_asv.sources.layout import Layout
from torchrec_asv.sources.locate import open_history
from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.sources.repository import Repository
from torchrec_asv.workspace.opening import find_workspace


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = Clone(tmp_path_factory.mktemp("clone") / "a förk", "0.2.0", branch="trunk")
    clone.harmless(2)
    clone.append(JAGGED, "# Edited\n")
    clone.commit("Edit")
    return clone


def test_the_release_history_is_the_same_on_every_machine(tmp_path):
    line = open_history("releases", tmp_path, Layout()).log("HEAD")
    assert [commit.tags for commit in line] == [(f"v{version}",) for version in RELEASES]
    versions = [tuple(map(int, version.split("."))) for version in RELEASES]
    assert versions == sorted(versions)
    (release,) = (commit for commit in line if commit.tags == ("v1.0.0",))
    assert (release.id[:8], release.date) == ("71f204e2", 1729546725)


def test_a_new_release_leaves_older_ids_alone(tmp_path):
    assemble(BUILT_IN["releases"][:2], tmp_path / "short.git")
    whole = open_history("releases", tmp_path, Layout()).log("HEAD")
    assert Repository(tmp_path / "short.git").log("HEAD") == whole[:2]


def test_a_wheel_with_a_wrong_hash_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(tmp_path))
    with pytest.raises(UserError, match="Refused the wheel"):
        replace(RELEASES["0.2.0"], sha256="0" * 64).wheel()
    assert not list(cache_dir("wheels").glob("*.whl"))


def test_ranges(clone):
    history = Repository(clone.path)
    lengths = {spec: len(history.range(spec)) for spec in ("HEAD", "HEAD~2..HEAD", "trunk")}
    assert lengths == {"HEAD": 1, "HEAD~2..HEAD": 2, "trunk": 4}
    assert len(history.range("HEAD~20..HEAD")) == 4
    with pytest.raises(UserError, match="Unknown revision 'nope'"):
        history.range("nope..HEAD")
    with pytest.raises(UserError, match="holds no commit"):
        history.range("HEAD..HEAD~1")
    with pytest.raises(UserError, match="no closing quotation"):
        history.line("HEAD~1..HEAD'")


def test_a_shallow_clone_works_within_its_depth(clone, tmp_path):
    clone.git("clone", "-q", "--depth=2", clone.path.as_uri(), str(tmp_path / "shallow"))
    history = open_history("shallow", tmp_path, Layout())
    assert len(history.with_baseline(history.range("HEAD~20..HEAD"))) == 2
    with pytest.raises(UserError, match="--unshallow"):
        history.commit(clone.first)


@pytest.fixture
def origin(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    files = {"torchrec/__init__.py": "", "torchrec/optim/keyed.py": ""}
    return Clone(tmp_path / "origin", branch="develop", files=files)


def test_a_url_is_fetched_and_serves_offline(origin, tmp_path, monkeypatch, capsys):
    url = origin.path.as_uri()
    assert open_history(url, tmp_path, Layout()).resolve("HEAD") == origin.first
    origin.git("branch", "-m", "renamed")
    newest = origin.harmless()
    assert open_history(url, tmp_path, Layout()).resolve("HEAD") == newest
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        unreachable = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        origin.git("config", "--global", f"url.{unreachable}.insteadOf", url)
        assert open_history(url, tmp_path, Layout()).resolve("HEAD") == newest
        watcher = Clone(tmp_path / "watcher", files={"README": ""})
        watcher.git("remote", "add", "origin", str(origin.path))
        night = cli("nightly", cwd=make_workspace(watcher.path, url), status=2)
    assert "so the last copy is used" in capsys.readouterr().err
    assert "Its new commits are unknown" in night.stderr


def test_any_other_failed_fetch_is_an_error_and_leaves_nothing(origin, tmp_path):
    url = origin.path.as_uri()
    mirror = open_history(url, tmp_path, Layout()).path
    shutil.rmtree(origin.path)
    with pytest.raises(UserError, match=r"Could not fetch .*not appear to be a git repository"):
        open_history(url, tmp_path, Layout())
    with pytest.raises(UserError, match=r"Could not clone .*Check the URL"):
        open_history(f"{url}-not", tmp_path, Layout())
    assert list(filter(Path.is_dir, mirror.parent.iterdir())) == [mirror]


def test_what_a_killed_fetch_left_is_cleared(origin, tmp_path):
    mirror = open_history(origin.path.as_uri(), tmp_path, Layout()).path
    names = "refs/heads/develop.lock", "HEAD.lock", "packed-refs.lock", "objects/pack/tmp_pack_x"
    for name in names:
        (mirror / name).touch()
    newest = origin.harmless()
    assert open_history(origin.path.as_uri(), tmp_path, Layout()).resolve("HEAD") == newest
    assert not any((mirror / name).exists() for name in names)


def test_a_users_git_settings_and_a_hooks_variables_change_nothing(origin, tmp_path, monkeypatch):
    origin.append("torchrec/__init__.py", "X = 1\n")
    newest = origin.commit("Édit")
    settings = {"safe.bareRepository": "explicit", "i18n.logOutputEncoding": "UTF-16"}
    for item in {**settings, "log.follow": "true", "color.ui": "always"}.items():
        origin.git("config", "--global", *item)
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    workspace = find_workspace(make_workspace(tmp_path / "new", origin.path.as_uri()))
    line = workspace.history.log("HEAD")
    assert line[-1].subject == "Édit"
    assert workspace.target("HEAD").source.open().read("torchrec/__init__.py") == b"X = 1\n"
    assert Edits(workspace.history, line).files_of(1) == ["torchrec/__init__.py"]
    setup()
    assert get_repo(asv_config(workspace)).get_hash_from_name("HEAD") == newest


def test_a_folder_inside_a_clone_is_not_taken_for_it(origin, tmp_path):
    (origin.path / "inner/.git").mkdir(parents=True)
    with pytest.raises(UserError, match=f"not a git repository.*If you mean {origin.path},"):
        open_history("origin/inner", tmp_path, Layout())


def test_a_huge_subject_is_cut_and_keeps_its_end(origin):
    origin.commit("Start " + "x" * 100_000 + " (#123)")
    subject = Repository(origin.path).commit("HEAD").subject
    assert (len(subject), subject[:5], subject[-6:]) == (300, "Start", "(#123)")


def test_edits_are_read_without_a_checkout(clone):
    history = Repository(clone.path)
    edits = Edits(history, history.log("HEAD"))
    assert [at for at in range(4) if JAGGED in edits.files_of(at)] == [3]
    assert edits.read(3, JAGGED) == edits.read(2, JAGGED) + b"# Edited\n"
    assert edits.read(3, "torchrec/absent.py") is None


def test_init_refuses_what_is_not_torchrec_and_overwrites_nothing(clone, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "other"], check=True)
    refusal = cli("init", tmp_path / "new", "--source", tmp_path / "other", status=2)
    assert "is not TorchRec" in refusal.stderr
    assert not (tmp_path / "new").exists()

    cli("init", tmp_path / "new", "--source", clone.path)
    before = (tmp_path / "new" / "asv.conf.json").read_text()
    assert "Nothing was written" in cli("init", tmp_path / "new", status=2).stderr
    assert (tmp_path / "new" / "asv.conf.json").read_text() == before
    assert clone.git("status", "--porcelain", "--ignored") == ""


@pytest.mark.parametrize(
    ("config", "variables", "message"),
    [
        ({"torchrec_asv": {"treshold": 5}}, {}, "Did you mean 'threshold'"),
        ({"result_dir": "x"}, {}, "Did you mean 'results_dir'"),
        ({"tier": "full"}, {}, "Move 'tier'"),
        ({"branches": "main"}, {}, '"branches" as a list'),
        ({"repo_subdir": "python"}, {}, "setting `package`"),
        ({"torchrec_asv": {"package": "../torchrec"}}, {}, "': write it from the repository's top"),
        ({"matrix": {}}, {}, "nothing is built"),
        ({"torchrec_asv": {"threads": 0}}, {}, "threads is 0"),
        ({"torchrec_asv": {"stacks": {"x": {"pyhton": "p"}}}}, {}, "Did you mean 'python'"),
        ({"torchrec_asv": {"tier": "ful"}}, {}, "Did you mean 'full'"),
        ({}, {"TORCHREC_ASV_THRESHOLD": "high"}, "Setting threshold is 'high'"),
        ({}, {"TORCHREC_ASV_TEIR": "full"}, "Did you mean 'TORCHREC_ASV_TIER'"),
        ({}, {"TORCHREC_ASV_TIER": "all"}, "Valid: core, full"),
    ],
)
def test_a_wrong_setting_is_refused(tmp_path, monkeypatch, config, variables, message):
    (tmp_path / "asv.conf.json").write_text(json.dumps({"repo": "releases"} | config))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=message):
        find_workspace(tmp_path)


def test_an_option_wins_over_a_variable_and_that_over_the_file(tmp_path, monkeypatch):
    make_workspace(tmp_path, threshold=4, threads=2)
    monkeypatch.setenv("TORCHREC_ASV_THRESHOLD", "5")
    settings = find_workspace(tmp_path, threshold=None).settings
    assert (settings.threshold, settings.threads) == (5, 2)
    assert find_workspace(tmp_path, threshold=6).settings.threshold == 6
