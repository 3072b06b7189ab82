import itertools
import math
import random
from statistics import fmean

import pytest
from fakes import EPOCH, TIMED, benchmark, commit, paired, reading
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrec_asv.compare.estimate import estimate, estimate_ratio, student_margin
from torchrec_asv.compare.noise import MODEL, Noise, Spread
from torchrec_asv.compare.sampling import Sample, Sampling, sample_adaptively, take_turns
from torchrec_asv.compare.sequential import Policy, goes_on
from torchrec_asv.compare.verdict_rule import PAIRINGS_IN_A_SEARCH, Rule
from torchrec_asv.core.explanation_records import Habits
from torchrec_asv.core.finding_records import Span
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import Case, Machine, Measurement, Side
from torchrec_asv.explain.breakdown import break_down
from torchrec_asv.findings.steps import suggested_steps
from torchrec_asv.results.series import History, Line, Series

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
samples = st.lists(st.floats(1e-3, 1e3), min_size=10, max_size=30)


class Host:
    """A fake clock, on a machine whose speed is a function of time."""

    def __init__(self, slowness):
        self.now = 0.0
        self.slowness = slowness

    def __call__(self):
        return self.now

    def side(self, cost):
        def take_slice():
            spent = cost * self.slowness(self.now)
            self.now += spent
            return spent, spent

        return take_slice


def noisy(draw, truth, spread, count=10):
    return [truth * math.exp(draw.gauss(0, spread)) for _ in range(count)]


@seeded
@given(st.floats(0.3, 3), st.floats(0.02, 1), st.floats(0, 1))
def test_the_ratio_holds_while_the_clock_swings_2x(truth, period, phase):
    host = Host(lambda now: 1 + int(now / period + phase) % 2)
    sample = take_turns([host.side(truth * 5e-4), host.side(5e-4)], Sampling(), host)
    assert sample.typical == pytest.approx(truth, rel=0.005)


def test_a_steady_drift_favours_neither_side():
    for _ in range(10):
        host = Host(lambda now: 1 + 20 * now)
        sample = take_turns([host.side(1e-3), host.side(1e-3)], Sampling(), host)
        assert sample.typical == pytest.approx(1, abs=0.003)


def test_a_noisy_pair_gets_more_turns_and_a_slow_call_only_one():
    def seconds_spent(spread, cost):
        draw = random.Random(0)
        host = Host(lambda now: math.exp(draw.gauss(0, spread)))
        take_turns([host.side(cost), host.side(cost)], Sampling(), host)
        return host.now

    quiet_and_noisy = seconds_spent(0.001, 1e-3), seconds_spent(0.2, 1e-3)
    assert quiet_and_noisy == pytest.approx(Sampling().seconds_per_pair, rel=0.05)
    assert seconds_spent(0, 2) == 4


def adaptive(draw, truth, spread, **options):
    def take_sample(index):
        return Sample([*noisy(draw, truth, spread, 1), 1], [1, 1])

    return [s.ratio for s in sample_adaptively(take_sample, Sampling(**options), lambda: 0)]


def test_the_number_of_pairs_follows_the_spread_and_not_the_effect():
    counts = {
        (truth, spread): len(adaptive(random.Random(1), truth, spread, noise=known(spread)))
        for truth in (1, 1.5)
        for spread in (0.002, 0.1)
    }
    assert counts == {(1, 0.002): 4, (1.5, 0.002): 4, (1, 0.1): 30, (1.5, 0.1): 30}


def known(spread_of_pairs):
    return Noise(Spread(spread_of_pairs / math.sqrt(2), MODEL.memory), Spread(0, MODEL.memory))


@pytest.mark.parametrize("spread", [0.005, 0.02, 0.1])
def test_intervals_cover_the_truth_after_adaptive_stopping(spread):
    draw, noise = random.Random(2), known(spread)
    intervals = [estimate(adaptive(draw, 1.2, spread, noise=noise), noise) for _ in range(600)]
    assert 0.91 <= fmean(item.low <= 1.2 <= item.high for item in intervals) <= 0.99


def test_a_round_weighs_by_its_luck_and_not_by_its_size():
    quiet = Noise(Spread(1e-4, 6), Spread(0.01, 6))
    assert estimate_ratio([1.1] * 30, [1] * 4, noise=quiet).value == pytest.approx(
        1.1**0.5, rel=1e-3
    )


def test_the_advantage_of_starting_second_is_no_noise():
    assert estimate([1.02, 1 / 1.02] * 5) == estimate([1.0] * 10)


@seeded
@given(samples, st.floats(0.01, 100))
def test_an_estimate_scales_and_inverts_with_its_samples(values, factor):
    plain = estimate(values)
    assert plain.low <= plain.value <= plain.high
    assert estimate([factor * value for value in values]).low == pytest.approx(factor * plain.low)
    assert estimate([1 / value for value in values]).high == pytest.approx(1 / plain.low)


def test_one_wild_pair_raises_no_alarm():
    ratios = [*noisy(random.Random(3), 1, 0.005, 9), 50]
    assert Rule(0.03).judge(TIMED, [paired(ratios)]).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((1.05, 1.03, 1.07), "slower"),
        ((0.95, 0.93, 0.97), "faster"),
        ((1.01, 0.99, 1.029), "same"),
        ((1.00, 0.96, 1.04), "inconclusive"),
        ((1.20, 1.00, 1.44), "inconclusive"),
        ((1.025, 1.02, 1.031), "inconclusive"),
    ],
)
def test_verdicts(interval, verdict):
    assert Rule(0.03).verdict(Interval(*interval)) == verdict


def test_many_noisy_cases_raise_no_false_alarm():
    draw = random.Random(4)
    runs = (
        [Rule(0.03, 16).judge(TIMED, [paired(noisy(draw, 1, 0.05))]).verdict for _ in range(16)]
        for _ in range(100)
    )
    assert sum("slower" in verdicts for verdicts in runs) <= 2


def test_a_regression_that_fresh_interpreters_lack_is_not_believed():
    first, second = paired([1.3, 1.301] * 15), paired([1.0, 1.001] * 5)
    assert Rule(0.03, 1).judge(TIMED, [first]).verdict == "slower"
    assert Rule(0.03, 1).judge(TIMED, [first, second]).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("before", "after", "verdict"), [(8, 16, "slower"), (16, 16.004, "same"), (1, 1, "same")]
)
def test_memory_verdicts(before, after, verdict):
    sides = [Side(values=[size * 2**20] * 3) for size in (after, before)]
    case = Case(benchmark(metric="memory"), ())
    assert Rule(0.03, 1).judge(case, [Measurement(head=sides[0], base=sides[1])]).verdict == verdict


@pytest.mark.parametrize(("others", "verdict"), [(1.02, "inconclusive"), (1.045, "slower")])
def test_one_lucky_round_does_not_make_a_change(others, verdict):
    rounds = [paired([ratio, ratio * 1.001] * 5) for ratio in (1.08, *[others] * 5)]
    assert Rule(0.03).judge(TIMED, rounds).verdict == verdict


@pytest.mark.parametrize(
    ("leaks", "leak", "is_regression"),
    [
        ([(0, 0)], None, False),
        ([(0, 900), (0, 1000)], (0, 900), True),
        ([(0, 900), (0, 0)], None, False),
        ([(800, 900)], (800, 900), False),
        ([(800, 0)], (800, 0), False),
    ],
)
def test_only_a_leak_that_is_new_in_every_round_is_a_regression(leaks, leak, is_regression):
    rounds = [paired([1, 1.001] * 5) for _ in leaks]
    for measured, (before, after) in zip(rounds, leaks, strict=True):
        measured.base.leak, measured.head.leak = before, after
    found = Rule(0.03).judge(TIMED, rounds)
    assert (found.verdict, found.leak, found.is_regression) == ("same", leak, is_regression)


@pytest.mark.parametrize("policy", [Policy.GATE, Policy.BLAME])
@pytest.mark.parametrize(
    ("heads", "verdict", "rounds"),
    [([44.3, 42.1], "inconclusive", 2), ([44.3] * 3, "slower", 3), ([84.2] * 2, "slower", None)],
)
def test_a_small_change_of_a_tracked_value_must_recur(policy, heads, verdict, rounds):
    case, rule, taken = Case(benchmark("a.A.track_it", metric="track"), ()), Rule(0.03), []
    for head in heads:
        taken.append(Measurement(base=Side(values=[42.1]), head=Side(values=[head])))
        if not goes_on(rule, policy, found := rule.judge(case, taken), taken):
            break
    assert (found.verdict, len(taken)) == (verdict, rounds or 1 + (policy is Policy.GATE))


def test_readings_suggest_steps_unless_settled_or_unpaired():
    rule = Rule(0.03)

    def steps(spans=(), **fields):
        series = Series(TIMED, Line(Machine("Xeon", "Xeon", "x86_64"), EPOCH), spans=list(spans))
        history = History([commit(index) for index in range(5)], [series])
        series.add(
            {at: reading(TIMED, value, **fields) for at, value in {0: 1, 1: 2, 4: 1}.items()}
        )
        found = suggested_steps(history, series, rule, rule.is_step)
        return [(stretch[-1], change.kind, change.confirmed) for change, stretch in found]

    assert steps() == [(1, "commit", False), (4, "range", False)]
    settled = Span(TIMED.name, "v1", 0.03, commit(1).id, commit(4).id)
    assert steps([settled]) == [(1, "commit", False)]
    assert steps(paired=False) == []


@pytest.mark.parametrize(
    ("after", "is_paired", "is_shown"),
    [(1.02, False, False), (1.04, True, False), (1.1, True, True)],
)
def test_a_step_too_small_to_show_is_still_paired_directly(after, is_paired, is_shown):
    step = reading(TIMED, 1, low=0.99, high=1.01), reading(TIMED, after), "time"
    rule = Rule(0.03, comparisons=5000)
    assert (rule.is_worth_pairing(*step), rule.is_step(*step)) == (is_paired, is_shown)


def test_the_more_readings_are_compared_the_clearer_a_step_must_be():
    step = reading(TIMED, 1, low=0.99, high=1.01), reading(TIMED, 1.04), "time"
    assert [Rule(0.03, count).is_step(*step) for count in (1, 5000)] == [True, False]
    assert Rule(0.03, PAIRINGS_IN_A_SEARCH).confidence == 0.995


@pytest.mark.parametrize(
    ("confidence", "freedom", "margin"),
    [(0.95, 1, 12.706), (0.95, 7, 2.365), (0.995, 23, 3.104), (0.999, 120, 3.373)],
)
def test_students_margin_is_that_of_the_tables(confidence, freedom, margin):
    assert student_margin(confidence, freedom) == pytest.approx(margin, abs=5e-4)


@pytest.mark.parametrize(
    ("faults", "why"), [((2, 3), []), ((0, 2), ["page_faults"]), ((900, 1500), ["page_faults"])]
)
def test_time_in_the_kernel_is_put_down_to_page_faults_only_if_they_rose(faults, why):
    def habits(kernel, count):
        return Habits(shares={"page_faults": kernel}, faults=count)

    assert break_down(2, 2, (habits(0.01, faults[0]), habits(0.4, faults[1])), 0.03).why == why


def test_a_side_that_runs_alone_shows_its_rare_calls_too():
    costs = itertools.cycle([1e-3] * 49 + [51e-3])
    clock = itertools.count().__next__
    sample = take_turns([lambda: [next(costs)] * 2], Sampling(seconds_per_pair=(100, 100)), clock)
    assert sample.ratio / sample.typical == pytest.approx(2)


def test_a_round_keeps_to_the_most_pairs():
    taken = sample_adaptively(lambda i: Sample([1 + i, 1], [1, 1]), Sampling(max_pairs=11), int)
    assert len(taken) == 10
