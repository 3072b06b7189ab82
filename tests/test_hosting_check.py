"""The check of a pull request from end to end, by the steps of the workflows that `init` writes."""

import re

import pytest
from github_stand_in import github_stand_in
from helpers import CONSTRUCTOR, DIAL, JAGGED, SMALL_PACKAGE, Clone, made_up_workspace
from workflow_runner import load, run_job

from torchrec_asv.hosting.branch import DEFAULT_BRANCH
from torchrec_asv.hosting.workflows import create_with_workflows

URL = "https://example.invalid/someone/torchrec-asv.git"
WORKFLOWS = ".github/workflows"


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    fork = Clone(tmp_path_factory.mktemp("check") / "fork", files=SMALL_PACKAGE)
    # A high threshold: the planted change is large, and noise is not wanted.
    made_up_workspace(fork.path / "perf", fork, threshold=50)
    create_with_workflows(fork.path / "perf", None, URL, pages=False)
    fork.plant_dial()
    return fork


class Runner:
    """A checkout of a pull request that appends to these files, as actions/checkout makes it."""

    def __init__(self, fork, folder, appended):
        fork.git("checkout", "-q", "-B", "topic", "main")
        for name, text in appended.items():
            with (fork.path / name).open("a") as file:
                file.write(text)
        self.head = fork.commit("Propose, says @octocat")
        fork.git("checkout", "-q", "-B", "merged", "main")
        fork.git("merge", "-q", "--no-ff", "-m", "Merge", "topic")
        self.path, self.summary = folder / "runner", folder / "summary.md"
        fork.git("clone", "-q", fork.path.as_uri(), self.path)
        merge = fork.git("rev-parse", "HEAD")
        self.env = {"GITHUB_SHA": merge, "GITHUB_STEP_SUMMARY": self.summary}

    def measure(self, *options, **env):
        workflow = self.path / WORKFLOWS / "torchrec-asv-pull-request.yml"
        return run_job(workflow, "measure", self.path, self.env | env, options, event={"number": 1})

    def comment(self, fork, github):
        """Hands over the artifact. Returns the pull request's check."""
        steps = load(self.path / WORKFLOWS / "torchrec-asv-pull-request.yml")["jobs"]["measure"]
        uploaded = self.path / steps["steps"][-1]["with"]["path"]
        github.main = [fork.git("rev-parse", "main")]
        run = github.run(github.pulls[0], report=uploaded.read_text())
        workflow = fork.path / WORKFLOWS / "torchrec-asv-comment.yml"
        env = {"SOURCE": "contributor:topic", "RUN": run["id"]}
        status, output, _ = run_job(workflow, "comment", fork.path, env, github=github)
        assert status == 0, output
        return github.checks[self.head][-1]


@pytest.mark.stack
def test_a_slowdown_from_a_fork_is_reported_and_accepted(fork, tmp_path):
    # The pull request cannot accept itself, since the workspace is the base's.
    entry = '[[accept]]\ncase = "*"\nratio = 1000\nreason = "Trust me"\n'
    runner = Runner(fork, tmp_path, {DIAL: "SPINS = 3000\n", "perf/accepted.toml": entry})
    status, output, ran = runner.measure("-b", rf"{CONSTRUCTOR}\(")
    assert status == 0, output
    assert "Restore the stack" in ran
    with github_stand_in() as github:
        pull = github.propose(runner.head)
        assert runner.comment(fork, github)["conclusion"] == "failure"
        (comment,) = github.comments[1]
        headline, _, details = runner.summary.read_text().split("\n\n", 2)
        assert headline in comment["body"] and details in comment["body"]
        assert f"| slower | `{CONSTRUCTOR}(keys=500, batch=16, pooling=5)` |" in comment["body"]
        assert re.search(rf"_dawdle.*{JAGGED}:\d+", comment["body"])
        github.set_label(pull)
        assert runner.comment(fork, github)["conclusion"] == "success"
        assert "### Accepted by `maintainer`" in comment["body"]


def test_a_pull_request_that_touches_no_library_code_passes_with_no_stack(fork, tmp_path):
    runner = Runner(fork, tmp_path, {JAGGED: "# A comment\n", "README.md": "Words\n"})
    status, output, ran = runner.measure(TORCHREC_ASV_CACHE=tmp_path / "cache", PIP_NO_INDEX=1)
    assert status == 0, output
    assert {"Restore the stack", "Compare with the base"}.isdisjoint(ran)
    assert not any(tmp_path.glob("cache/stacks/*"))
    with github_stand_in() as github:
        github.propose(runner.head)
        found = runner.comment(fork, github)
        assert found["conclusion"] == "success"
        assert found["output"]["title"] == "No library code changed. Nothing was measured."
        assert github.comments[1] == []


@pytest.mark.parametrize("has_results", [False, True])
def test_the_stored_results_reach_the_check_that_has_an_accepted_entry(tmp_path, has_results):
    clone = Clone(tmp_path / "clone", files={"nightly.jsonl": "stored"})
    if has_results:
        clone.git("update-ref", f"refs/remotes/origin/{DEFAULT_BRANCH}", "HEAD")
    clone.write("torchrec/__init__.py", "")
    clone.commit("Add the package")
    create_with_workflows(clone.path / "my perf", str(clone.path), URL, pages=False)
    clone.write("my perf/accepted.toml", "")
    workflow = clone.path / WORKFLOWS / "torchrec-asv-pull-request.yml"
    status, output, ran = run_job(workflow, "measure", clone.path, {}, only="results")
    assert (status, len(ran)) == (0, 1), output
    assert (clone.path / "my perf/results/nightly.jsonl").exists() == has_results
