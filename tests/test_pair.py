"""The rounds of a pairing, and the lanes that share them, on a fake clock."""

import threading
from collections import Counter
from concurrent.futures import CancelledError, wait
from itertools import groupby

import pytest
from fakes import TIMED, benchmark
from msgspec.structs import replace
from simulated import BASE, HEAD, simulated_engine

from torchrec_asv.compare.noise_memory import NoiseMemory
from torchrec_asv.compare.pair import Pair
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.compare.sequential import Policy
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.console import warn_once
from torchrec_asv.core.records import Case

CALL = 2e-3


def compare(engine, cases, policy=Policy.GATE):
    pair = Pair(engine, Sampling(), BASE, HEAD)
    return {c.case.name: c.verdict for c in pair.compare(cases, Rule(0.03, len(cases)), policy)}


def rounds_of(engine, case):
    """The process pairs of each round, told apart by the interpreters that they ran in."""
    processes = (process for lane in engine.simulated for process in lane.processes)
    heads = Counter(generation for generation, *rest in processes if rest == ["head", case.name])
    return list(heads.values())


def by_round(*ratios):
    """The last ratio stays."""
    seen = {}

    def cost(lane, target, case):
        ratio = ratios[min(seen.setdefault(lane.generation, len(seen)), len(ratios) - 1)]
        return CALL * (ratio if target == "head" else 1)

    return cost


@pytest.mark.parametrize(
    ("policy", "ratios", "verdict", "rounds"),
    [
        (Policy.GATE, [1], "same", 1),
        (Policy.GATE, [0.5], "faster", 1),
        (Policy.GATE, [2, 2], "slower", 2),
        (Policy.GATE, [1.06] * 3, "slower", 3),
        (Policy.GATE, [1.027], "inconclusive", 2),
        (Policy.GATE, [1.08, 1], "same", 7),
        (Policy.GATE, [1.025, 1], "same", 2),
        (Policy.BLAME, [0.9] * 3, "faster", 3),
        (Policy.BLAME, [1.027], "inconclusive", 2),
        (Policy.BLAME, [1.1, 1], "same", 9),
        (Policy.BLAME, [2], "slower", 1),
        (Policy.BISECT, [1.1], "slower", 1),
        (Policy.ONCE, [1.028], "inconclusive", 1),
    ],
)
def test_each_round_starts_both_sides_afresh(policy, ratios, verdict, rounds):
    with simulated_engine(by_round(*ratios), spread=0.002) as engine:
        engine.simulated[0].swing = 0
        assert compare(engine, [TIMED], policy) == {TIMED.name: verdict}
        assert len(rounds_of(engine, TIMED)) == rounds


def test_a_crowded_machine_is_named_once(capsys):
    warn_once.cache_clear()
    with simulated_engine(by_round(0.93), spread=0.002) as engine:
        engine.simulated[0].waiting = 3
        assert compare(engine, [TIMED], Policy.BLAME) == {TIMED.name: "faster"}
    assert capsys.readouterr().err.count("too busy") == 1


@pytest.mark.parametrize(("ratio", "verdict"), [(1, "same"), (1.02, "slower")])
def test_a_threshold_of_one_percent_takes_more_rounds_and_the_estimate_narrows(ratio, verdict):
    with simulated_engine(by_round(ratio), spread=0.002) as engine:
        pair, estimates = Pair(engine, Sampling(), BASE, HEAD), []
        (found,) = pair.compare([TIMED], Rule(0.01), Policy.GATE, estimates.append)
        assert (found.verdict, len(rounds_of(engine, TIMED)) > 1) == (verdict, True)
    assert found.ratio.half_width < estimates[0].ratio.half_width / 2
    assert {item.verdict for item in estimates} == {"inconclusive"}


def test_the_luck_of_imports_raises_no_alarm_and_is_learnt(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(tmp_path))
    with simulated_engine(by_round(1), spread=0.002) as engine:
        (lane,) = engine.simulated
        lane.import_spread, lane.swing, verdicts = 0.012, 0, []
        for _ in range(40):
            lane.reimport()
            pair = Pair(engine, Sampling(), BASE, HEAD, noise=NoiseMemory("this machine"))
            verdicts += [c.verdict for c in pair.compare([TIMED], Rule(0.03), Policy.GATE)]
    assert not {"slower", "faster"} & set(verdicts)
    learnt, other = (NoiseMemory(name).of(TIMED) for name in ("this machine", "another"))
    assert learnt.round.size > 2 * other.round.size and learnt.couple.size < other.couple.size


def test_several_lanes_give_each_case_its_own_verdict():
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
    assert all(len(rounds_of(engine, c)) >= 3 for c in cases if truths[c.name] == 1.1)


@pytest.mark.parametrize(("ratio", "is_vague"), [(0.9, False), (2, True)])
def test_a_change_that_is_cut_short_is_not_believed_and_a_slowdown_stays_a_doubt(ratio, is_vague):
    with simulated_engine(by_round(ratio), spread=0.002) as engine:
        pair, estimates = Pair(engine, Sampling(), BASE, HEAD), []
        list(pair.compare([TIMED], Rule(0.03), Policy.GATE, estimates.append))
    assert (estimates[-1].verdict, estimates[-1].is_vague) == ("inconclusive", is_vague)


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
    # Each of its jobs starts two pairs of processes.
    assert {len(list(run)) % 4 for name, run in groupby(order) if name == ranked.name} == {0}


def test_cases_with_ranks_do_not_take_turns_with_the_others_which_would_leave_lanes_idle():
    ranked, order = Case(replace(benchmark("a.A.time_ranks"), all_cores=True), ()), []

    def cost(lane, target, case):
        order.append(case.name)
        return CALL * (1.1 if target == "head" else 1)

    with simulated_engine(cost, lanes=2) as engine:
        compare(engine, [TIMED, ranked])
    assert [name for name, _ in groupby(order)] == [TIMED.name, ranked.name]


def test_closing_wakes_whoever_waits_for_a_job_that_never_started():
    with simulated_engine(by_round(1)) as engine:
        is_interrupted = threading.Event()
        engine.simulated[0].interrupt = is_interrupted.set
        engine.submit(lambda lane: is_interrupted.wait())
        queued = engine.submit(lambda lane: "ran")
    assert wait([queued], timeout=0).done == {queued}
    assert isinstance(queued.exception(), CancelledError)
