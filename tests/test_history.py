import json
import shutil
import subprocess
from dataclasses import replace

import pytest
from helpers import JAGGED, Clone, cli, make_workspace

from torchrec_asv.core.cache import cache_dir
from torchrec_asv.core.errors import UserError
from torchrec_asv.history.builtin import BUILT_IN, assemble
from torchrec_asv.history.edits import Edits
from torchrec_asv.history.git import Repository
from torchrec_asv.history.locate import open_history
from torchrec_asv.history.releases import RELEASES
from torchrec_asv.workspace.workspace import find_workspace


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = Clone(tmp_path_factory.mktemp("clone") / "a förk", "0.2.0", branch="trunk")
    clone.harmless(2)
    clone.append(JAGGED, "# Edited\n")
    clone.commit("Edit")
    return clone


def test_the_release_history_is_the_same_on_every_machine(tmp_path):
    line = open_history("releases", tmp_path).log("HEAD")
    assert [commit.tags for commit in line] == [(f"v{version}",) for version in RELEASES]
    versions = [tuple(map(int, version.split("."))) for version in RELEASES]
    assert versions == sorted(versions)
    (release,) = (commit for commit in line if commit.tags == ("v1.0.0",))
    assert (release.id[:8], release.date) == ("71f204e2", 1729546725)


def test_a_new_release_leaves_older_ids_alone(tmp_path):
    assemble(BUILT_IN["releases"][:2], tmp_path / "short.git")
    whole = open_history("releases", tmp_path).log("HEAD")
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


def test_a_shallow_clone_works_within_its_depth(clone, tmp_path):
    clone.git("clone", "-q", "--depth=2", clone.path.as_uri(), str(tmp_path / "shallow"))
    history = open_history("shallow", tmp_path)
    assert len(history.with_baseline(history.range("HEAD~20..HEAD"))) == 2
    with pytest.raises(UserError, match="--unshallow"):
        history.commit(clone.first)


def test_a_url_is_fetched_and_serves_offline(tmp_path, monkeypatch, capsys):
    origin = Clone(tmp_path / "origin", "0.2.0", branch="develop")
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(tmp_path / "cache"))
    url = origin.path.as_uri()
    assert open_history(url, tmp_path).resolve("HEAD") == origin.first
    origin.git("branch", "-m", "renamed")
    newest = origin.harmless()
    assert open_history(url, tmp_path).resolve("HEAD") == newest
    shutil.rmtree(origin.path)
    assert open_history(url, tmp_path).resolve("HEAD") == newest
    assert "Could not fetch" in capsys.readouterr().err


def test_edits_are_read_without_a_checkout(clone):
    history = Repository(clone.path)
    edits = Edits(history, history.log("HEAD"))
    assert edits.touching([JAGGED], 0, 3) == [3]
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
        ({"matrix": {}}, {}, "nothing is built"),
        ({"torchrec_asv": {"threads": 0}}, {}, "threads is 0"),
        ({"torchrec_asv": {"stacks": {"x": {"pyhton": "p"}}}}, {}, "Did you mean 'python'"),
        ({}, {"TORCHREC_ASV_TEIR": "full"}, "Did you mean 'TORCHREC_ASV_TIER'"),
        ({}, {"TORCHREC_ASV_TIER": "all"}, "'core' or 'full'"),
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


def test_a_clone_below_a_workspace_is_its_own_history(clone, tmp_path, monkeypatch):
    make_workspace(tmp_path)
    clone.git("clone", "-q", ".", str(tmp_path / "below"))
    monkeypatch.chdir(tmp_path / "below" / "torchrec")
    assert find_workspace(None, required=False).history.path == tmp_path / "below"
    assert find_workspace(None).root == tmp_path
