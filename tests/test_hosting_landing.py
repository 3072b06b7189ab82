"""From a pull request to a closed issue, by the workflows that `init` writes, however it lands."""

import shutil
from itertools import count

import pytest
from github_stand_in import OWN_REPO, github_stand_in
from helpers import made_up_workspace
from test_hosting_nightly import BENCHMARK, NIGHTLY, Fork
from workflow_runner import is_started_by, run_job

from torchrec_asv.hosting.workflows import create_with_workflows

pytestmark = pytest.mark.stack


class Repository:
    """A fork on the stand-in, whose events start its workflows on fresh checkouts."""

    def __init__(self, folder, github):
        self.folder, self.github, self._runs = folder, github, count()
        self.fork = fork = Fork(folder / "fork")
        made_up_workspace(fork.path / "perf", fork, {"dial.py": BENCHMARK})
        create_with_workflows(fork.path / "perf", None, "https://example.invalid/a.git", False)
        fork.commit("Track performance")
        fork.git("init", "-q", "--bare", "-b", "main", folder / "remote.git")

    def job(self, workflow, name, started_by=None, options=(), results=None, **env):
        fork, checkout = self.fork, self.folder / f"runner-{next(self._runs)}"
        fork.git("push", "-q", "--all", "--force", self.folder / "remote.git")
        fork.git("clone", "-q", self.folder / "remote.git", checkout)
        self.github.main = fork.git("rev-list", "main").split()
        if results:
            shutil.copytree(results, checkout / "perf/results")
        path = checkout / f".github/workflows/torchrec-asv-{workflow}.yml"
        assert not started_by or is_started_by(path, *started_by)
        env["GITHUB_STEP_SUMMARY"] = checkout / "summary.md"
        event = started_by and started_by[1]
        status, output, _ = run_job(path, name, checkout, env, options, self.github, event=event)
        assert status == 0, output
        return checkout

    def check(self, head, name, event, sha):
        """Measures a commit for an event, and returns the conclusion of its head's check."""
        checkout = self.job("pull-request", "measure", (name, event), NIGHTLY[1:], GITHUB_SHA=sha)
        report = (checkout / ".torchrec-asv-report/report.json").read_text()
        return self.answer(self.github.run({"head": head}, report=report, event=name, lags=True))

    def answer(self, run):
        ended = run | {"head_repository": {"owner": {"login": "contributor"}}}
        self.job(
            "comment", "comment", ("workflow_run", {"action": "completed", "workflow_run": ended})
        )
        run["lags"] = False
        return self.github.checks[run["head_sha"]][-1]["conclusion"]

    def squashed(self, branch, subject):
        self.fork.git("checkout", "-q", "-B", branch, "main")
        self.fork.git("checkout", "-q", "topic", "--", ".")
        return self.fork.commit(subject)

    def night(self):
        measured = self.job("nightly", "measure", options=NIGHTLY[1:])
        self.job("nightly", "report", results=measured / "perf/results")
        return [issue for issue in self.github.issues if "title" in issue]


@pytest.mark.parametrize("landing", ["by a bot", "through a queue"])
def test_a_slowdown_is_red_until_labelled_and_its_issue_closes(tmp_path, landing):
    with github_stand_in() as github:
        repository = Repository(tmp_path, github)
        fork, base = repository.fork, repository.fork.git("rev-parse", "main")
        assert repository.night() == []
        fork.git("checkout", "-q", "-b", "topic")
        pull = github.propose(fork.turn_dial(200, "Spin more"))
        fork.git("checkout", "-q", "-b", "merged", "main")
        fork.git("merge", "-q", "--no-ff", "-m", "Merge", "topic")
        opened, merge = {"action": "opened", "number": 1}, fork.git("rev-parse", "HEAD")
        assert repository.check(pull["head"], "pull_request", opened, merge) == "failure"

        if landing == "by a bot":
            culprit = repository.squashed("main", "Spin more (#1)")
            github.close(pull, "sync[bot]", culprit)
        else:
            branch = f"gh-readonly-queue/main/pr-1-{base}"
            culprit = repository.squashed(branch, "Spin more (#1)")
            github.branches[branch] = [culprit, base]
            head = {"sha": culprit, "ref": branch, "repo": OWN_REPO}
            event = {"action": "checks_requested", "merge_group": {"base_sha": base}}
            assert repository.check(head, "merge_group", event, culprit) == "failure"
            assert "Regression: 1 " in github.checks[culprit][-1]["output"]["title"]
            queued = github.runs[-1]
            github.set_label(pull)
            assert repository.answer(queued) == "success"
            github.set_label(pull, is_set=False)
            fork.git("checkout", "-q", "-B", "main", culprit)
            github.merge(pull, culprit)

        (issue,) = repository.night()
        assert culprit[:8] in issue["title"] and issue["state"] == "open"
        github.set_label(pull, starts_run=False)
        assert repository.night() == [issue] and issue["state"] == "closed"
        assert "on pull request 1" in github.comments[issue["number"]][0]["body"]
