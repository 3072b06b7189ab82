"""The workflows that `init` writes."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from helpers import BIN, cli, make_workspace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from site_fixtures import git
from workflow_runner import is_started_by, load

from torchrec_asv.core.errors import UserError
from torchrec_asv.hosting.install_source import install_source, source_of_installation
from torchrec_asv.hosting.label import LABEL, LABEL_WORKFLOW
from torchrec_asv.hosting.vetting import MEASURING_WORKFLOW
from torchrec_asv.hosting.workflows import create_with_workflows, workflow_files

URL = "https://example.invalid/someone/torchrec-asv.git"
OWN_WORKFLOWS = Path(__file__).parents[1] / ".github" / "workflows"


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    path = tmp_path_factory.mktemp("pristine")
    (path / "torchrec").mkdir()
    (path / "torchrec" / "__init__.py").touch()
    for command in ("init -q", "add .", "commit -q -m Start"):
        git(path, *command.split())
    return path


@pytest.fixture
def fork(pristine, tmp_path):
    subprocess.run(["git", "clone", "-q", "-n", pristine, tmp_path / "fork"], check=True)
    return tmp_path / "fork"


@pytest.fixture
def written(fork, tmp_path):
    """With Pages in a fork, and without in a workspace of its own."""
    files = [
        *create_with_workflows(fork / "tools" / "my perf", str(fork), URL, pages=True),
        *create_with_workflows(tmp_path / "own", None, URL, pages=False),
    ]
    return [path for path in files if path.suffix == ".yml"]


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
        "fork/.github/workflows/torchrec-asv-label.yml",
        "fork/.github/workflows/torchrec-asv-comment.yml",
        "own/.github/workflows/torchrec-asv-nightly.yml",
    ]
    in_fork, *_, own = map(load, written)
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
                assert shell.count("torchrec-asv ") == len(
                    re.findall("(--only|request) report|check-pages", shell)
                )
                assert "actions/cache" not in str(job)
            else:
                assert "secrets." not in str(job) and "github.token" not in str(job)


def test_a_job_that_may_write_installs_only_what_is_locked(written):
    locks = set()
    for path in written:
        for job in load(path)["jobs"].values():
            shell = "\n".join(step.get("run", "") for step in job["steps"])
            if "write" in job["permissions"].values() and shell:
                locked, own = re.findall("pip install .*", shell)
                assert locked.startswith("pip install --no-deps --only-binary :all: -r ")
                assert own == 'pip install --no-deps --no-build-isolation "$INSTALL_FROM"'
                locks.add((path.parents[2] / locked.split()[-1]).read_text())
    (lock,) = locks
    pins = [Requirement(line) for line in lock.splitlines() if not line.startswith("#")]
    assert {clause.operator for pin in pins for clause in pin.specifier} == {"=="}
    versions = {
        canonicalize_name(pin.name): str(pin.specifier).removeprefix("==")
        for pin in pins
        if not pin.marker or pin.marker.evaluate()
    }
    project = tomllib.loads((OWN_WORKFLOWS.parents[1] / "pyproject.toml").read_text())
    needed = *project["build-system"]["requires"], *project["project"]["dependencies"]
    for wanted in map(Requirement, needed):
        assert versions[canonicalize_name(wanted.name)] in wanted.specifier


def test_the_workflows_know_each_other_and_the_label(written):
    _, measuring, labelling, commenting, _ = written
    woken_by = load(commenting)["on"]["workflow_run"]["workflows"]
    assert woken_by == [load(path)["name"] for path in (measuring, labelling)]
    assert (measuring.name, labelling.name) == (MEASURING_WORKFLOW, LABEL_WORKFLOW)
    assert load(labelling)["jobs"]["label"]["if"] == f"github.event.label.name == '{LABEL}'"
    steps = load(commenting)["jobs"]["comment"]["steps"]
    assert steps[0]["with"] == {"persist-credentials": "false"}, "It must check out no other ref."
    assert "download-artifact" not in str(steps)


def test_an_existing_workspace_gains_workflows_and_nothing_is_overwritten(fork):
    workspace = make_workspace(fork / "perf", fork, config={"results_dir": "data"})
    config = (workspace / "asv.conf.json").read_text()
    arguments = "init", workspace, "--workflows", "--install-from", URL
    cli(*arguments)
    *_, nightly, pull_request = sorted((fork / ".github" / "workflows").glob("*.yml"))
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


@pytest.mark.parametrize(
    ("install_from", "warning"),
    [
        ("git@example.invalid:a/b.git", "no key for git+ssh://git@example.invalid/a/b.git"),
        (
            "ssh://git@example.invalid/a/b.git",
            "If it is public, set INSTALL_FROM to its git+https URL",
        ),
        (URL, "with no login. If it is private, commit a wheel"),
        ("torchrec_asv-1-py3-none-any.whl", ""),
    ],
)
def test_a_source_that_may_need_a_login_gets_a_warning(
    fork, install_from, warning, capsys, monkeypatch
):
    monkeypatch.chdir(fork)
    (fork / "torchrec_asv-1-py3-none-any.whl").touch()
    create_with_workflows(fork / "perf", str(fork), install_from, pages=False)
    printed = capsys.readouterr().err
    assert warning in printed and bool(printed) == bool(warning)


def test_a_history_that_needs_a_key_gets_a_warning(tmp_path, capsys):
    workflow_files(tmp_path, {"repo": "git@example.invalid:a/torchrec.git"}, URL, pages=False)
    assert "no key for git@example.invalid:a/torchrec.git" in capsys.readouterr().err


@pytest.mark.parametrize("setting", [{"results_dir": "."}, {"html_dir": ".."}])
def test_results_and_site_may_not_cover_the_workspace(fork, setting):
    with pytest.raises(UserError, match="folders of their own"):
        workflow_files(fork / "perf", {"repo": "..", **setting}, URL, pages=False)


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


def test_only_the_night_saves_traces_and_a_pull_request_restores_them(written):
    found = {
        (path.name, step["uses"].split("@")[0])
        for path in written
        for job in load(path)["jobs"].values()
        for step in job.get("steps", [])
        if step.get("with", {}).get("path") == ".torchrec-asv-cache/traces"
    }
    (nightly,) = {path.name for path in written if "nightly" in path.name}
    assert found == {
        (nightly, "actions/cache/restore"),
        (nightly, "actions/cache/save"),
        (Path(MEASURING_WORKFLOW).name, "actions/cache/restore"),
    }


def test_another_base_and_a_merge_queue_start_the_check_and_another_title_does_not(written):
    measuring = written[1]
    assert is_started_by(measuring, "pull_request", {"action": "edited", "changes": {"base": 1}})
    assert is_started_by(measuring, "merge_group", {"action": "checks_requested"})
    assert not is_started_by(
        measuring, "pull_request", {"action": "edited", "changes": {"title": 1}}
    )
    assert "concurrency" not in load(measuring), "A run that is skipped would cancel a real one."
