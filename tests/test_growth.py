"""Leaks, rising costs and garbage, on a fake clock."""

import gc
import random
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from fakes import TIMED, paired
from msgspec.structs import replace
from simulated import SimulatedLane

from torchrec_asv.compare.jobs import _read_leaks, _with_leaks
from torchrec_asv.compare.rising import rise_per_turn
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.compare.timed_pairs import time_case
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.records import Case, Side
from torchrec_asv.explain.explanation_text import breakdown_notes, leak_notes
from torchrec_asv.worker.instruments.allocators import Held
from torchrec_asv.worker.instruments.growth import Watch


def watch(level, seconds):
    """`level(calls)` is the bytes that are held after so many calls."""
    job = SimpleNamespace(calls=0)

    def step():
        job.calls += 1

    return Watch(step, lambda: level(job.calls), lambda: job.calls * seconds)


def noise(seed, size):
    return lambda calls: random.Random(seed * 10**6 + calls).randrange(size)


@pytest.mark.parametrize("seconds", [1e-4, 0.005, 0.016])
@pytest.mark.parametrize("every", [1, 10, 170, 300])
def test_a_leak_that_recurs_within_300_calls_is_found(every, seconds):
    found = watch(lambda calls: calls // every * 16_384, seconds).find_leak(sees_rare_calls=True)
    assert found.bytes_per_call == pytest.approx(16_384 / every, rel=0.3)


@pytest.mark.parametrize("seed", range(20))
def test_batches_that_come_and_go_neither_hide_a_leak_nor_pass_for_one(seed):
    batch = noise(seed, 200_000)
    leaking = watch(lambda calls: 1300 * calls + batch(calls), 0.012).find_leak(True)
    assert leaking.bytes_per_call == pytest.approx(1300, rel=0.3)
    assert watch(batch, 0.012).find_leak(True).bytes_per_call == 0


def test_a_case_that_keeps_nothing_takes_one_window():
    assert watch(lambda calls: 0, 0.005).find_leak(sees_rare_calls=True) == (0, [300])
    assert watch(lambda calls: 0, 0.1).find_leak(sees_rare_calls=True) == (0, [2])


def test_three_long_windows_are_enough_also_after_a_short_one():
    job = SimpleNamespace(calls=0, now=0)

    def step():
        job.calls += 1
        job.now += 0.04 if job.calls <= 2 else 0.03

    found = Watch(step, lambda: 80_000 * job.calls, lambda: job.now).find_leak(True)
    assert found == (80_000, [2, 300, 300, 300])


def test_a_huge_leak_is_not_followed_until_memory_runs_out():
    found = watch(lambda calls: 10**8 * calls, 0.03).find_leak(sees_rare_calls=True)
    assert found.bytes_per_call == 10**8
    assert sum(found.windows) < 40


def leaks_of(levels, sees_rare_calls):
    @contextmanager
    def worker(target, case):
        def call(operation, fresh, **arguments):
            watching = watch(*levels[target])
            return (watching.find_leak if operation == "leaks.find" else watching.repeat)(
                **arguments
            )

        yield SimpleNamespace(call=call)

    lane = SimpleNamespace(worker=worker, primed=lambda *_: SimpleNamespace(needs_own_setup=False))
    case = Case(replace(TIMED.benchmark, can_leak=True), ())
    return [side.values[0] for side in _read_leaks(lane, case, [0, 1], sees_rare_calls)]


def test_a_leak_is_not_mended_by_a_slower_step_whose_first_window_misses_it():
    def uneven(calls):
        return calls // 4 * 5200

    assert leaks_of([(uneven, 0.012), (uneven, 0.031)], False) == [pytest.approx(1300, rel=0.1)] * 2
    assert leaks_of([(uneven, 0.012), (lambda _: 0, 0.031)], False)[1] == 0


def test_a_head_that_breaks_only_in_the_long_watch_for_leaks_is_a_regression():
    crashed, sound = Side(status="failed", reason="crashed"), Side(values=[0])
    rounds = (_with_leaks(paired([1.0] * 10), crashed, base) for base in (sound, crashed))
    assert [Rule(0.03).judge(TIMED, [one]).is_regression for one in rounds] == [True, False]


@pytest.mark.parametrize(
    ("rounds", "note"),
    [
        ([(1850, 0), (1850, 1800)], "a leak that the base has too"),
        ([(19, 0), (0, 0)], None),
        ([(1850, 0), (1850, 0)], "a leak is mended"),
        ([(0, 50), (0, 0)], None),
        ([(0, 50), (0, 60)], "a new leak"),
    ],
)
def test_a_change_in_a_leak_must_show_in_all_rounds(rounds, note):
    measured = [paired([1.0] * 10) for _ in rounds]
    for one, leaks in zip(measured, rounds, strict=True):
        one.base.leak, one.head.leak = leaks
    notes = leak_notes(Rule(0.03).judge(TIMED, measured))
    assert next(notes, ":").partition(":")[0] == (note or "")


@pytest.mark.parametrize("seed", range(20))
def test_only_a_steady_rise_is_growth(seed):
    draw = random.Random(seed)

    def rise(level):
        return rise_per_turn([level(turn) * draw.gauss(1, 0.02) for turn in range(250)])

    assert rise(lambda turn: 2 + 6e-4 * turn) == pytest.approx(3e-4, rel=0.25)
    assert rise(lambda turn: 1) == rise(lambda turn: 1 + 0.2 * (turn > 100)) == 0
    assert rise(lambda turn: 1 + min(turn, 60) / 300) == 0


def closest(seconds, habit, spread, case=TIMED):
    lane = SimulatedLane(lambda *_: seconds, spread, seed=0, cores={0})
    lane.habit = lambda target, call: habit(lane, call) if target == "head" else 1
    lane.is_own_work, lane.swing = True, 0
    return time_case(lane, case, "head", "base", Sampling(is_closest=True)), lane


@pytest.mark.parametrize("every", [100, 300])
def test_every_pair_of_the_closest_case_meets_a_stall(every):
    measured, _ = closest(0.012, lambda _, call: 1 if call % every else 1 + every / 10, 0.002)
    assert measured.ratios == pytest.approx([1.1] * len(measured.ratios), rel=0.02)


def test_what_a_job_does_once_is_not_followed_for_rare_calls():
    once = Case(replace(TIMED.benchmark, runs_once=True), ())
    lanes = [closest(0.03, lambda *_: 1, 0.002, case)[1] for case in (once, TIMED)]
    assert lanes[0].now < 300 * 0.03 < lanes[1].now / 2


def test_one_blow_of_the_host_does_not_make_every_pair_that_long():
    _, lane = closest(0.012, lambda lane, call: 10 if call == 9 and lane.now < 1 else 1, 0.002)
    assert lane.now < 3 * 300 * 2 * 0.012


def test_a_rise_that_the_first_run_only_hints_at_is_followed():
    measured, _ = closest(0.002, lambda _, call: 1 + 1.2e-4 * call, 0.02)
    assert measured.growth == pytest.approx(1.2e-4, rel=0.3)


def test_growth_is_named_with_what_a_long_job_would_pay():
    measured = replace(paired([1.02] * 10), typical=[1.02] * 10, growth=3e-5)
    (note,) = breakdown_notes(Rule(0.03).judge(TIMED, [measured]).breakdown)
    assert note == "the cost grows from call to call: at this rate, 4x after 100,000 calls"


@pytest.mark.parametrize(("visits", "ratio"), [((2500, 500), 4.75 / 4.15), ((510, 500), 1)])
def test_garbage_is_charged_where_the_sides_differ_in_it(visits, ratio):
    lane = SimulatedLane(lambda *_: 0.004, spread=0, seed=0, cores={0})
    lane.visits, lane.swing = dict(zip(("head", "base"), visits, strict=True)), 0
    measured = time_case(lane, TIMED, "head", "base", Sampling())
    assert measured.ratios == pytest.approx([ratio] * len(measured.ratios))


@pytest.mark.parametrize("seconds", [0.03, 0.15, 2])
def test_the_notes_of_the_watch_are_no_leak_of_a_slow_call(seconds):
    now = [0.0]

    def step():
        now[0] += seconds

    held = Held()
    try:
        held.grown()
        assert Watch(step, held.grown, lambda: now[0]).find_leak(True).bytes_per_call == 0
    finally:
        gc.unfreeze()


@pytest.mark.parametrize(("each", "leak"), [(100, 0), (1000, 1000)])
def test_the_little_that_a_few_slow_calls_settle_by_is_no_leak(each, leak):
    assert watch(lambda calls: each * calls, 0.15).find_leak(True).bytes_per_call == leak
