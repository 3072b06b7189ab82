"""How one case is paired, on a fake clock."""

import os

import pytest
from fakes import TIMED
from simulated import Named, SimulatedLane

from torchrec_asv.compare.noise import MODEL, Spread
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.compare.timed_pairs import time_case
from torchrec_asv.core.records import Manner
from torchrec_asv.measure.row_jobs import _time_single_calls
from torchrec_asv.measure.rows import Figures, Method
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.worker.runtime.clocks import CoreTimes, core_times, undelayed


def time_on(seconds, is_own_work):
    def cost(lane, target, case):
        return seconds * (1.05 if target == "head" else 1)

    lane = SimulatedLane(cost, spread=0.002, seed=0, cores={0})
    lane.is_own_work = is_own_work
    return time_case(lane, TIMED, "head", "base", Sampling()), lane


@pytest.mark.parametrize("seconds", [0.05, 0.3, 2])
def test_long_calls_run_at_once_so_that_the_host_cannot_change_between_them(seconds):
    measured, _ = time_on(seconds, is_own_work=True)
    assert len(measured.ratios) >= 4
    assert measured.ratios == pytest.approx([1.05] * len(measured.ratios), rel=0.015)


@pytest.mark.parametrize(("seconds", "is_own_work"), [(0.002, True), (0.3, False)])
def test_short_calls_and_those_that_wait_take_turns(seconds, is_own_work):
    measured, lane = time_on(seconds, is_own_work)
    assert len(measured.ratios) >= 4
    assert not lane.begun


@pytest.mark.parametrize(
    ("spread", "is_long", "calls"), [(0.005, False, 1), (0.05, False, 5), (0.05, True, 1)]
)
def test_only_the_short_runs_of_a_noisy_case_get_longer_slices(spread, is_long, calls):
    lane = SimulatedLane(lambda *_: 0.002, spread=0, seed=0, cores={0})
    noise = MODEL.unknown._replace(couple=Spread(spread, 6))
    sampling = Sampling(noise=noise, manner=Manner(is_long=is_long))
    assert time_case(lane, TIMED, "head", "base", sampling).number == calls


def seconds_of_a_pair(spread):
    lane = SimulatedLane(lambda *_: 0.002, spread=0, seed=0, cores={0})
    noise = MODEL.unknown._replace(couple=Spread(spread, 6))
    time_case(lane, TIMED, "head", "base", Sampling(2, 2, noise=noise, manner=Manner()))
    return lane.now / 2


def test_the_runs_of_a_noisy_case_last_longer_up_to_a_limit():
    seconds = [seconds_of_a_pair(spread) for spread in (0.005, 0.015 * 2**0.5, 0.05, 0.5)]
    assert seconds == pytest.approx([0.06, 0.3, 0.6, 0.6], abs=0.01)


def test_a_noisy_case_that_is_never_warmed_up_keeps_one_call_in_a_slice():
    lane = SimulatedLane(lambda *_: 0.002, spread=0, seed=0, cores={0})
    lane.runs_apart = True
    sampling = Sampling(noise=MODEL.unknown._replace(couple=Spread(0.05, 6)), manner=Manner())
    assert time_case(lane, TIMED, "head", "base", sampling).number == 1


def test_calls_on_flushed_caches_take_turns_however_long_they_are():
    lane = SimulatedLane(lambda *_: 0.3, spread=0.002, seed=0, cores={0})
    lane.is_own_work = True
    assert len(time_case(lane, TIMED, "head", "base", Sampling(flush=True)).ratios) >= 4
    assert set(lane.flushed) == {True}
    assert not lane.begun


def test_a_couple_times_one_collection_and_its_second_pair_follows_the_host():
    def cost(lane, target, case):
        pair = (len(lane.processes) - 1) // 2
        return 0.008 if pair % 2 else 0.004

    lane = SimulatedLane(cost, spread=0, seed=0, cores={0})
    lane.visits, lane.swing = {"head": 2500, "base": 500}, 0
    measured = time_case(lane, TIMED, "head", "base", Sampling(min_pairs=4, max_pairs=4))
    assert measured.head.values == pytest.approx([0.00475, 0.0095] * 2)
    assert measured.base.values == pytest.approx([0.00415, 0.0083] * 2)
    assert lane.collections == 2


@pytest.mark.parametrize(
    ("wall", "cpu", "queued", "idle", "stolen", "own"),
    [(4, 3, 0, 0, 1, 3), (8, 3, 4, 0, 2, 3), (6, 3, 0, 2, 1, 5), (4, 0, 0, 0, 1, 4)],
    ids=["computing", "beside a rival", "sleeping too", "sleeping beside a rival"],
)
def test_what_the_host_stole_is_no_waiting(wall, cpu, queued, idle, stolen, own):
    assert undelayed(wall, cpu, queued, CoreTimes(idle, stolen)) == own


def test_only_our_own_cores_are_counted():
    ours = os.sched_getaffinity(0)
    rows = [f"cpu{core} 1 2 3 100 200 6 7 50 0 0" for core in (*ours, "", max(ours) + 1)]
    assert core_times("\n".join([*rows, "ctxt 9"])) == (3 * len(ours), len(ours) / 2)


def test_measure_blames_the_side_that_failed_though_both_hold_the_same_tree():
    first, second = Named("one tree"), Named("one tree")

    def cost(lane, target, case):
        if target is second:
            raise CaseError("failed", "killed")
        return 0.001

    sides = [(first, Figures()), (second, Figures())]
    method = Method(iterations=3)
    _time_single_calls(SimulatedLane(cost, 0, 0, set()), TIMED, sides, False, method)
    assert [(side.status, len(side.seconds)) for _, side in sides] == [("ok", 3), ("failed", 0)]
