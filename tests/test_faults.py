import os
import resource
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from fakes import has_ended
from helpers import BIN, CONSTRUCTOR, CONSTRUCTOR_CASE, FAST, asv, cli, make_workspace, wait_until

from torchrec_asv.core.cache_folder import cache_dir
from torchrec_asv.results.store import all_stores

pytestmark = pytest.mark.stack

RANGE = ("v1.0.0..v1.3.0", "-b", CONSTRUCTOR)
TWO = ("v1.0.0..v1.1.0", "-b", CONSTRUCTOR)


def readings(workspace):
    return {c: r for store in all_stores(workspace / "results") for c, r in store.all_readings()}


def as_from_a_strict_shell():
    # A shell starts background jobs with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Below memory_limit_gb.
    resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9, 4 * 10**9))


def end_after_one_more_commit(workspace, program, how):
    def stored():
        return len(list(workspace.glob("results/*/*-*.json")))

    before = stored()
    run = subprocess.Popen(
        [BIN / program, "run", *RANGE],
        cwd=workspace,
        env=os.environ | FAST,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=as_from_a_strict_shell,
    )
    try:
        wait_until(lambda: stored() > before)
        run.send_signal(signal.SIGSTOP)
        refusal = asv("run", *RANGE, cwd=workspace, status=1)
        assert f"Process {run.pid} is already writing" in refusal.output
        removal = asv("rm", "-y", "benchmark=*", cwd=workspace, status=1)
        assert "is already writing" in removal.output
        workers = psutil.Process(run.pid).children(recursive=True)
        assert workers
        run.send_signal(how)
        run.send_signal(signal.SIGCONT)
        assert b"Traceback" not in run.communicate(timeout=60)[1]
    finally:
        run.kill()
    wait_until(lambda: all(map(has_ended, workers)))
    return readings(workspace)


def test_an_ended_run_loses_nothing_leaves_no_worker_and_resumes(tmp_path):
    workspace = make_workspace(tmp_path, threshold=50)  # No change is worth confirming.
    killed = end_after_one_more_commit(workspace, "asv", signal.SIGKILL)
    interrupted = end_after_one_more_commit(workspace, "torchrec-asv", signal.SIGINT)
    assert 0 < len(killed) < len(interrupted) < 4
    cli("run", *RANGE, cwd=workspace)
    after = readings(workspace)
    assert after.items() >= interrupted.items() >= killed.items()
    assert [found[CONSTRUCTOR_CASE].status for found in after.values()] == ["ok"] * 4


@pytest.fixture(scope="module")
def two_measured(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("measured") / "wörk space")
    cli("run", *TWO, cwd=workspace)
    return workspace


def test_offline_with_an_empty_home_it_mends_a_damaged_file_in_the_same_series(
    tmp_path, two_measured
):
    workspace = shutil.copytree(two_measured, tmp_path / "wörk space")
    damaged = next(workspace.glob("results/*/*-*.json"))
    damaged.write_text(damaged.read_text()[:100])
    (tmp_path / "home").mkdir()
    # The stack is reached through a path with a space and an accent too.
    (tmp_path / "ca ché").symlink_to(cache_dir("stacks").parent)
    env = {
        "HOME": str(tmp_path / "home"),
        "TORCHREC_ASV_CACHE": str(tmp_path / "ca ché"),
        "PIP_NO_INDEX": "1",
    }
    done = cli("run", *TWO, cwd=workspace, env=env)
    assert f"{damaged.name} is damaged" in done.stderr
    assert "1 of 2 commits are already measured" in done.stderr
    assert len(all_stores(workspace / "results")) == 1
    assert len(readings(workspace)) == 2


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs util-linux")
def test_another_host_name_and_user_with_no_network_continue_the_series(tmp_path, two_measured):
    isolate = ["unshare", "--user", "--map-user=4242", "--keep-caps", "--uts", "--net"]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("this kernel allows no user namespaces")
    workspace = shutil.copytree(two_measured, tmp_path / "workspace")
    script = (
        "import os, socket, sys; socket.sethostname('fresh'); os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = [sys.executable, "-c", script, BIN / "asv", "run", "v1.2.0^!", "-b", CONSTRUCTOR]
    subprocess.run([*isolate, *command], cwd=workspace, env=os.environ | FAST, check=True)
    (store,) = all_stores(workspace / "results")
    assert [found[CONSTRUCTOR_CASE].paired for _, found in store.all_readings()] == [True] * 3
