"""An entry of accepted.toml with no commit excuses one slowdown, and no later one."""

import os

import pytest
from helpers import SMALL_PACKAGE, Clone, made_up_workspace
from in_process import invoke, one_engine  # noqa: F401
from site_fixtures import BUILD, FORWARD, TO_DICT, Project
from test_accept import accept, entry, written
from test_earlier_versions import edited

from torchrec_asv.accept.entries import parse_accepted
from torchrec_asv.accept.toml_file import commit_when_written
from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.interval import Interval
from torchrec_asv.diff.excuses import excuse_accepted
from torchrec_asv.findings.review import reviewed_culprits
from torchrec_asv.sources.repository import Repository

BENCHMARK = "def track_spins():\n    from torchrec.sparse.dial import SPINS\n\n    return SPINS\n"
START = 1_700_000_000


@pytest.fixture
def project(tmp_path):
    """The second commit slows a case on two machines. The fourth slows it again, and another."""
    project = Project(tmp_path, 4)
    for machine in ("Xeon", "EPYC"):
        project.line(machine).record(FORWARD, [1])
        project.line(machine).found(BUILD, 1, 1.5)
    for case in (BUILD, TO_DICT):
        project.line().found(case, 3, 1.5)
    (project.root / "accepted.toml").write_text(entry("kjt.*"))
    return project


def test_in_a_history_it_takes_the_first_slowdown_and_accept_adds_the_next(project):
    def states():
        workspace = project.workspace
        culprits = reviewed_culprits(workspace, workspace.load_history())
        return {project.commits.index(c.commit): c.states for c in culprits}

    assert states() == {1: {"accepted"}, 3: {"open"}}
    accept(project, "HEAD", "--reason", "Safer still")
    assert len(written(project)) == 3
    assert states() == {1: {"accepted"}, 3: {"accepted"}}


@pytest.mark.parametrize(("head", "is_regression"), [(1, False), (3, True)])
def test_diff_knows_from_stored_results_that_the_base_has_it(project, head, is_regression):
    workspace = project.workspace
    sides = tuple(map(workspace.target_at, project.commits[head - 1 : head + 1]))
    slower = Comparison(BUILD, "slower", values=(1, 1.5), ratio=Interval(1.5, 1.4, 1.6))
    excuse_accepted(workspace, sides, [slower], [BUILD.benchmark])
    assert slower.is_regression == is_regression


@pytest.mark.parametrize("is_fixed", [True, False], ids=["fixed", "earlier version"])
def test_a_slowdown_of_the_past_does_not_use_it_up(tmp_path, is_fixed):
    def accepted():
        culprits = reviewed_culprits(project.workspace, project.workspace.load_history())
        return [c.effects[0].stretch[-1] for c in culprits if c.state == "accepted"]

    project = Project(tmp_path, 5)
    project.accept(BUILD, 1.6, "Meant")
    line, case = project.line(), BUILD
    line.record(case, [1, 1.1])
    line.found(case, 1, 1.1)
    if is_fixed:
        line.record(case, {2: 1})
        line.found(case, 2, 1 / 1.1)
    else:
        case = edited(project, BUILD)
        assert accepted() == [1]
    line.record(case, {3: 1, 4: 1.5})
    line.found(case, 4, 1.5)
    assert accepted() == [4]

    sides = tuple(map(project.workspace.target_at, project.commits[3:]))
    slower = Comparison(case, "slower", values=(1, 1.5), ratio=Interval(1.5, 1.4, 1.6))
    excuse_accepted(project.workspace, sides, [slower], [case.benchmark])
    assert not slower.is_regression


@pytest.mark.parametrize("home", ["clone/perf", "untracked", "own"])
def test_an_entry_is_as_old_as_its_commit_or_else_its_file(tmp_path, monkeypatch, home):
    def commit(repository, second):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{START + second} +0000")
        return repository.commit("Go on")

    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{START} +0000")
    clone, own = (Clone(tmp_path / name, files={"a": ""}) for name in ("clone", "own"))
    before, path = commit(clone, 1), tmp_path / home / "accepted.toml"
    path.parent.mkdir(exist_ok=True)
    for second, text in ((2, entry()), (4, entry("other") + entry().replace("Why", "Because"))):
        path.write_text(text)
        commit(own, second)
        tip = commit(clone, second + 1)
    if home == "untracked":
        os.utime(path, (START + 2, START + 2))
    newest = parse_accepted(path.read_bytes())[-1]
    assert commit_when_written(path.parent, newest, Repository(clone.path), tip) == before


@pytest.mark.stack
def test_with_no_results_diff_measures_whether_the_base_has_it(tmp_path):
    def diff(head, status):
        arguments = f"{head}~1", head, "-b", "own.track_spins"
        return invoke("diff", *arguments, cwd=workspace, status=status)

    clone = Clone(tmp_path / "clone", files=SMALL_PACKAGE)
    clone.turn_dial(100)
    clone.harmless()
    intended, later = clone.turn_dial(150), clone.turn_dial(225)
    workspace = made_up_workspace(tmp_path / "perf", clone, {"own.py": BENCHMARK})
    (workspace / "accepted.toml").write_text(entry("own.track_spins"))
    assert "larger (accepted)" in diff(intended, 0).stdout
    assert "has lapsed" in diff(later, 1).stderr
