import json
import os
import subprocess
import sys
from contextlib import ExitStack

import httpx
import psutil
import pytest
from distributed import Client, Security
from fakes import has_ended
from helpers import (
    BIN,
    CONSTRUCTOR,
    CONSTRUCTOR_CASE,
    FAST,
    SMALL_PACKAGE,
    SMALL_SUITE,
    Clone,
    cli,
    made_up_workspace,
    make_workspace,
    wait_until,
)

from torchrec_asv.pool.cluster import _connect
from torchrec_asv.results.store import all_stores

CASES = ("-b", CONSTRUCTOR, "-b", "own.track_spins")
LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
# A worker that names another processor, and that would fail any job.
UNLIKE = """
import platform

from torchrec_asv.pool import cluster_worker

platform.machine = lambda: "unlike"
cluster_worker.Lane = None
"""
# Its first call ever says where it runs, and stays there.
OWN = """
import os, pathlib, time
from torchrec.sparse import jagged_tensor


def track_spins():
    marker = pathlib.Path(os.environ["ASV_CONF_DIR"], "stuck")
    if not marker.is_symlink():
        marker.symlink_to(str(os.getpid()))
        time.sleep(50)
    jagged_tensor._dawdle()
    return 1 + jagged_tensor.SPINS
"""


def start(cleanup, *command, **options):
    process = subprocess.Popen(command, **{"stderr": subprocess.DEVNULL} | options)
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    return process


def start_scheduler(cleanup, folder):
    info = folder / "scheduler.json"
    start(cleanup, BIN / "dask", "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", info)
    wait_until(lambda: info.exists() and info.read_text().endswith("}"))
    return json.loads(info.read_text())["address"]


def start_worker(cleanup, folder, address, *options):
    command = BIN / "dask", "worker", address, *LOOPBACK, "--no-nanny", "--nthreads", "1"
    return start(cleanup, *command, *options, cwd=folder)


@pytest.mark.stack
def test_a_killed_workers_job_is_neither_lost_nor_doubled_nor_given_to_another_processor(tmp_path):
    clone = Clone(tmp_path / "clone", files=SMALL_PACKAGE)
    first = clone.plant_dial()
    slower, _, faster = clone.turn_dial(3000), clone.harmless(2), clone.turn_dial(0)
    own = SMALL_SUITE | {"own.py": OWN}
    workspace = made_up_workspace(tmp_path / "workspace", clone, own, threshold=30)
    (tmp_path / "unlike.py").write_text(UNLIKE)
    with ExitStack() as cleanup:
        address = start_scheduler(cleanup, tmp_path)
        workers = [start_worker(cleanup, tmp_path, address) for _ in range(2)]
        start_worker(cleanup, tmp_path, address, "--preload", tmp_path / "unlike.py")
        sweep = start(
            cleanup,
            *(BIN / "torchrec-asv", "sweep", f"{first}..HEAD", *CASES, "--format", "json"),
            *("--scheduler", address, "--workers", "3"),
            cwd=workspace,
            env=os.environ | FAST,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        wait_until((workspace / "stuck").is_symlink)
        above = psutil.Process(int(os.readlink(workspace / "stuck"))).parents()
        (victim,) = (process for process in above if process.pid in (w.pid for w in workers))
        orphans = victim.children(recursive=True)
        victim.kill()
        wait_until(lambda: all(map(has_ended, orphans)))
        output, said = sweep.communicate(timeout=400)
    assert "Measuring on 2 Dask workers" in said
    assert "1 of the workers" in said
    changes = json.loads(output)["changes"]
    assert [change["commit"] for change in changes] == [slower, slower, faster, faster]
    (store,) = all_stores(workspace / "results")
    assert {r.status for _, found in store.all_readings() for r in found.values()} == {"ok"}
    for path in store.folder.glob(f"{slower[:8]}-*.jsonl"):
        assert len(path.read_text().splitlines()) == 1 + len(store.readings(slower))


@pytest.mark.stack
def test_a_local_cluster(tmp_path):
    workspace = make_workspace(tmp_path)
    done = cli("run", "v1.2.0^!", "-b", CONSTRUCTOR, "--workers", "1", cwd=workspace)
    assert "Measuring on 1 Dask workers" in done.stderr
    with_parent = all_stores(workspace / "results")[0].all_readings()
    assert [found[CONSTRUCTOR_CASE].paired for _, found in with_parent] == [True, True]


def test_the_controller_imports_neither_dask_nor_torch():
    script = "import sys, torchrec_asv.commands; print({'distributed', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_local_cluster_serves_nobody_else():
    with ExitStack() as cleanup:
        client = _connect(cleanup, 1, "")
        assert client.submit(abs, -1).result() == 1
        info = client.scheduler_info()
        (worker,) = info["workers"].values()
        for address in (info["address"], *info["workers"], worker["nanny"]):
            assert address.startswith("tls://127.0.0.1:")
        with pytest.raises(OSError):
            Client(info["address"], security=Security.temporary(), timeout=1, set_as_default=False)
        for node in (info, worker):
            answer = httpx.get(f"http://127.0.0.1:{node['services']['dashboard']}/health")
            assert answer.status_code == 404
        for process in (psutil.Process(), *psutil.Process().children()):
            listening = (c for c in process.net_connections() if c.status == psutil.CONN_LISTEN)
            assert {connection.laddr.ip for connection in listening} <= {"127.0.0.1"}
