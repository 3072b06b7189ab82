"""The whole cycle, measured for real, on fresh checkouts of a local bare repository."""

import os
import shutil
import signal
import subprocess
import time

import pytest
from github_stand_in import github_stand_in
from helpers import (
    BIN,
    DIAL,
    FAST,
    Clone,
    cli,
    made_up_workspace,
)
from workflow_runner import run_job

from torchrec_asv.hosting.branch import DEFAULT_BRANCH
from torchrec_asv.hosting.journal import Journal
from torchrec_asv.hosting.workflows import create_with_workflows
from torchrec_asv.results.joined import join_lines
from torchrec_asv.results.store import all_stores
from torchrec_asv.workspace.opening import find_workspace

pytestmark = pytest.mark.stack

# A tracked value takes one call. tests/test_kills.py has a night that is timed.
CASE = "dial.track_spins"
NIGHTLY = ["nightly", "-b", CASE]
BENCHMARK = """
def track_spins():
    from torchrec.sparse.dial import spins

    return spins()
"""


class Fork(Clone):
    """Its package holds nothing but the dial, and so takes no time to import."""

    def __init__(self, path):
        self.path = path
        self.write("torchrec/__init__.py", "")
        self.git("init", "-q", "-b", "main")
        self.first = self.turn_dial(100)

    def turn_dial(self, spins, subject="Start"):
        self.write(DIAL, f"def spins():\n    return {spins}\n")
        return self.commit(subject)


def test_a_backfill_and_a_night_on_another_machine(tmp_path):
    remote = tmp_path / "remote.git"
    fork = Fork(tmp_path / "fork")
    fork.git("init", "-q", "--bare", "-b", "main", remote)
    made_up_workspace(fork.path / "perf", fork, {"dial.py": BENCHMARK})
    create_with_workflows(fork.path / "perf", None, "https://example.invalid/a.git", pages=False)
    workflow = fork.path / ".github/workflows/torchrec-asv-nightly.yml"
    old_culprit = fork.turn_dial(200, "Slow down before anyone watched")

    def fresh_runner(name):
        fork.git("push", "-q", remote, "main")
        fork.git("clone", "-q", remote, tmp_path / name)
        return tmp_path / name / "perf"

    def on_branch():
        return fork.git("-C", remote, "ls-tree", "-r", "--name-only", DEFAULT_BRANCH)

    def night_of(machine):
        """One job measures, and another gets its results and writes."""
        measuring, reporting = (fresh_runner(f"{job}-{machine}") for job in ("measure", "report"))
        env, before = {"TORCHREC_ASV_MACHINE": machine}, on_branch()
        status, output, _ = run_job(workflow, "measure", measuring.parent, env, NIGHTLY[1:], github)
        assert (status, on_branch()) == (0, before), output
        shutil.copytree(measuring / "results", reporting / "results")
        status, output, _ = run_job(workflow, "report", reporting.parent, {}, github=github)
        assert status == 0, output
        return reporting

    with github_stand_in() as github:
        on_old = github.environment | {"TORCHREC_ASV_MACHINE": "old-cpu"}

        assert cancel_after_first_reading(fresh_runner("cancelled"), on_old) == 130
        assert f"old-cpu/{fork.first[:8]}-" in on_branch()

        resumed = fresh_runner("resumed")
        cli(*NIGHTLY, cwd=resumed, env=on_old)
        assert old_culprit[:8] in (resumed / "html" / "index.html").read_text()
        journal = Journal(resumed / "results")
        assert [(item.commit, item.issue) for item in journal.reported] == [(old_culprit, 0)]
        assert github.issues == []

        culprit = fork.turn_dial(400, "Slow down, says @octocat")

        reporting = night_of("new-cpu")

        (issue,) = github.issues
        assert culprit[:8] in issue["title"]
        assert "`Slow down, says @octocat`" in issue["body"]
        measured = {
            store.machine.name: {commit for commit, _ in store.all_readings()}
            for store in all_stores(reporting / "results")
        }
        assert measured == {"old-cpu": {fork.first, old_culprit}, "new-cpu": {old_culprit, culprit}}
        assert f"new-cpu/{culprit[:8]}-" in on_branch()

        # The runner's model changes back on the night that has the fix.
        fork.git("revert", "--no-edit", culprit)
        fix = fork.git("rev-parse", "HEAD")
        history = find_workspace(night_of("old-cpu")).load_history()
        assert issue["state"] == "closed"
        assert f"Fixed by {fix}. Pairing" in github.comments[1][0]["body"]
        (line,) = join_lines(history, history.by_case[CASE])
        assert list(line.points) == [0, 1, 2, 3]
        assert all(switch.is_linked for switch in line.switches)
        searched = [(s.line.machine.name, c.commit) for s in line.series for c in s.changes]
        assert sorted(searched) == sorted(
            [("old-cpu", old_culprit), ("new-cpu", culprit), ("old-cpu", fix)]
        )

        pushed = fork.git("-C", remote, "rev-parse", DEFAULT_BRANCH)
        quiet = fresh_runner("quiet")
        assert "No new commit" in cli(*NIGHTLY, cwd=quiet, env=on_old).stderr
        assert len(github.issues) == 1
        assert fork.git("-C", remote, "rev-parse", DEFAULT_BRANCH) == pushed
        assert fork.git("-C", quiet, "status", "--porcelain") == "?? perf/results/"

        fork.commit("Arrive on a night that runs out of time")
        late = fresh_runner("late")
        output = cli(*NIGHTLY, "--minutes", "0.00001", cwd=late, env=on_old).stderr
        assert "The next night resumes" in output
        assert fork.git("-C", remote, "log", "-1", "--format=%s", DEFAULT_BRANCH).endswith("part")


def cancel_after_first_reading(workspace, env):
    command = [BIN / "torchrec-asv", *NIGHTLY]
    with subprocess.Popen(command, cwd=workspace, env=os.environ | FAST | env) as process:
        while process.poll() is None and not any(workspace.glob("results/*/*-*.json")):
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    return process.returncode
