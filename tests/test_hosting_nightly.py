"""The whole cycle, measured for real, on fresh checkouts of a local bare repository."""

import os
import shutil
import signal
import subprocess
import time

import pytest
from github_stand_in import github_stand_in
from helpers import BIN, FAST, JAGGED, Clone, cli, make_workspace

from torchrec_asv.hosting.branch import DEFAULT_BRANCH
from torchrec_asv.hosting.journal import Journal
from torchrec_asv.store.results import all_stores

pytestmark = pytest.mark.stack

NIGHTLY = ["nightly", "-b", r"\.Construction\.time_constructor\("]
SLOWDOWN = """

def _slowed(original):
    def __init__(self, *args, **kwargs):
        sum(range({work}))
        original(self, *args, **kwargs)

    return __init__


KeyedJaggedTensor.__init__ = _slowed(KeyedJaggedTensor.__init__)
"""


def test_a_backfill_and_a_night_on_another_machine(tmp_path):
    remote = tmp_path / "remote.git"
    fork = Clone(tmp_path / "fork")
    fork.git("init", "-q", "--bare", "-b", "main", remote)
    # A high threshold and a low precision: the planted changes are large, and noise is not wanted.
    make_workspace(fork.path / "perf", fork.path, threshold=50, precision=50)
    fork.append(JAGGED, SLOWDOWN.format(work=2_000))
    old_culprit = fork.commit("Slow down before anyone watched")

    def fresh_runner(name):
        fork.git("push", "-q", remote, "main")
        fork.git("clone", "-q", remote, tmp_path / name)
        return tmp_path / name / "perf"

    def on_branch():
        return fork.git("-C", remote, "ls-tree", "-r", "--name-only", DEFAULT_BRANCH)

    with github_stand_in() as github:
        on_old = github.environment | {"TORCHREC_ASV_MACHINE": "old-cpu"}
        on_new = github.environment | {"TORCHREC_ASV_MACHINE": "new-cpu"}

        assert cancel_after_first_reading(fresh_runner("cancelled"), on_old) == 130
        assert f"old-cpu/{fork.first[:8]}-" in on_branch()

        resumed = fresh_runner("resumed")
        cli(*NIGHTLY, cwd=resumed, env=on_old)
        assert old_culprit[:8] in (resumed / "html" / "index.html").read_text()
        journal = Journal(resumed / "results")
        assert [(item.commit, item.issue) for item in journal.reported] == [(old_culprit, 0)]
        assert github.issues == []

        fork.append(JAGGED, SLOWDOWN.format(work=20_000))
        culprit = fork.commit("Slow down, says @octocat")

        # As in the workflow: one job measures, and another gets its results and writes.
        measuring, reporting = fresh_runner("measuring"), fresh_runner("reporting")
        cli(*NIGHTLY, "--only", "measure", cwd=measuring, env=on_new)
        assert "new-cpu" not in on_branch()
        shutil.copytree(measuring / "results", reporting / "results")
        cli(*NIGHTLY, "--only", "report", cwd=reporting, env=github.environment)

        (issue,) = github.issues
        assert culprit[:8] in issue["title"]
        assert "`Slow down, says @octocat`" in issue["body"]
        measured = {
            store.machine.name: {commit for commit, _ in store.all_readings()}
            for store in all_stores(reporting / "results")
        }
        assert measured == {"old-cpu": {fork.first, old_culprit}, "new-cpu": {old_culprit, culprit}}
        assert f"new-cpu/{culprit[:8]}-" in on_branch()

        issue["state"] = "closed"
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
