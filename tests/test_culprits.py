import re
import shlex

import pytest
from site_fixtures import BUILD, BUILD_CALLS, BUILD_MEMORY, FORWARD, TO_DICT, Project, git

from torchrec_asv.analysis.culprits import find_culprits
from torchrec_asv.core.records import Side


def load_culprits(workspace):
    return find_culprits(workspace.load_history(), workspace.threshold, workspace.accepted)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, 8, tags={1: "v1.0"})


def states(project):
    """The position and the state of each culprit, in order."""
    ids = [commit.id for commit in project.commits]
    return [(ids.index(c.commit.id), c.state) for c in load_culprits(project.workspace)]


def test_one_entry_for_a_commit_across_cases_and_machines(project):
    xeon, epyc = project.line(), project.line("EPYC")
    xeon.record(BUILD, [1, 1, 1.5, 1.5, 1.5])
    xeon.record(BUILD_MEMORY, [2e7, 2e7, 4e7, 4e7, 4e7])
    xeon.record(TO_DICT, [1, 1, 1, 1, 3])
    epyc.record(BUILD, [5, 5, 6])
    epyc.found(BUILD, 2, 1.2)
    worst, shared = load_culprits(project.workspace)
    assert (worst.commit, worst.confirmed) == (project.commits[4], False)
    assert (shared.commit, shared.confirmed) == (project.commits[2], True)
    found = [(e.series.case.metric, e.series.line.machine.name) for e in shared.effects]
    assert found == [("memory", "Xeon"), ("time", "Xeon"), ("time", "EPYC")]


def test_the_command_selects_the_worst_case_and_prefers_tags(project):
    project.line().record(BUILD, [1, 1, 2])
    (culprit,) = load_culprits(project.workspace)
    *words, pattern = shlex.split(culprit.command)
    assert words == ["torchrec-asv", "diff", "v1.0", project.commits[2].id[:12], "-b"]
    assert re.search(pattern, BUILD.name)
    assert not re.search(pattern, BUILD.name.replace("500", "5000"))


def test_a_fix_closes_only_the_regression_that_it_undoes(project):
    project.line().record(BUILD, [1, 1.2, 1.2, 2.4, 2.4, 1.2, 1.2])
    assert states(project) == [(1, "open"), (3, "fixed"), (5, "improvement")]
    _, fixed, fix = load_culprits(project.workspace)
    assert fixed.effects[0].fixed_by.change.commit == fix.commit.id
    assert fix.fixes == [fixed]


def test_a_partial_fix_leaves_it_open_and_says_what_remains(project):
    project.line().record(BUILD, [1, 2, 1.3])
    regression, _ = load_culprits(project.workspace)
    assert regression.state == "open"
    assert regression.effects[0].remaining == pytest.approx(1.3, rel=0.01)


def test_a_regression_that_returns_is_a_new_one(project):
    project.line().record(BUILD, [1, 2, 1, 2])
    assert states(project) == [(3, "open"), (1, "fixed"), (2, "improvement")]


def test_readings_that_drift_back_close_it(project):
    project.line().record(BUILD, [1, 1.12, 1.08, 1.04, 1, 1])
    (culprit,) = load_culprits(project.workspace)
    assert (culprit.state, culprit.effects[0].recovered_at) == ("fixed", project.commits[4])


@pytest.mark.parametrize(("limit", "state"), [(1.6, "accepted"), (1.4, "open")])
def test_acceptance_holds_up_to_its_ratio(project, limit, state):
    project.line().record(BUILD, [1, 1.5])
    project.accept(BUILD, limit, "Safer")
    assert states(project) == [(1, state)]


def test_what_is_never_a_culprit(project):
    line = project.line()
    line.record(BUILD_CALLS, [10, 500])
    line.record(BUILD, [1, Side(status="failed"), Side(status="needs_stack"), 1])
    line.record(TO_DICT, [1, 2], paired=False)
    line.record(FORWARD, [1, 3], version="earlier")
    line.found(FORWARD, 1, 3, version="earlier")
    line.record(FORWARD, {2: 9})
    line.found(FORWARD, 3, 1.02)
    project.line(epoch="second").record(BUILD, {4: 7, 5: 7})
    assert states(project) == []


def test_direct_pairing_overrules_the_readings(project):
    line = project.line()
    line.record(BUILD, [1, 1.2])
    line.found(BUILD, 1, 1.0)
    line.record(TO_DICT, {0: 1, 5: 1.2})
    line.settle(TO_DICT, 0, 5)
    assert states(project) == []


def test_a_range_gives_way_to_the_commit_that_another_machine_found(project):
    project.line().record(BUILD, {0: 1, 6: 2})
    (culprit,) = load_culprits(project.workspace)
    assert (culprit.kind, culprit.since) == ("range", project.commits[0])
    project.line("EPYC").record(BUILD, {2: 1, 3: 2})
    assert states(project) == [(3, "open")]


@pytest.mark.parametrize("other", [{"epoch": "second"}, {"machine": "EPYC"}])
def test_a_regression_stays_open_until_any_line_sees_its_fix(project, other):
    project.line().record(BUILD, [1, 2, 2])
    later = project.line(**other)
    later.record(BUILD, {2: 0.5, 3: 0.5})
    assert states(project) == [(1, "open")]
    later.record(BUILD, {4: 0.25})
    assert states(project) == [(1, "fixed"), (4, "improvement")]


def test_a_fix_on_one_machine_does_not_close_it_where_it_is_seen_to_last(project):
    project.line().record(BUILD, [1, 2, 2, 2])
    project.line("EPYC").record(BUILD, [1, 2, 2, 1])
    assert states(project) == [(1, "open"), (3, "improvement")]


def test_a_merged_culprit_is_kept_and_a_rebased_one_is_dropped(project):
    git(project.clone, "checkout", "-q", "-b", "side")
    parent, culprit = project.commit("Prepare"), project.commit("Slow it down")
    git(project.clone, "checkout", "-q", "main")
    git(project.clone, "merge", "-q", "--no-ff", "-m", "Merge side", "side")
    project.commit("Dropped later")
    line = project.line()
    line.record(BUILD, {7: 1, 8: 2, 9: 6})
    line.found(BUILD, 8, 2, commit=culprit, kind="commit", merge=line.commits[8].id)
    line.found(BUILD, 9, 3)
    line.found(BUILD, 8, 5, commit="f" * 40, merge=line.commits[8].id)
    git(project.clone, "reset", "-q", "--hard", "HEAD~")
    (found,) = load_culprits(project.workspace)
    assert (found.commit.subject, found.merge.subject) == ("Slow it down", "Merge side")
    assert found.commit.parents == (parent,)
