"""What nights, sweeps and runs conclude, with real git and a real store, on imagined workers."""

import re
import time
from contextlib import contextmanager, suppress
from unittest.mock import Mock

import pytest
from fakes import TIMED
from github_stand_in import stand_in_without_waits
from msgspec.structs import replace
from simulated import simulated_engine
from site_fixtures import Project, git

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.edit_records import CommitReach
from torchrec_asv.core.interrupts import OutOfTime
from torchrec_asv.core.outcome import Outcome
from torchrec_asv.hosting import night
from torchrec_asv.plugin import publishing_directly
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.timeline import run, swept_range
from torchrec_asv.timeline.probe import MeasuringProbe
from torchrec_asv.timeline.recorder import Recorder
from torchrec_asv.workspace.bench import Bench

CRASH = CaseError("failed", "was killed by SIGSEGV in /home/someone/lib/ops.so")
HANG = CaseError("failed", "gave no answer in 60 s", transient=True)
NEEDS_STACK = CaseError("needs_stack", "needs a newer stack: No module named 'tomorrow'")
SKIP = CaseError("skipped", "there is no module 'tomorrow'")
STEADY = replace(TIMED.benchmark, name="other.Steady.time_it", method="other.Steady.time_it")


class Watched(Project):
    """`levels` has each commit's true cost, or its error. Every commit edits what the case runs.

    Pairing the two positions of an item in `noisy` decides nothing. Once `cut_at` is to be
    measured, time is up. The benchmark's version "faulty" runs nowhere, and `STEADY` never changes.
    """

    def __init__(self, folder, github, capsys):
        super().__init__(folder, 1)
        self.github, self.capsys = github, capsys
        self.levels, self.noisy, self.cut_at, self.suite_key = [1], set(), None, "first"
        self.position = {self.commits[0].id: 0}
        self.suite, self.seconds_ahead = [TIMED.benchmark], 0

    def edit_benchmark(self, version="edited", **fields):
        # Versions are put in order by the second in which they were last measured.
        self.seconds_ahead += 1
        self.suite[0], self.suite_key = replace(TIMED.benchmark, version=version, **fields), version

    def issues(self):
        return [("it breaks" in item["title"], item["state"]) for item in self.github.issues]

    def add(self, *levels):
        """Returns the id of the first."""
        for level in levels:
            (self.clone / "torchrec" / "__init__.py").write_text(f"N = {len(self.levels)}")
            git(self.clone, "add", ".")
            self.position[self.commit("Edit")] = len(self.levels)
            self.levels.append(level)
        return list(self.position)[-len(levels)]

    def cost(self, lane, target, case):
        if case.benchmark.name == STEADY.name:
            return 5e-3
        if case.benchmark.version == "faulty":
            raise CRASH
        level = self.levels[self.position.get(target.commit, 0)]
        level = level() if callable(level) else level
        if isinstance(level, CaseError):
            raise level
        return 5e-3 * level

    @contextmanager
    def open_recorder(self, workspace):
        with simulated_engine(self.cost, spread=0.001) as engine:
            # A swing inside a pair moves its ratio by 2%, and these tests expect exact ones.
            engine.simulated[0].swing = 0
            versions = {"python": "3.11.0"}
            bench = Bench(workspace, engine, self.suite, versions, self.suite_key)
            yield Recorder(bench, is_dry=False)

    def night(self):
        """Returns what it said."""
        self.capsys.readouterr()
        night.measure_night(self.workspace, [], backfill=100, minutes=0)
        night.report_night(self.workspace, Mock(), self.github.client(), wants_issues=True)
        return " ".join(self.capsys.readouterr().err.split())

    def sweep(self):
        return run.sweep_range(self.workspace, "HEAD", [])

    def run(self):
        return run.run_range(self.workspace, f"{self.commits[0].id}..HEAD", [], lambda: None)

    def page(self, name="index.html"):
        (path,) = self.write_pages().html.glob(name)
        return " ".join(re.sub(r"<[^>]*>", " ", path.read_text()).split())


@pytest.fixture
def watched(tmp_path, monkeypatch, capsys):
    """Its backfill is done."""
    compare = MeasuringProbe.compare

    def compare_in_noise(probe, base, head, policy):
        if (watched.position[base.id], watched.position[head.id]) in watched.noisy:
            return Comparison(probe.case, "inconclusive")
        return compare(probe, base, head, policy)

    def next_candidate(probe, commits, start, end):
        if start + 1 == watched.cut_at:
            raise OutOfTime
        return start + 1

    with stand_in_without_waits(monkeypatch) as github:
        watched = Watched(tmp_path, github, capsys)
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + watched.seconds_ahead)
        for module in (night, run):
            monkeypatch.setattr(module, "open_recorder", watched.open_recorder)
        monkeypatch.setattr(MeasuringProbe, "compare", compare_in_noise)
        monkeypatch.setattr(MeasuringProbe, "next_candidate", next_candidate)
        monkeypatch.setattr(swept_range, "_note_reach", lambda *arguments: None)
        monkeypatch.setenv("TORCHREC_ASV_CARRY", "0")
        monkeypatch.setattr(publishing_directly, "publish_site", lambda workspace: None)
        watched.add(1)
        watched.night()
        yield watched


@pytest.mark.parametrize("error", [CRASH, HANG, NEEDS_STACK], ids=["crash", "hang", "stack"])
def test_a_commit_that_breaks_a_case_has_an_issue_until_the_case_runs_again(watched, error):
    watched.add(1)
    culprit = watched.add(error, error)
    said = watched.night()
    assert "Regression: 1 change" in said and "No new regression" not in said
    (issue,) = watched.github.issues
    assert f"{culprit[:8]}: it breaks {TIMED.name}" in issue["title"]
    assert error.reason[:20] in issue["body"] and "someone" not in issue["body"]
    assert "torchrec-asv debug" in issue["body"] and "torchrec-asv accept" not in issue["body"]
    assert "1 open regression" in watched.page()

    watched.add(error)
    assert "Undecided: 1 case that ran before cannot run" in watched.night()
    assert [item["state"] for item in watched.github.issues] == ["open"]

    fix = watched.add(1)
    assert "No new regression. 1 case went through 2 commits" in watched.night()
    assert [item["state"] for item in watched.github.issues] == ["closed"]
    assert f"Runs again at {fix}" in watched.github.comments[1][0]["body"]
    assert f"Runs again at {fix[:8]}" in watched.page()


def test_a_failure_that_does_not_repeat_blames_nobody_and_is_tried_again(watched):
    outcomes = iter([CRASH])
    watched.add(lambda: next(outcomes, 1))
    assert "Undecided" in watched.night()
    assert "No new regression" in watched.night()
    assert watched.github.issues == []


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_slowdown_that_comes_with_the_mend_has_its_own_issue(watched, is_edited):
    watched.add(CRASH)
    watched.night()
    if is_edited:
        watched.edit_benchmark()
    watched.add(2)
    assert "Regression: 1 change" in watched.night()
    assert watched.issues() == [(True, "closed"), (False, "open")]


def test_a_case_that_ran_before_is_missed_once_its_new_version_fails(watched):
    watched.suite.append(STEADY)
    watched.edit_benchmark("faulty")
    culprit = watched.add(2, 2)
    assert "Undecided: 1 case that ran before cannot run" in watched.night()
    watched.edit_benchmark("mended")
    watched.add(2)
    assert "Regression: 1 change" in watched.night()
    assert [culprit[:8] in issue["title"] for issue in watched.github.issues] == [True]


def test_an_open_stretch_outlasts_an_edit_and_is_tried_with_the_new_version(watched):
    culprit = watched.add(1.5, 1.5)
    watched.noisy = {(1, 2)}
    watched.night()
    watched.edit_benchmark()
    watched.add(1.5)
    assert "Undecided: a stretch of commits stays open" in watched.night()
    watched.edit_benchmark("again")
    watched.noisy = set()
    assert "Regression: 1 change" in watched.night()
    assert [culprit[:8] in issue["title"] for issue in watched.github.issues] == [True]
    watched.edit_benchmark("once more")
    watched.add(1.5)
    assert "No new regression" in watched.night()


@pytest.mark.parametrize("command", [Watched.sweep, Watched.run])
def test_a_range_is_not_fine_where_the_new_version_of_a_case_fails(watched, command):
    watched.suite.append(STEADY)
    watched.add(1)
    watched.edit_benchmark("faulty")
    assert "Undecided: 1 case that ran before cannot run" in command(watched).headline


@pytest.mark.parametrize("command", [Watched.sweep, Watched.run])
def test_a_range_is_judged_by_the_changes_that_it_lists(watched, command):
    watched.add(2)
    assert command(watched).outcome is Outcome.REGRESSION
    watched.edit_benchmark()
    watched.levels[-1] = 1
    found = command(watched)
    assert (found.changes, found.outcome) == ([], Outcome.FINE)


def test_an_open_stretch_ends_with_its_case(watched):
    watched.add(1.5)
    watched.noisy = {(1, 2)}
    watched.night()
    watched.edit_benchmark(params=[["7"]], param_names=["size"])
    watched.add(1.5)
    assert "No new regression" in watched.night()


@pytest.mark.parametrize("is_edited", [False, True])
def test_another_processor_that_never_failed_closes_nothing(watched, monkeypatch, is_edited):
    watched.add(CRASH)
    watched.night()
    if is_edited:
        watched.edit_benchmark()
    watched.levels[-1] = 1
    watched.add(1)
    with monkeypatch.context() as patch:
        patch.setenv("TORCHREC_ASV_MACHINE", "other")
        watched.night()
    assert [item["state"] for item in watched.github.issues] == ["open"]


def test_a_new_requirement_closes_the_issue_with_no_new_commit(watched):
    watched.add(NEEDS_STACK)
    watched.night()
    watched.levels[-1], watched.suite_key = 1, "with the requirement"
    assert "No new regression" in watched.night()
    assert [item["state"] for item in watched.github.issues] == ["closed"]


@pytest.mark.parametrize("command", [Watched.sweep, Watched.run])
@pytest.mark.parametrize("error", [CRASH, NEEDS_STACK, SKIP], ids=["crash", "stack", "skip"])
def test_what_had_no_value_is_tried_again_once_the_requirements_change(watched, command, error):
    broken = watched.add(error, error, 1)
    found = command(watched)
    assert [(gap.first, gap.status) for gap in found.gaps] == [(broken, error.status)]
    watched.levels[2:4] = 2, 2
    assert command(watched).gaps == found.gaps

    watched.suite_key = "with the requirement"
    mended = command(watched)
    assert (mended.gaps, [round(change.ratio, 1) for change in mended.changes]) == ([], [2, 0.5])
    assert ([change.commit for change in found.failures], mended.failures) == ([broken], [])


def test_a_noisy_stretch_stays_open_and_is_tried_again_until_it_is_decided(watched):
    culprit = watched.add(1.1, 1.1)
    watched.noisy = {(1, 2)}
    assert "Undecided: a stretch of commits stays open in 1 case" in watched.night()
    watched.add(1.1)
    said = watched.night()
    assert f"..{culprit[:8]} for {TIMED.name}" in said and "No new regression" not in said
    for page in ("index.html", "cases/*"):
        assert re.search(f"still open .* up to {culprit[:8]}", watched.page(page))

    watched.noisy = set()
    said = watched.night()
    assert "Regression: 1 change" in said and "Undecided" not in said
    assert [culprit[:8] in issue["title"] for issue in watched.github.issues] == [True]
    assert "still open" not in watched.page()


@pytest.mark.parametrize("ending", [[], [CRASH]], ids=["to the tip", "before a failure"])
def test_creep_that_cannot_be_decided_stays_open(watched, ending):
    watched.add(*(1.01**step for step in range(1, 7)), *ending)
    watched.noisy = {(0, 7)}
    found = watched.sweep()
    watched.noisy = set()
    decided = watched.sweep()
    assert (found.changes, [change.kind for change in decided.changes]) == ([], ["creep"])
    assert [watched.position[item.last] for item in found.undecided] == [7]
    assert (decided.undecided, "Undecided" in found.headline) == ([], True)


@pytest.mark.parametrize("command", [Watched.sweep, Watched.run])
def test_a_range_is_fine_only_while_nothing_is_open(watched, command):
    watched.add(1)
    found = command(watched)
    measured = "1 case went through 3 commits, the baseline included, with readings at 3."
    assert (found.commits, found.commits_measured) == (3, 3)
    assert len(watched.workspace.load_history().measured) == 3
    assert (found.outcome, found.headline) == (Outcome.FINE, f"No open regression. {measured}")
    watched.add(1.2)
    watched.noisy = {(2, 3)}
    assert command(watched).outcome is Outcome.UNDECIDED
    watched.noisy = set()
    assert command(watched).outcome is Outcome.REGRESSION
    watched.add(1)
    assert command(watched).outcome is Outcome.FINE


def test_a_night_that_is_cut_is_undecided_and_still_opens_its_issues(watched):
    watched.add(1, 1)
    watched.cut_at = 3
    said = watched.night()
    assert "Undecided: the sweep stopped" in said and "No new regression" not in said
    culprit = watched.add(2, 2, 2)
    watched.cut_at = 6
    assert "Regression: 1 change" in watched.night()
    assert [culprit[:8] in issue["title"] for issue in watched.github.issues] == [True]


@pytest.mark.parametrize("command", [Watched.night, Watched.sweep, Watched.run])
def test_the_front_page_counts_no_commit_of_a_sweep_that_was_cut(watched, command):
    watched.add(1, 1, 1)
    watched.cut_at = 4
    with suppress(OutOfTime):
        command(watched)
    assert "Of the last 4 commits: 1 judged; 3 not fully compared yet." in watched.page()
    watched.cut_at = None
    command(watched)
    assert "Of the last 4 commits: 4 judged." in watched.page()


def test_a_commit_that_no_case_runs_is_not_judged(watched):
    def note_reach(commit, edited, not_run):
        places = (frozenset(("torchrec/a.py", name) for name in of) for of in (edited, not_run))
        with watched.open_recorder(watched.workspace) as recorder:
            recorder.store.save_reach([CommitReach(commit, *places)])

    note_reach(watched.add(1), "fg", "g")
    assert re.search("No new regression.* runs only some edits of 1 commit", watched.night())
    note_reach(watched.add(1, 1), "g", "g")
    said = watched.night()
    assert "Not judged: 1 commit edited only code" in said and "No new regression" not in said
