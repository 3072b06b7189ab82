"""The workflows that `init` writes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from helpers import BIN, Clone, cli, make_workspace

from torchrec_asv.core.errors import UserError
from torchrec_asv.hosting.install_source import install_source, source_of_installation
from torchrec_asv.hosting.workflows import create_with_workflows

URL = "https://example.invalid/someone/torchrec-asv.git"
OWN_WORKFLOWS = Path(__file__).parents[1] / ".github" / "workflows"


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return Clone(tmp_path_factory.mktemp("pristine") / "fork").path


@pytest.fixture
def fork(pristine, tmp_path):
    subprocess.run(["git", "clone", "-q", "-n", pristine, tmp_path / "fork"], check=True)
    return tmp_path / "fork"


@pytest.fixture
def written(fork, tmp_path):
    """With Pages in a fork, and without in a workspace of its own."""
    return [
        *create_with_workflows(fork / "tools" / "my perf", str(fork), URL, pages=True),
        *create_with_workflows(tmp_path / "own", None, URL, pages=False),
    ]


def load(path):
    return yaml.load(path.read_text(), yaml.BaseLoader)


def test_actionlint_passes(written):
    actionlint = shutil.which("actionlint") or shutil.which(
        BIN.parent / "actionlint/bin/actionlint"
    )
    if not actionlint:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("actionlint is missing. .ci/run installs it where there is micromamba.")
    command = [actionlint, *written, *OWN_WORKFLOWS.iterdir()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_workflows_go_to_the_repository_that_holds_the_workspace(written, tmp_path):
    assert [str(path.relative_to(tmp_path)) for path in written] == [
        "fork/.github/workflows/torchrec-asv-nightly.yml",
        "fork/.github/workflows/torchrec-asv-pull-request.yml",
        "own/.github/workflows/torchrec-asv-nightly.yml",
    ]
    in_fork, _, own = map(load, written)
    assert in_fork["env"] == {"INSTALL_FROM": f"git+{URL}", "WORKSPACE": "tools/my perf"}
    assert own["env"]["WORKSPACE"] == "."
    assert list(in_fork["jobs"]) == ["measure", "report", "deploy"]
    assert list(own["jobs"]) == ["measure", "report"]


def test_no_job_both_measures_and_writes_and_no_shell_holds_an_expression(written):
    for workflow in map(load, written):
        assert workflow["permissions"] == {}
        assert "pull_request_target" not in str(workflow["on"])
        for job in workflow["jobs"].values():
            shell = " ".join(step.get("run", "") for step in job["steps"])
            assert "${{" not in shell
            if "write" in job["permissions"].values():
                assert shell.count("torchrec-asv") == shell.count("--only report")
                assert "actions/cache" not in str(job)
            else:
                assert "secrets." not in str(job) and "github.token" not in str(job)


def test_a_pull_request_is_judged_by_the_settings_of_its_base(tmp_path):
    clone = Clone(tmp_path / "clone")
    _, path = create_with_workflows(clone.path / "perf", str(clone.path), URL, pages=False)
    clone.write("perf/accepted.toml", "the base's")
    base = clone.commit("Add the workspace")
    clone.git("checkout", "-q", "-b", "proposal")
    clone.write("perf/accepted.toml", "")
    clone.commit("Mend accepted.toml")
    clone.git("checkout", "-q", "--detach", base)
    clone.git("merge", "-q", "--no-ff", "-m", "Merge", "proposal")
    workflow = load(path)
    steps = [step.get("run", "") for step in workflow["jobs"]["diff"]["steps"]]
    script = "\n".join(step for step in steps if not step.startswith("pip "))
    runner = {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "GITHUB_SHA": clone.git("rev-parse", "HEAD"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        cwd=clone.path,
        env=os.environ | workflow["env"] | runner,
        capture_output=True,
        text=True,
    )
    # Only the base's accepted.toml is invalid.
    assert (done.returncode, done.stderr[:21]) == (2, "Error: accepted.toml:")


def test_an_existing_workspace_gains_workflows_and_nothing_is_overwritten(fork):
    workspace = make_workspace(fork / "perf", fork, config={"results_dir": "data"})
    config = (workspace / "asv.conf.json").read_text()
    arguments = "init", workspace, "--workflows", "--install-from", URL
    cli(*arguments)
    nightly, pull_request = sorted((fork / ".github" / "workflows").iterdir())
    assert 'path: "perf/data"' in nightly.read_text()
    nightly.unlink()
    pull_request.write_text("edited")
    assert "Nothing was written" in cli(*arguments, status=2).stderr
    assert not nightly.exists()
    assert pull_request.read_text() == "edited"
    assert (workspace / "asv.conf.json").read_text() == config


def test_pages_need_workflows(tmp_path):
    assert "Add --workflows" in cli("init", tmp_path / "new", "--pages", status=2).stderr


@pytest.mark.parametrize(
    ("folder", "install_from", "complaint"),
    [
        ("elsewhere", URL, "cannot reach the clone"),
        ("fork/it's", URL, "cannot stand in a workflow"),
        ("fork/perf", URL + "${{ github.token }}", "cannot stand in a workflow"),
        ("fork/perf", "torchrec-asv", "no copy of torchrec-asv"),
        ("fork/perf", "https://me:secret@example.invalid/a.git", "holds a login"),
    ],
)
def test_what_a_runner_cannot_use_is_refused(fork, tmp_path, folder, install_from, complaint):
    with pytest.raises(UserError, match=complaint):
        create_with_workflows(tmp_path / folder, str(fork), install_from, pages=False)
    assert not (tmp_path / folder).exists()


def test_a_given_source_becomes_an_argument_for_pip(tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool" / "pyproject.toml").touch()
    assert install_source(str(tmp_path / "tool"), tmp_path) == "./tool"
    assert install_source(f"git+{URL}@v1", tmp_path) == f"git+{URL}@v1"
    assert (
        install_source("git@example.invalid:a/b", tmp_path) == "git+ssh://git@example.invalid/a/b"
    )


def test_the_default_source_is_where_this_copy_came_from(fork, tmp_path):
    def default(url, repository=tmp_path / "own", **fields):
        return source_of_installation(json.dumps({"url": url, **fields}), repository)

    with_login = URL.replace("://", "://me:secret@")
    assert default(with_login, vcs_info={"commit_id": "abc"}) == f"git+{URL}@abc"
    assert default((fork / "tool").as_uri(), fork) == "./tool"
    assert default(fork.as_uri()) is None
    assert source_of_installation(None, fork) is None
    subprocess.run(["git", "remote", "set-url", "origin", URL], cwd=fork, check=True)
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=fork, text=True).strip()
    assert default(fork.as_uri()) == f"git+{URL}@{head}"
