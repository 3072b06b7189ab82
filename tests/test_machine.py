"""The machine's limits and faults, and the end of processes and logs. Nothing here loads torch."""

import math
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, closing

import psutil
import pytest
from fakes import has_ended
from helpers import cli, wait_until

from torchrec_asv.core import progress as progress_module
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.keeper import keeper_command
from torchrec_asv.core.progress import progress
from torchrec_asv.doctor import checks
from torchrec_asv.pool import engine
from torchrec_asv.pool.faults import MachineFault, remedy_if_in_doubt, require_sound_machine
from torchrec_asv.pool.lane_options import Options
from torchrec_asv.pool.limits import Limits, cpus_in_order, kills_for_memory, read_limits
from torchrec_asv.pool.logs import Logs
from torchrec_asv.pool.machine import Gpu, this_machine
from torchrec_asv.stacks.install import ensure_installed
from torchrec_asv.stacks.table import find_stack
from torchrec_asv.worker.runtime.forks import outside_kill

GB = 2**30
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
V2 = "30 24 0:26 {top} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = (
    "37 36 0:33 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "39 36 0:35 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "40 36 0:36 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory"
)
IN_V1 = "4:memory:/docker/ab\n3:cpuset:/\n1:cpu,cpuacct:/docker/ab\n0::/"
EIGHT_CORES = [[cpu] for cpu in range(8)]


def write_all(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("membership", "mounts", "files", "quota", "memory"),
    [
        ("0::/", V2.format(top="/"), {"cpu.max": "150000 100000", "memory.max": GB}, 1.5, GB),
        ("0::/", V2.format(top="/"), {"cpu.max": "max 100000", "memory.max": "max"}, None, None),
        (
            "0::/pod/job",
            V2.format(top="/"),
            {
                "pod/cpu.max": "200000 100000",
                "pod/job/cpu.max": "400000 100000",
                "pod/memory.max": 3 * GB,
                "pod/job/memory.max": "max",
                "other/memory.max": GB,
            },
            2,
            3 * GB,
        ),
        (
            IN_V1,
            V1.format(top="/docker/ab"),
            {
                "cpu,cpuacct/cpu.cfs_quota_us": 50000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 2 * GB,
            },
            0.5,
            2 * GB,
        ),
        (
            IN_V1,
            V1.format(top="/"),
            {
                "cpu,cpuacct/docker/ab/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/docker/ab/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 9223372036854771712,
                "memory/docker/ab/memory.limit_in_bytes": 4 * GB,
            },
            None,
            4 * GB,
        ),
        ("", "", {}, None, None),
    ],
)
def test_the_tightest_cgroup_counts(tmp_path, membership, mounts, files, quota, memory):
    write_all(tmp_path / "sys/fs/cgroup", files)
    write_all(tmp_path / "proc/self", {"cgroup": membership, "mountinfo": mounts})
    limits = read_limits(tmp_path)
    assert (limits.quota, limits.container_memory) == (quota or math.inf, memory or math.inf)


def test_lanes_share_no_physical_core(tmp_path):
    siblings = ["0-1", "0-1", "2-3", "2-3", "4-5", "4-5"]
    files = {f"cpu{n}/topology/thread_siblings_list": text for n, text in enumerate(siblings)}
    write_all(tmp_path / "sys/devices/system/cpu", files)
    limits = read_limits(tmp_path, allowed=[0, 1, 2, 3, 5])
    assert limits.lanes(threads=1, wanted=8) == (3, "the physical cores")
    assert cpus_in_order(limits.cores) == [0, 2, 5, 1, 3]
    assert limits.lanes(threads=5, wanted=8)[0] == 1
    with pytest.raises(UserError, match="only 5 cores are allowed"):
        limits.lanes(threads=6, wanted=None)


@pytest.mark.parametrize(
    ("limits", "threads", "wanted", "lanes"),
    [
        ({}, 1, None, (4, "the default")),
        ({}, 1, 6, (6, "the setting lanes")),
        ({"quota": 2.5}, 1, 6, (2, "the container's CPU quota")),
        ({"quota": 4}, 2, None, (2, "the container's CPU quota")),
        ({"quota": 0.5}, 1, None, (1, "the container's CPU quota")),
        ({"container_memory": 5 * GB}, 1, None, (2, "the memory")),
        ({"physical_memory": GB}, 1, None, (1, "the memory")),
        ({"container_memory": 5 * GB}, 1, 3, (3, "the setting lanes")),
    ],
)
def test_lanes_fit_the_limits(limits, threads, wanted, lanes):
    assert Limits(EIGHT_CORES, **limits).lanes(threads, wanted) == lanes


@pytest.mark.parametrize(
    ("limits", "text", "is_in_doubt"),
    [
        ({"container_memory": 9 * GB}, "memory_limit_gb of 8 GB", False),
        ({"container_memory": 3 * GB}, "the container's memory limit of 3 GB", True),
        ({"container_memory": 3 * GB, "data": 2.5 * GB}, "`ulimit -d` of 2.5 GB", True),
    ],
)
def test_memory_that_the_machine_withholds_is_in_doubt(limits, text, is_in_doubt):
    limit = Limits(EIGHT_CORES, **limits).memory_of_a_process(8)
    assert str(limit) == text
    assert remedy_if_in_doubt("ran out of memory", limit, False) == limit.remedy * is_in_doubt
    assert not remedy_if_in_doubt("Connection reset", limit, was_short_of_memory=False)
    assert "more memory" in remedy_if_in_doubt("Connection reset", limit, was_short_of_memory=True)


def test_the_kernels_kills_are_counted(tmp_path):
    assert kills_for_memory(tmp_path) == 0
    assert kills_for_memory(write_all(tmp_path, {"proc/vmstat": "pgfault 7\noom_kill 3"})) == 3
    own = {"proc/self/cgroup": "0::/job", "proc/self/mountinfo": V2.format(top="/")}
    own["sys/fs/cgroup/job/memory.events"] = "oom 2\noom_kill 1\noom_group_kill 0"
    assert kills_for_memory(write_all(tmp_path, own)) == 1, "The rest are another program's."


def test_two_commands_take_a_core_each(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(tmp_path))
    monkeypatch.setattr(engine, "read_limits", lambda: Limits(EIGHT_CORES))
    monkeypatch.setattr(psutil, "cpu_percent", lambda **_: [0] * 8)
    with ExitStack() as running:

        def cores_of_another(lanes):
            started = engine.LocalEngine(Options(suite=None), "cpu", lanes)
            running.callback(started.close)
            return [core for lane in started._all for core in lane.cores]

        assert [cores_of_another(3) for _ in range(3)] == [[0, 1, 2], [3, 4, 5], [6, 7, 0]]


def test_cuda_on_another_architecture_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with pytest.raises(UserError, match="on x86-64 alone, and this is aarch64"):
        ensure_installed(find_stack("1.8", "cuda", {}))


@pytest.mark.parametrize(
    ("said", "remedy"),
    [
        ("The NVIDIA driver on your system is too old (found version 12040).", "Install the"),
        ("Found no NVIDIA driver on your system.", "Install the"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "exclusive mode"),
        ("No CUDA GPUs are available", "under MIG"),
    ],
)
def test_a_gpus_fault_is_the_machines_only_where_the_gpu_was_asked_for(tmp_path, said, remedy):
    require_sound_machine(said, tmp_path, on_gpu=False)
    require_sound_machine("CUDA error: an illegal memory access", tmp_path, on_gpu=True)
    with pytest.raises(MachineFault, match=remedy) as fault:
        require_sound_machine(f"Traceback\nRuntimeError: {said}\n", tmp_path, on_gpu=True)
    assert fault.value.cause == f"RuntimeError: {said}"


def test_doctor_warns_of_each_limit_that_is_tight(tmp_path):
    write_all(tmp_path, {"sys/fs/cgroup/pids.max": 100, "proc/self/mountinfo": V2.format(top="/")})
    ample = Limits(EIGHT_CORES, physical_memory=16 * GB)
    assert {
        checks.check_cores(ample, 1, None).state,
        checks.check_memory(ample, 8, kills=0).state,
        checks.check_processes(ample).state,
    } == {"ok"}
    tight = {
        "CPU quota to 1": checks.check_cores(Limits(EIGHT_CORES, quota=0.5), 1, None),
        "lower `threads`": checks.check_cores(Limits([[0, 1]]), 2, None),
        "limit, which is 4 GB": checks.check_memory(
            Limits([[0]], container_memory=4 * GB), 8, kills=0
        ),
        "2 GB for each": checks.check_memory(Limits([[0]], container_memory=GB), 8, kills=0),
        "more memory": checks.check_memory(ample, 8, kills=1),
        "limit on processes": checks.check_processes(read_limits(tmp_path)),
        "ulimit -t": checks.check_processes(Limits([[0]], cpu_seconds=60)),
    }
    for remedy, check in tight.items():
        assert (check.state, remedy in check.remedy) == ("warning", True), check


@pytest.mark.parametrize(("free", "state"), [(1e6, "problem"), (1e8, "warning"), (1e10, "ok")])
def test_doctor_checks_the_disks(monkeypatch, free, state):
    monkeypatch.setattr(checks, "free_bytes", lambda folder: free)
    assert next(checks.check_disks()).state == state


@pytest.mark.parametrize(
    ("stack", "driver", "mig", "state", "needed"),
    [
        ("1.8", "580.65.06", "[N/A]", "ok", 580),
        ("1.8", "570.86.15", "Disabled", "warning", 580),
        ("1.5", "570.86.15", "Disabled", "ok", 525),
        ("0.8", "470.82", "Disabled", "warning", 525),
        ("1.6", "580.65.06", "Enabled", "warning", 580),
    ],
)
def test_doctor_names_the_driver_that_a_stack_needs(stack, driver, mig, state, needed):
    check = checks.check_gpu(Gpu("H100", driver, "Default", mig), find_stack(stack, "cuda", {}))
    assert check.state == state
    assert f"Stack {stack} needs {needed} or newer" in check.found


def test_doctor_stops_at_a_problem_before_it_installs_anything(tmp_path):
    answer = "NVIDIA A100, 580.65.06, Exclusive_Process, Disabled"
    write_all(tmp_path, {"nvidia-smi": f"#!/bin/sh\necho {answer}"})
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "TORCHREC_ASV_CACHE": str(tmp_path / "cache"),
        "PIP_NO_INDEX": "1",
    }
    done = cli("doctor", "--device", "cuda", cwd=tmp_path, env=env, status=2)
    assert "NVIDIA A100, driver 580.65.06" in done.stdout
    assert "--compute-mode=DEFAULT" in done.stdout
    assert "Installing" not in done.stderr


def test_the_visible_gpu_names_the_machine(tmp_path, monkeypatch):
    script = 'case "$*" in *--id=1*) gpu=H100;; *) gpu=A100;; esac; echo "$gpu, 580, Default, No"'
    write_all(tmp_path, {"nvidia-smi": f"#!/bin/sh\n{script}"})
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    assert this_machine("cuda").name.startswith("H100-on-")


def test_a_log_keeps_only_its_end():
    program = "for n in range(30_000): print(n, 'x' * 1000)"
    with closing(Logs()) as logs:
        log = logs.new()
        subprocess.run([sys.executable, "-S", "-c", program], stdout=log.descriptor, check=True)
        assert os.fstat(log.descriptor).st_size > 30e6
        wait_until(lambda: os.fstat(log.descriptor).st_blocks * 512 < 5e6)
        numbers = [int(line.split()[0]) for line in log.end().splitlines()[1:]]
        assert numbers == list(range(29_984, 30_000))


# A shell, a process in a session of its own, and one that has also lost its parent.
FAMILY = "setsid sleep 985 & (setsid sleep 985 &); echo; read _"
CONTROLLER = f"""
import subprocess, threading
from torchrec_asv.core.keeper import keeper_command

# The end of the thread that started it must not end the keeper.
command = [*keeper_command(), "sh", "-c", {FAMILY!r}]
started = []

def start():
    started.append(subprocess.Popen(command, stdout=subprocess.PIPE))
    started[0].stdout.readline()

thread = threading.Thread(target=start)
thread.start()
thread.join()
print(flush=True)
started[0].wait()
"""


@pytest.mark.parametrize("how", ["the command ends", "it is told to", "the controller is killed"])
def test_the_keeper_ends_all_that_was_started(how):
    with subprocess.Popen([sys.executable, "-c", CONTROLLER], **PIPES) as controller:
        controller.stdout.readline()
        family = psutil.Process(controller.pid).children(recursive=True)
        assert len(family) == 4
        if how == "the command ends":
            controller.stdin.close()
        else:
            family[0].terminate() if how == "it is told to" else controller.kill()
        wait_until(lambda: all(map(has_ended, family)))


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 3"], 3),
        (["sh", "-c", "kill -TERM $$"], -signal.SIGTERM),
        (["sh", "-c", "kill -KILL $$"], -signal.SIGKILL),
        (["/no/such/program"], 127),
    ],
)
def test_the_keeper_ends_as_its_command_did(command, status):
    assert subprocess.run([*keeper_command(), *command]).returncode == status


@pytest.mark.parametrize(("how", "reason"), [("KILL", "was killed by SIGKILL"), ("SEGV", None)])
def test_a_rank_that_was_killed_is_told_from_one_that_crashed(how, reason):
    with subprocess.Popen(["sh", "-c", f"ulimit -c 0; read _; kill -{how} $$"], **PIPES) as rank:
        assert outside_kill(rank.pid) is None
        rank.stdin.close()
        rank.stdout.read()
        failure = outside_kill(rank.pid)
    assert (failure and failure["reason"]) == reason
    assert rank.returncode < 0


def test_a_log_gets_a_line_for_each_phase_that_took_a_while_and_no_time_left(monkeypatch):
    lines = []
    monkeypatch.setattr(progress_module, "say", lines.append)
    with progress("Reading"):
        pass
    monkeypatch.setattr(progress_module, "BRIEF_SECONDS", 0)
    with progress("Measuring", 4) as advance:
        advance(4)
    assert [line.partition(" in ")[0] for line in lines] == ["Measuring: done"]


def test_phases_nest_and_outlast_each_other(monkeypatch):
    lines = []
    monkeypatch.setattr(progress_module, "say", lines.append)
    monkeypatch.setattr(progress_module, "LONGEST_SILENCE_SECONDS", 0.01)
    monkeypatch.setattr(progress_module, "BRIEF_SECONDS", 3600)

    def inner():
        with progress("Installing"), progress("Hidden", is_shown=False):
            wait_until(lambda: any("far. Installing" in line for line in lines))

    with progress("Loading"):
        (thread := threading.Thread(target=inner)).start()
        thread.join()
        wait_until(lambda: "Installing" not in lines[-1])
    assert any("far. Installing" in line for line in lines)
    assert all(line.startswith("Loading: ") and "Hidden" not in line for line in lines)


def test_a_python_that_was_built_for_an_old_glibc_will_do(monkeypatch):
    """conda's lacks this function."""
    monkeypatch.delattr(os, "memfd_create")
    with closing(Logs()) as logs:
        log = logs.new()
        os.write(log.descriptor, b"Said")
        assert log.end() == "Said"
