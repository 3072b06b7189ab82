"""A revision is resolved in the repository that the user is in or has named, and in no other."""

import json
import shutil

import pytest
from helpers import Clone, make_workspace

from torchrec_asv.core.errors import UserError
from torchrec_asv.diff.sides import announce_sides, describe, resolve_sides
from torchrec_asv.workspace.opening import find_workspace, is_unclaimed

INIT = "torchrec/__init__.py"


@pytest.fixture
def sides(monkeypatch):
    def resolve(where, base, head=None, workspace=None):
        monkeypatch.chdir(where)
        return resolve_sides(find_workspace(workspace, required=False), base, head, (None, None))

    return resolve


def fork_at(path, subfolder=""):
    fork = Clone(path, files={subfolder + INIT: "first", "docs/index": ""})
    fork.write(subfolder + INIT, "second")
    fork.commit(f"Edit {path.name}")
    return fork


def contents(targets):
    return [target.source.open().read(INIT).decode() for target in targets]


@pytest.mark.parametrize("where", ["", "docs", "python", "python/torchrec"])
def test_a_fork_with_a_subfolder_is_compared_with_itself(tmp_path, sides, capsys, where):
    fork = fork_at(tmp_path / "fork", "python/")
    fork.write(f"python/{INIT}", "uncommitted")
    found = sides(fork.path / where, "HEAD")
    assert contents(found) == ["second", "uncommitted"]
    assert not is_unclaimed()
    tip, stack = fork.git("rev-parse", "HEAD")[:8], found[0].stack
    assert list(map(describe, found)) == [
        f"{tip} on stack {stack}",
        f"{fork.path}/python on stack {stack}",
    ]
    announce_sides(found)
    assert capsys.readouterr().err.splitlines()[1::2] == [
        f"      Edit fork (in {fork.path}, at python/torchrec)",
        f"      The working tree of {fork.path}, on {tip} Edit fork",
    ]


def test_a_move_that_is_not_committed_is_followed(tmp_path, sides):
    fork = fork_at(tmp_path / "fork")
    (fork.path / "src").mkdir()
    shutil.move(fork.path / "torchrec", fork.path / "src")
    for where in ("", "src"):
        assert contents(sides(fork.path / where, "HEAD~1")) == ["first", "second"]


def test_a_copy_that_git_does_not_track_is_called_so(tmp_path, sides):
    fork = fork_at(tmp_path / "fork")
    shutil.copytree(fork.path / "torchrec", fork.path / "build/torchrec")
    assert sides(fork.path / "build", "HEAD")[1].source.origin.startswith("An untracked folder")


def test_a_clone_that_git_distrusts_is_only_a_folder(tmp_path, sides, monkeypatch):
    fork = fork_at(tmp_path / "fork")
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "none"))
    assert sides(fork.path, "pypi:1.0.0")[1].label == str(fork.path)
    with pytest.raises(UserError, match=f"dubious ownership.* safe.directory {fork.path}"):
        sides(fork.path, "HEAD")


def test_the_copy_that_the_user_is_in_is_meant(tmp_path, sides, monkeypatch):
    fork = Clone(tmp_path / "fork", files={f"a/{INIT}": "a", f"b/{INIT}": "b"})
    assert contents(sides(fork.path / "b", "HEAD")) == ["b", "b"]
    with pytest.raises(UserError, match="several copies"):
        sides(fork.path, "HEAD")
    workspace = make_workspace(fork.path / "perf", fork.path / "b")
    config = json.loads((workspace / "asv.conf.json").read_text())
    assert (config["repo"], config["torchrec_asv"]) == ("..", {"package": ["b/torchrec"]})
    assert contents(sides(workspace, "HEAD")) == ["b", "b"]
    monkeypatch.setenv("TORCHREC_ASV_PACKAGE", "./a/")
    assert contents(sides(fork.path, "HEAD")) == ["a", "a"]


def test_a_working_tree_is_compared_with_its_own_clone(tmp_path, sides):
    one, other = fork_at(tmp_path / "one"), fork_at(tmp_path / "other")
    one.git("tag", "v7")
    one.git("branch", "only-here")
    other.write(INIT, "other")
    other.commit("Differ")
    workspace = make_workspace(tmp_path / "workspace", one.path)
    assert contents(sides(other.path, "HEAD", None, workspace)) == ["other", "other"]
    assert contents(sides(other.path, ".", "HEAD", workspace)) == ["other", "other"]
    assert contents(sides(other.path, "HEAD~1", "HEAD", workspace)) == ["first", "second"]
    assert contents(sides(other.path, "v7", None, workspace)) == ["second", "other"]
    with pytest.raises(UserError, match="is another repository"):
        sides(other.path, "only-here", None, workspace)
    assert contents(sides(other.path, "only-here", ".", workspace)) == ["second", "other"]
    assert contents(sides(workspace, "HEAD~1")) == ["first", "second"]

    one.git("worktree", "add", "-q", "--detach", str(tmp_path / "linked"), "HEAD~1")
    for named in (workspace, None):
        assert contents(sides(tmp_path / "linked", "HEAD", None, named)) == ["first", "first"]


def test_a_workspace_for_releases_in_a_fork_does_not_lend_its_head(tmp_path, sides):
    fork = fork_at(tmp_path / "fork")
    workspace = make_workspace(fork.path / "perf")
    assert contents(sides(workspace, "HEAD")) == ["second", "second"]
    assert sides(workspace, "v1.0.0")[0].label == "71f204e2 <v1.0.0>"


def test_releases_answer_to_their_tags_anywhere_and_to_head_only_outside_a_repository(
    tmp_path, sides
):
    other = Clone(tmp_path / "other", files={"train.py": ""})
    other.git("clone", "-q", "--bare", ".", str(tmp_path / "bare"))
    unpacked = fork_at(tmp_path / "unpacked").path
    shutil.rmtree(unpacked / ".git")
    for where in (tmp_path, other.path, tmp_path / "bare", unpacked):
        assert sides(where, "v0.8.0", "v1.0.0")[1].label == "71f204e2 <v1.0.0>"
    assert "in the history of PyPI's releases" in sides(tmp_path, "HEAD~1", "HEAD")[1].source.origin
    for where in (other.path, tmp_path / "bare", unpacked):
        for words in (["HEAD~1", "HEAD"], ["v1.0.0..."], ["v1.0.0", "main"]):
            with pytest.raises(UserError, match=f"and not in {where}, where you are"):
                sides(where, *words)
        for spec in ("HEAD", "v1.0.0..", "-2 HEAD"):
            with pytest.raises(UserError, match="where you are"):
                find_workspace(None, required=False).history.line(spec)
    with pytest.raises(UserError, match="where you are"):
        sides(unpacked, "HEAD")
    assert sides(unpacked, "v1.0.0")[1].label == str(unpacked)


def test_a_clone_below_a_workspace_is_its_own_history(tmp_path, monkeypatch):
    make_workspace(tmp_path)
    below = fork_at(tmp_path / "below").path
    monkeypatch.chdir(below / "torchrec")
    assert find_workspace(None, required=False).history.path == below
    assert find_workspace(None).root == tmp_path
    with pytest.raises(UserError, match="use --workspace"):
        find_workspace(None).history.range("HEAD~1..HEAD")
    assert len(find_workspace(tmp_path).history.range("HEAD~1..HEAD")) == 1


def test_a_release_that_a_clone_lacks_is_not_taken_from_elsewhere(tmp_path, sides):
    with pytest.raises(UserError, match=r"Unknown revision 'v1.0.0'.*pypi:1.0.0"):
        sides(fork_at(tmp_path / "fork").path, "v1.0.0")


def test_a_diff_refuses_a_commit_that_links_to_code_elsewhere(tmp_path, sides):
    fork = fork_at(tmp_path / "fork")
    (fork.path / "torchrec/local.py").symlink_to("../../local.py")
    fork.commit("Link")
    with pytest.raises(UserError, match=r"cannot be measured: torchrec/local\.py is a link"):
        sides(fork.path, "HEAD~1", "HEAD")
