"""The rounds of a pairing, and the lanes that share them, on a fake clock."""

import threading
from collections import Counter
from concurrent.futures import CancelledError, wait

import pytest
from fakes import TIMED, benchmark
from msgspec.structs import replace
from simulated import simulated_engine

from torchrec_asv.analysis.rules import Policy, Rule
from torchrec_asv.core.console import warn_once
from torchrec_asv.core.records import Case
from torchrec_asv.engine.options import Sampling
from torchrec_asv.engine.pair import Extras, Pair

CALL = 2e-3


def compare(engine, cases, policy=Policy.GATE):
    pair = Pair(engine, Sampling(), "base", "head")
    return {c.case.name: c.verdict for c in pair.compare(cases, Rule(0.03, len(cases)), policy)}


def rounds_of(engine, case):
    """The process pairs of each round, told apart by the interpreters that they ran in."""
    processes = (process for lane in engine.simulated for process in lane.processes)
    heads = Counter(generation for generation, *rest in processes if rest == ["head", case.name])
    return list(heads.values())


def by_round(*ratios):
    seen = {}

    def cost(lane, target, case):
        ratio = ratios[seen.setdefault(lane.generation, len(seen))]
        return CALL * (ratio if target == "head" else 1)

    return cost


@pytest.mark.parametrize(
    ("policy", "ratios", "verdict", "rounds"),
    [
        (Policy.GATE, [1], "same", 1),
        (Policy.GATE, [0.5], "faster", 1),
        (Policy.GATE, [2, 2], "slower", 2),
        (Policy.GATE, [1.06] * 3, "slower", 3),
        (Policy.GATE, [1.028] * 6, "inconclusive", 6),
        (Policy.GATE, [1.08, *[1] * 5], "inconclusive", 6),
        (Policy.GATE, [1.025, 1, 1], "same", 3),
        (Policy.BLAME, [0.9] * 3, "faster", 3),
        (Policy.BLAME, [1.028] * 3, "inconclusive", 3),
        (Policy.BLAME, [1.1, 1], "inconclusive", 2),
        (Policy.BLAME, [2], "slower", 1),
        (Policy.BISECT, [1.1], "slower", 1),
        (Policy.ONCE, [1.028], "inconclusive", 1),
    ],
)
def test_each_round_starts_both_sides_afresh(policy, ratios, verdict, rounds):
    with simulated_engine(by_round(*ratios), spread=0.002) as engine:
        assert compare(engine, [TIMED], policy) == {TIMED.name: verdict}
        assert len(rounds_of(engine, TIMED)) == rounds


def test_a_crowded_machine_is_named_and_a_small_change_takes_more_rounds_there(capsys):
    warn_once.cache_clear()
    with simulated_engine(by_round(*[0.93] * 5), spread=0.002) as engine:
        engine.simulated[0].waiting = 3
        assert compare(engine, [TIMED], Policy.BLAME) == {TIMED.name: "faster"}
        assert len(rounds_of(engine, TIMED)) == 5
    assert capsys.readouterr().err.count("too busy") == 1


@pytest.mark.parametrize(("ratio", "verdict"), [(1, "same"), (1.02, "slower")])
def test_a_threshold_of_one_percent_takes_more_rounds_and_says_so(capsys, ratio, verdict):
    with simulated_engine(by_round(*[ratio] * 30), spread=0.002) as engine:
        pair = Pair(engine, Sampling(), "base", "head")
        (found,) = pair.compare([TIMED], Rule(0.01), Policy.GATE)
        assert (found.verdict, len(rounds_of(engine, TIMED)) > 1) == (verdict, True)
    assert "still open at 1%: 1. About" in capsys.readouterr().err


def test_several_lanes_give_each_case_its_own_verdict_and_share_their_restarts():
    truths = {f"a.A.time_{index}": (1, 1.1, 0.5)[index % 3] for index in range(12)}
    cases = [Case(benchmark(name), ()) for name in truths]
    together, met = threading.Barrier(4), set()

    def cost(lane, target, case):
        if lane not in met:
            met.add(lane)
            together.wait(timeout=30)  # Breaks, unless all four are at work at once.
        return CALL * (truths[case.name] if target == "head" else 1)

    with simulated_engine(cost, lanes=4) as engine:
        verdicts = compare(engine, cases)
    assert verdicts == {n: {1: "same", 1.1: "slower", 0.5: "faster"}[t] for n, t in truths.items()}
    assert [len(rounds_of(engine, case)) for case in cases] == [1, 3, 1] * 4
    for lane in engine.simulated:
        assert len({generation for generation, *_ in lane.processes}) <= 3


@pytest.mark.parametrize(("seconds", "fitting"), [(0, 0), (0.1, 1), (1000, 5)])
def test_extras_start_while_time_is_left_and_the_others_always(seconds, fitting):
    cases = [Case(benchmark(f"a.A.time_{index}"), ()) for index in range(5)]
    extras = Extras({case.name for case in cases}, Rule(0.03, 5), seconds)
    with simulated_engine(lambda lane, target, case: CALL * (1 + (target == "head"))) as engine:
        pair = Pair(engine, Sampling(), "base", "head")
        found = list(pair.compare([*cases, TIMED], Rule(0.03), Policy.GATE, extras))
        assert [item.case for item in found] == [*cases[:fitting], TIMED]
        # What was started is also confirmed.
        assert {len(rounds_of(engine, item.case)) for item in found} == {2}


def test_an_unclear_extra_gets_no_further_round_once_the_time_is_up():
    extras = Extras({TIMED.name}, Rule(0.03), 0.1)
    with simulated_engine(by_round(1.028), spread=0.002) as engine:
        pair = Pair(engine, Sampling(), "base", "head")
        (found,) = pair.compare([TIMED], Rule(0.03), Policy.GATE, extras)
        assert (found.verdict, rounds_of(engine, TIMED)) == ("inconclusive", [10])


@pytest.mark.parametrize(("ratio", "verdict"), [(0.9, "inconclusive"), (0.5, "faster")])
def test_a_small_gain_is_not_believed_after_the_one_round_that_had_time(ratio, verdict):
    extras = Extras({TIMED.name}, Rule(0.03), 0.1)
    with simulated_engine(by_round(ratio), spread=0.002) as engine:
        pair = Pair(engine, Sampling(), "base", "head")
        (found,) = pair.compare([TIMED], Rule(0.03), Policy.GATE, extras)
    assert (found.verdict, found.is_vague) == (verdict, False)


def test_a_case_with_ranks_has_every_lane_to_itself():
    ranked = Case(replace(benchmark("a.A.time_ranks"), all_cores=True), ())
    cases = [Case(benchmark(f"a.A.time_{index}"), ()) for index in range(8)]
    order = []

    def cost(lane, target, case):
        order.append(case.name)
        threading.Event().wait(1e-4)  # Lets any other lane run.
        return CALL

    with simulated_engine(cost, lanes=3) as engine:
        assert set(compare(engine, [*cases[:4], ranked, *cases[4:]]).values()) == {"same"}
    first = order.index(ranked.name)
    assert set(order[first : first + order.count(ranked.name)]) == {ranked.name}


def test_closing_wakes_whoever_waits_for_a_job_that_never_started():
    with simulated_engine(by_round(1)) as engine:
        is_interrupted = threading.Event()
        engine.simulated[0].interrupt = is_interrupted.set
        engine.submit(lambda lane: is_interrupted.wait())
        queued = engine.submit(lambda lane: "ran")
    assert wait([queued], timeout=0).done == {queued}
    assert isinstance(queued.exception(), CancelledError)
