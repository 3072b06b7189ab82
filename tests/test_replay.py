"""The error rates of the sequential test, on real pairs that were taken idle and under load."""

from dataclasses import replace

import pytest
from replay import RECORDED, replay

from torchrec_asv.compare.noise import MODEL

RUNS = 500
# A host four times as noisy as the recorded one, on which nothing has been learnt.
STRANGE_HOST = {"louder": 4, "learns": False}


def alarms(found):
    return found["slower"] + found["faster"]


def test_the_recording_has_unchanged_and_planted_pairs_under_both_loads():
    kinds = {(row["load"], bool(row["plant"])) for row in RECORDED}
    assert kinds == {(load, plant) for load in ("idle", "bursty") for plant in (False, True)}


@pytest.mark.parametrize("learns", [True, False])
def test_unchanged_code_is_the_same_after_a_few_couples(learns):
    found = replay(2 * RUNS, learns=learns)
    assert alarms(found) == 0
    assert found["same"] > 0.99 and found["couples"] < 2.5
    assert found["covered"] > 0.95


def test_a_planted_five_percent_is_caught_at_its_size():
    found = replay(RUNS, plant=0.05)
    assert found["slower"] == 1
    assert found["covered"] > 0.9


def test_a_change_at_the_threshold_is_seldom_the_same_and_half_of_it_is_no_alarm():
    assert replay(RUNS, change=0.03)["same"] < 0.05
    assert replay(RUNS, change=0.04)["slower"] > 0.97
    assert replay(RUNS, change=0.015)["slower"] < 0.01


def test_a_threshold_of_one_percent_takes_more_couples_and_holds_its_rates():
    unchanged = replay(RUNS, threshold=0.01)
    assert alarms(unchanged) < 0.01 and unchanged["vague"] < 0.02 and unchanged["couples"] > 5
    assert replay(RUNS, threshold=0.01, change=0.02)["slower"] > 0.98


def test_a_noisy_host_raises_few_alarms_and_fewer_once_its_noise_is_learnt():
    strange, known = replay(2 * RUNS, **STRANGE_HOST), replay(2 * RUNS, louder=4)
    assert known["slower"] < 0.01 and known["vague"] < 0.02
    assert alarms(known) < alarms(strange) and strange["slower"] < 0.02


def test_noise_that_was_learnt_in_a_quiet_hour_does_not_mislead_in_a_loud_one():
    assert replay(RUNS, louder=4, learnt_at=1)["slower"] < 0.02


@pytest.mark.parametrize(
    ("device", "how"),
    [({"rounds_for_a_change": 1}, {"luck": 0.13}), ({"looks": 1}, {"louder": 4, "learnt_at": 1})],
    ids=["several rounds", "a wider interval for each look"],
)
def test_the_rates_are_worse_without_each_device(device, how):
    without = replay(RUNS, model=replace(MODEL, **device), **how)
    assert alarms(replay(RUNS, **how)) < alarms(without)


def test_an_import_with_freak_luck_raises_no_alarm():
    assert alarms(replay(RUNS, luck=0.13)) < 0.005
