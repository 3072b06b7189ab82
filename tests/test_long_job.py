"""What a loop times, and what only a long job would feel, in real workers."""

import ctypes.util
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from helpers import SMALL_PACKAGE, Clone, made_up_workspace

from torchrec_asv.compare.jobs import check_side, read_side
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.compare.sequential import Policy
from torchrec_asv.compare.timed_pairs import time_case
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.pool import remote
from torchrec_asv.sources.source import source_from_files
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.opening import find_workspace

pytestmark = pytest.mark.stack

DIALS = """
import itertools, time
import torch

IS_HEAD = {is_head}
CHILD_BYTES = 50_000_000 if IS_HEAD else 10_000_000
calls, kept = itertools.count(1), []


def work(times=1):
    sum(range(times * (50_000 if IS_HEAD else 5_000)))


def stall():
    time.sleep(1 if IS_HEAD and next(calls) % 280 == 0 else 0.002)


def rare_leak():
    time.sleep(0.001)
    if IS_HEAD and next(calls) % 290 == 0:
        kept.append(torch.empty(2**16))


def leak_in_rank(rank):
    sum(range(20_000))
    if torch.distributed.is_initialized():
        torch.distributed.all_reduce(torch.ones(1))
        sum(range(200_000))
    if IS_HEAD and rank == 1:
        kept.append(torch.ones(4096))


def growing():
    sum(range(10_000 + (20 * next(calls) if IS_HEAD else 0)))


def garbage():
    kept[:] = [[] for _ in range(3000)]
    for item in kept:
        item.append(item if IS_HEAD else None)
"""
SCRIPT = """
import torch
from torchrec import dials

batches, calls = iter(range(50)), iter(range(10**9))


@torch.compile(dynamic=False, backend="eager")
def compiled(ones):
    return ones + 1


def dry():
    if next(batches, None) is not None:
        dials.work()


def shapes():
    dials.work(5)
    compiled(torch.ones(2 + next(calls) // 3 % 7))


def long_start():
    dials.work()
    if next(calls) < 20:
        dials.garbage()


async def request():
    pass
"""
BRIEFLY = Sampling(min_pairs=2, max_pairs=2, precision=0.2)


class Sides:
    def __init__(self, bench):
        self.bench, reference = bench, bench.workspace.reference
        files = {"torchrec/__init__.py": b"import torchrec.dials\n"}
        dials = ({"torchrec/dials.py": DIALS.format(is_head=h).encode()} for h in (False, True))
        self.base, self.head = (
            replace(reference, source=source_from_files("a side", files | own)) for own in dials
        )

    def case(self, pattern):
        (case,) = self.bench.select([f"{pattern}$"], kernels=False)
        return case

    def run(self, job, pattern, **arguments):
        case = self.case(pattern)
        return self.bench.engine.submit(partial(job, case=case, **arguments), case).result()

    def time(self, pattern):
        return self.run(time_case, pattern, head=self.head, base=self.base, sampling=BRIEFLY)

    def compare(self, pattern):
        """In one round, as the case that is closest to an edit."""
        case, pair = self.case(pattern), self.bench.pair(self.base, self.head)
        pair.sampling, pair.closest = BRIEFLY, {case.name}
        return next(pair.compare([case], Rule(0.3), Policy.ONCE))


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long_job")
    text = (Path(__file__).parent / "loop_benchmarks.py").read_text()
    scripts = [f"train.py:{name}" for name in ("dry", "shapes", "long_start", "request")]
    clone = Clone(tmp_path_factory.mktemp("long_job") / "clone", files=SMALL_PACKAGE)
    made_up_workspace(folder, clone, {"own.py": text}, scripts=scripts, lanes=1)
    (folder / "train.py").write_text(SCRIPT)
    workspace = find_workspace(folder)
    with open_bench(workspace, [workspace.reference]) as bench:
        yield Sides(bench)


def test_a_benchmark_whose_iterator_runs_dry_gets_a_setup_for_each_call(sides):
    measured = sides.time("Drained.time_it")
    assert measured.fresh
    assert min(measured.ratios) > 3


def test_a_script_whose_generator_runs_dry_is_refused(sides):
    side = sides.time("time_dry").head
    assert (side.status, "iterator has run dry" in side.reason) == ("failed", True)


def test_a_script_may_do_more_in_its_first_steps(sides):
    assert min(sides.time("time_long_start").typical) > 3


def test_the_warm_up_outlasts_compiling(sides):
    assert min(sides.time("time_shapes").ratios) > 4


def test_a_dear_setup_does_not_leave_a_slice_one_cold_call(sides):
    assert sides.time("DearSetup.time_it").number > 1


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("Unfinished.time_request", "it returned a coroutine"),
        ("Function.time_request", "it returned a coroutine"),
        ("Unfinished.time_steps", "it returned a generator"),
        ("LazySetup.time_it", "its `setup` returned a coroutine"),
    ],
)
def test_a_body_that_never_runs_is_refused(sides, pattern, reason):
    side = sides.run(check_side, pattern, target=sides.head)
    assert (side.status, side.reason[: len(reason)]) == ("failed", reason)


def test_both_sides_may_name_one_port(sides):
    assert min(sides.time("FixedPort.time_it").ratios, default=0) > 3


def test_a_value_that_varies_by_itself_has_a_wide_interval(sides):
    ratio = sides.compare("track_varying").ratio
    assert ratio.high / ratio.low > 1.05


@pytest.mark.parametrize("pattern", ["peakmem_fork", "peakmem_program", "peakmem_task"])
def test_a_peak_includes_child_processes(sides, pattern):
    base, head = sides.compare(pattern).values
    assert head - base == pytest.approx(40e6, rel=0.15)


def test_a_stall_in_every_280th_call_is_counted(sides):
    assert sides.compare("time_stall").ratio.value > 1.3


def test_a_leak_in_every_290th_call_is_found(sides):
    found = sides.compare("time_rare_leak")
    assert found.has_new_leak
    assert found.leak == (0, pytest.approx(2**18 / 290, rel=0.4))


def test_a_leak_in_one_rank_is_found(sides):
    base, head = (
        sides.run(read_side, "InRanks.track_it_leaked_bytes", target=target).values
        for target in (sides.base, sides.head)
    )
    assert (base, head) == ([0], [pytest.approx(16_384, rel=0.1)])


def test_a_cost_that_grows_is_given_with_its_rate(sides):
    assert 20 / 10_000 / 5 < sides.time("time_growing").growth < 20 / 10_000 * 5


def test_garbage_is_charged_the_full_collections_of_a_job(sides):
    def visits(lane, case, target):
        with lane.worker(target, case) as worker:
            worker.call(remote.timing.start, fresh=False)
            for _ in range(100):
                worker.call(remote.timing.take_slice)
            return worker.call(remote.timing.spared_visits)

    # Each collection of the middle generation finds the last call's lists alive.
    assert 1000 < sides.run(visits, "time_garbage", target=sides.head) < 4 * 3000


def test_malloc_caches_no_freed_block_unless_the_user_says_so(sides, monkeypatch):
    assert min(sides.run(read_side, "track_freed", target=sides.head).values) > 1
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=7")
    sides.bench.engine.submit(lambda lane: lane.restart()).result()
    assert max(sides.run(read_side, "track_freed", target=sides.head).values) < 0.5


def test_memory_is_seen_under_jemalloc(sides, monkeypatch):
    if not (library := ctypes.util.find_library("jemalloc")):
        pytest.skip("needs jemalloc")
    monkeypatch.setenv("LD_PRELOAD", library)
    sides.bench.engine.submit(lambda lane: lane.restart()).result()
    leak, peak = (
        sides.run(read_side, pattern, target=sides.head).values[0]
        for pattern in ("own.track_leak_leaked_bytes", "peakmem_own")
    )
    assert (leak, peak) == (pytest.approx(16_384, rel=0.1), pytest.approx(50e6, rel=0.1))
