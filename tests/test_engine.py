import os
import shutil
import uuid
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import psutil
import pytest
from helpers import make_workspace, wait_until
from msgspec import structs

from torchrec_asv.compare.jobs import measure_cases
from torchrec_asv.compare.readings import to_reading
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.core.errors import UserError
from torchrec_asv.pool import faults
from torchrec_asv.pool.faults import MachineFault
from torchrec_asv.pool.lane import PRIMED_BYTES_KEPT, Lane
from torchrec_asv.pool.lane_options import Options
from torchrec_asv.pool.limits import MemoryLimit
from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.sources.source import source_from_files
from torchrec_asv.suite.known_suites import discovery_key
from torchrec_asv.workspace.bench import open_bench, suite_of
from torchrec_asv.workspace.opening import find_workspace

pytestmark = pytest.mark.stack

MB = 2**20
BRIEFLY = Sampling(max_pairs=10, precision=0.2, seconds_per_pair=(0.01, 0.02))


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    own = {"own.py": (Path(__file__).parent / "own_benchmarks.py").read_text()}
    folder = make_workspace(tmp_path_factory.mktemp("engine"), benchmarks=own, lanes=1)
    workspace = find_workspace(folder)
    with open_bench(workspace, [workspace.reference]) as bench:
        yield bench


def measure(bench, pattern, head=None, base=None):
    cases = bench.select([pattern], kernels=False)
    head = head or bench.workspace.reference
    job = partial(measure_cases, cases=cases, head=head, base=base, sampling=BRIEFLY)
    return bench.engine.submit(job).result()


def values(measured):
    return [median(item.head.values) for item in measured]


def with_init(bench, text):
    files = RELEASES["1.8.0"].files()
    files["torchrec/__init__.py"] += text.encode()
    return replace(bench.workspace.reference, source=source_from_files("edited", files))


def test_a_cached_result_is_never_timed_and_a_short_call_is_looped(bench):
    keys, to_dict = measure(bench, "own.Caching.time", base=bench.workspace.target("pypi:1.0.0"))
    assert (to_dict.fresh, keys.fresh) == (True, False)
    assert keys.number > 1
    assert len(to_dict.ratios) == len(to_dict.base.values) == BRIEFLY.min_pairs
    assert values(measure(bench, "own.Caching.track_to_dict_operator_calls"))[0] > 100


def test_memory_is_what_the_call_adds(bench):
    eight, sixteen, stray = values(measure(bench, "own.Memory"))
    assert (round(eight / MB), round(sixteen / MB), stray) == (8, 16, 1_000_000)


def test_the_primed_case_that_was_used_least_lately_gives_way(bench):
    old, middle, new = bench.select(["own.Memory"], kernels=False)
    target = bench.workspace.reference

    def use_all(lane):
        primed = {case.name: lane.primed(target, case) for case in (old, middle, new, old)}
        for one in primed.values():
            one.bytes = 0.4 * PRIMED_BYTES_KEPT
        lane.end_job()
        return [one.worker.is_alive for one in primed.values()]

    assert bench.engine.submit(use_all).result() == [True, False, True]


def test_sleeping_counts(bench):
    assert values(measure(bench, "own.time_sleep"))[0] >= 0.002


def test_counts_are_exact_and_repeat_in_fresh_interpreters(bench):
    cluster_and_leak = [0] * 7
    assert values(measure(bench, "own.Tensors.track")) == [
        3,
        2,
        2000,
        1000,
        *cluster_and_leak,
    ]
    first = values(measure(bench, r"kjt_to_dict.ToDict.track"))
    bench.engine.submit(Lane.restart).result()
    assert values(measure(bench, r"kjt_to_dict.ToDict.track")) == first


def test_setup_cache_and_parameters_of_any_type(bench):
    assert values(measure(bench, "own.Classic")) == [10]


def test_what_the_reference_cannot_run_is_measured_unpaired(bench):
    old = bench.workspace.target("pypi:0.2.0")
    (case,) = bench.select(["own.NewApi.time"], kernels=False)
    (measured,) = measure(bench, "own.NewApi.time", base=old)
    reading = to_reading(case, measured, "", {}, 1)
    assert (reading.status, reading.paired, len(reading.samples)) == (
        "ok",
        False,
        BRIEFLY.min_pairs,
    )
    assert "it has no unsync" in reading.reason
    (skipped,) = measure(bench, "own.NewApi.time", head=old)
    assert (skipped.head.status, skipped.head.reason) == ("skipped", "it has no unsync")


def test_a_broken_case_fails_with_its_reason_and_the_next_one_runs(bench):
    measured = measure(bench, "own.Broken.time")
    assert {item.head.status for item in measured} == {"failed"}
    assert [item.head.reason for item in measured] == [
        "wrong output: 1 is not 2",
        "crashed the interpreter with SIGSEGV",
        "gave no answer in 3 s",
        "ran out of memory (see memory_limit_gb)",
        "ended the interpreter with status 3",
    ]
    assert [item.head.transient for item in measured] == [False, False, True, True, False]
    assert ["sleep", "987"] not in [p.info["cmdline"] for p in psutil.process_iter(["cmdline"])]
    assert values(measure(bench, "own.Classic")) == [10]


@pytest.mark.parametrize(
    ("text", "status", "reason"),
    [
        ("1 / 0", "failed", "cannot be imported: ZeroDivisionError"),
        ("import os; os.abort()", "failed", "cannot be imported: crashed the interpreter"),
        ("from fbgemm_gpu import tomorrow", "needs_stack", "needs a newer stack"),
        ("import torch; torch.ops.fbgemm.tomorrow", "needs_stack", "needs a newer stack"),
    ],
)
def test_a_commit_that_cannot_be_imported(bench, text, status, reason):
    (measured,) = measure(bench, "own.Classic", head=with_init(bench, f"\n{text}\n"))
    assert measured.head.status == status
    assert measured.head.reason.startswith(reason)
    assert "site-packages" not in measured.head.reason


def test_the_suites_check_refuses_a_commit_that_drops_keys(bench):
    patch = "\nKeyedJaggedTensor.to_dict = lambda self: {}\n"
    (measured,) = measure(bench, r"ToDict.time_to_dict.*eager", head=with_init(bench, patch))
    assert measured.head.reason.startswith("wrong output")


def test_workers_that_something_else_killed_are_started_again(bench):
    for child in psutil.Process().children():
        if "torchrec_asv.worker" in child.cmdline():
            child.kill()
            child.wait()
    assert values(measure(bench, "own.Classic")) == [10]


def scripted(bench, head, reference=""):
    """Measures `own.Scripted`, whose `setup` takes one line of each target's script as its fate."""
    for name, fates in {"head": head, "reference": reference}.items():
        (bench.workspace.root / name).write_text("\n".join(fates))
    return measure(bench, "own.Scripted", head=with_init(bench, "\nROLE = 'head'\n"))[0].head


KILL, TERMINATE = (f"os.kill(os.getpid(), {number})" for number in (9, 15))


@pytest.mark.parametrize("fate", [KILL, TERMINATE, "raise OSError(24, 'Too many open files')"])
def test_one_blow_from_outside_is_no_failure(bench, fate):
    assert scripted(bench, [fate]).values == [1]


def test_a_commit_that_is_killed_twice_while_the_reference_runs_has_failed(bench):
    side = scripted(bench, [KILL, KILL])
    assert (side.status, side.transient) == ("failed", False)
    assert side.reason == "was killed by SIGKILL, twice, while pypi:1.8.0 runs"
    assert scripted(bench, []).values == [1]


def test_memory_that_a_container_withholds_fails_only_a_commit_that_needs_more(bench, monkeypatch):
    limit = MemoryLimit(2**31, "the container's memory limit")
    monkeypatch.setattr(bench.engine.submit(lambda lane: lane).result(), "memory_limit", limit)
    hog = "raise MemoryError"
    side = scripted(bench, [hog, hog])
    assert side.transient
    assert side.reason.startswith(f"ran out of memory under {limit}, twice, while")
    with pytest.raises(MachineFault, match="Raise the container's memory limit, which is 2 GB"):
        scripted(bench, [hog, hog], [hog])


def test_a_commit_with_a_new_file_is_imported_once(bench, tmp_path):
    log = tmp_path / "imports"
    bench.engine.submit(partial(Lane.tree, target=bench.workspace.reference)).result()
    edited = with_init(bench, f"\nopen({str(log)!r}, 'a').write('.')  # {uuid.uuid4()}\n")
    bench.engine.submit(partial(Lane.tree, target=edited)).result()
    assert log.read_text() == "."


def test_a_failure_on_a_full_disk_is_the_machines(bench, monkeypatch):
    assert "status 120" in scripted(bench, ["os._exit(120)"]).reason
    monkeypatch.setattr(faults, "free_bytes", lambda folder: 0)
    with pytest.raises(MachineFault, match=r"the disk that holds .*scratch.* is full"):
        scripted(bench, ["os._exit(120)"])


def test_a_daemon_ends_with_the_sample_that_started_it(bench):
    daemon = f"subprocess.run('setsid sleep 986.{os.getpid()} &', shell=True)"
    assert scripted(bench, [daemon]).values == [1]
    commands = partial(psutil.process_iter, ["cmdline"])
    wait_until(lambda: all(f"986.{os.getpid()}" not in str(p.info["cmdline"]) for p in commands()))


def test_without_valgrind_the_message_says_how_to_get_it(bench, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="apt install valgrind"):
        bench.select(["_instructions"], kernels=False)


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs Valgrind")
def test_instructions_repeat(bench):
    pattern = r"\.Construction.track_(constructor|then_to_dict)_instructions"
    first, second = (values(measure(bench, pattern)) for _ in range(2))
    assert second == pytest.approx(first, rel=0.001)
    assert 1000 < first[0] < first[1] / 100


def test_only_what_no_user_can_change_is_discovered_once(bench, tmp_path):
    plain = find_workspace(make_workspace(tmp_path, lanes=1))
    options, reference = Options(suite_of(plain, plain.reference)), plain.reference
    assert (key := discovery_key(options, reference))
    assert discovery_key(options, plain.target("pypi:1.0.0")) == key
    with_extras = replace(reference, stack=structs.replace(reference.stack, extras=("x",)))
    assert not discovery_key(options, with_extras)
    assert not discovery_key(replace(options, pythonpath=("/code",)), reference)
    assert not discovery_key(Options(suite_of(bench.workspace, reference)), reference)

    with open_bench(plain, [reference]):
        pass
    with patch.object(Lane, "versions"), open_bench(plain, [reference]) as known:
        assert known.benchmarks == [item for item in bench.benchmarks if not item.is_own]
        assert known.versions == bench.versions


# The last of these ends the lane's workers.
@pytest.mark.parametrize(
    ("head", "reference", "cause"),
    [
        ([KILL, KILL], [KILL], "was killed by SIGKILL, twice, and no other target runs it here"),
        (["with open('/dev/full', 'w') as file: file.write('x')"], [], "a disk was full"),
        (["os.kill(os.getppid(), 9); time.sleep(9)"] * 2, [], "workers keep ending"),
    ],
)
def test_the_machines_fault_gives_no_reading(bench, head, reference, cause):
    with pytest.raises(MachineFault, match=cause):
        scripted(bench, head, reference)
