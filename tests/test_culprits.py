import re
import shlex

import pytest
from msgspec.structs import replace
from site_fixtures import BUILD, BUILD_CALLS, BUILD_MEMORY, FORWARD, TO_DICT, Project, git

from torchrec_asv.core.finding_records import FollowUp
from torchrec_asv.core.records import Side
from torchrec_asv.findings.culprits import find_culprits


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
    assert regression.effects[0].remainder.ratio.value == pytest.approx(1.3, rel=0.01)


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
    line.record(FORWARD, [1, 1], version="earlier")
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


def swept(project, machine="Xeon"):
    """A line that has findings, and no reading of their cases."""
    line = project.line(machine)
    line.record(FORWARD, [1])
    return line


def follow(line, case, since, at, ratio, spread=1.01, **fields):
    ends = {"since": line.commits[since].id, "commit": line.commits[at].id}
    figures = {"ratio": ratio, "low": ratio / spread, "high": ratio * spread} if ratio else {}
    identity = {"name": case.name, "version": case.benchmark.version}
    line.store.save_follow_ups([FollowUp(**identity, **ends, **figures, **fields)])


def regression_at(project, position):
    culprits = load_culprits(project.workspace)
    return next(c for c in culprits if c.commit == project.commits[position]).effects[0]


def summary(effect):
    ratio = effect.remainder.ratio
    return effect.state, ratio and round(ratio.value, 2), effect.remainder.is_estimate


def test_what_is_left_comes_from_the_tip_and_not_from_the_changes_that_were_found(project):
    line = swept(project)
    line.found(BUILD, 1, 2)
    line.found(BUILD, 3, 0.715)
    assert summary(regression_at(project, 1)) == ("open", 1.43, True)
    line.record(BUILD, {0: 1, 1: 2, 7: 1.15})
    line.settle(BUILD, 0, 7)
    assert summary(regression_at(project, 1)) == ("open", 1.15, True)
    follow(line, BUILD, 0, 7, 1.11)
    effect = regression_at(project, 1)
    assert summary(effect) == ("open", 1.11, False)
    assert (effect.remainder.at, effect.remainder.machine) == (project.commits[7], "Xeon")
    project.commit("A new tip")
    assert summary(regression_at(project, 1)) == ("open", 1.11, True)


def test_wide_intervals_do_not_close_a_regression(project):
    line = swept(project)
    line.found(BUILD, 1, 2.3, low=2.1, high=2.5)
    line.found(BUILD, 3, 0.5, low=0.45, high=0.55)
    assert summary(regression_at(project, 1)) == ("open", 1.15, True)


@pytest.mark.parametrize(
    ("improvement", "paired", "spread", "expected"),
    [
        (0.5, 1.17, 1.01, ("open", 1.17, False)),
        (0.6, 1.0, 1.01, ("fixed", 1.0, False)),
        (0.5, 1.2, 1.4, ("fixed", 1.0, True)),
    ],
)
def test_a_pairing_that_decides_overrules_the_estimate(
    project, improvement, paired, spread, expected
):
    line = swept(project)
    line.found(BUILD, 1, 2)
    line.found(BUILD, 3, improvement)
    follow(line, BUILD, 0, 7, paired, spread)
    effect = regression_at(project, 1)
    assert summary(effect) == expected
    assert (effect.fixed_by and effect.fixed_by.stretch[-1]) == (
        3 if effect.state == "fixed" else None
    )


def test_a_regression_at_the_tip_is_its_own_pairing(project):
    swept(project).found(BUILD, 7, 2)
    assert summary(regression_at(project, 7)) == ("open", 2, False)


def test_a_later_regression_does_not_reopen_one_that_was_measured_as_fixed(project):
    line = swept(project)
    for position, ratio in ((1, 2), (3, 0.5), (5, 1.5)):
        line.found(BUILD, position, ratio)
    follow(line, BUILD, 0, 4, 1.0)
    follow(line, BUILD, 0, 7, 1.5, at_tip=True)
    assert summary(regression_at(project, 1)) == ("fixed", 1.0, False)
    assert regression_at(project, 1).remainder.at == project.commits[4]


def test_a_model_that_never_felt_a_regression_cannot_close_it(project):
    swept(project).found(BUILD, 1, 2)
    other = project.line("EPYC")
    other.record(BUILD, {7: 1})
    follow(other, BUILD, 0, 7, 1.0)
    assert summary(regression_at(project, 1)) == ("open", 2, True)
    other.found(BUILD, 4, 0.5)
    assert summary(regression_at(project, 1)) == ("fixed", 1.0, False)


@pytest.mark.parametrize(("now", "state"), [(3, "open"), (0, "fixed")])
def test_a_rise_from_zero_is_followed_by_its_values(project, now, state):
    line = swept(project)
    rise = {"kind": "commit", "ratio": None, "low": None, "high": None, "values": (0, 3)}
    line.found(BUILD_MEMORY, 1, 2)
    line.store.save_findings([replace(line.store.changes()[0], **rise)], [])
    follow(line, BUILD_MEMORY, 0, 7, None, values=(0, now))
    assert summary(regression_at(project, 1)) == (state, None, False)


def test_a_partly_accepted_commit_has_both_states_and_its_reasons(project):
    line = swept(project)
    line.found(BUILD, 1, 2)
    line.found(TO_DICT, 1, 1.5)
    project.accept(BUILD, 2.1, "Safer")
    (culprit,) = load_culprits(project.workspace)
    assert (culprit.state, culprit.states) == ("open", {"open", "accepted"})
    assert culprit.is_partly_accepted
    assert [effect.accepted.reason for effect in culprit.accepted] == ["Safer"]
    assert [effect.series.case for effect in culprit.accepted] == [BUILD]
    assert culprit.accept_command == "torchrec-asv accept v1.0 --reason TEXT"
