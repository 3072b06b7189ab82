"""The sweep's search, on histories whose costs are made up and so known."""

from dataclasses import replace
from itertools import accumulate
from operator import mul

import pytest
from fakes import TIMED, benchmark, commit, paired, reading
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrec_asv.compare.readings import value_of
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.records import Case, Measurement, Side
from torchrec_asv.findings.steps import Step, standing
from torchrec_asv.timeline.search import Search
from torchrec_asv.timeline.walk import find_creep, walk


class KnownCosts:
    """A cost of None cannot run. `edits` are the commits that touch what the case reaches."""

    case, rule = TIMED, Rule(0.03)

    def __init__(self, costs, edits=()):
        self.commits = [commit(index) for index in range(len(costs))]
        self.costs = {item.id: cost for item, cost in zip(self.commits, costs, strict=True)}
        self.edits = sorted(edits)
        self.measured = set()
        self.branch = []

    def reading(self, at):
        self.measured.add(at.id)
        if side := self.obstacle(at):
            return reading(
                TIMED, None, status="failed", reason=side.reason, transient=side.transient
            )
        return reading(TIMED, self.costs[at.id])

    def obstacle(self, at):
        return None if self.costs[at.id] else Side(status="failed", reason="it is broken")

    def compare(self, base, head, policy):
        if side := self.obstacle(head):
            return self.rule.judge(TIMED, [Measurement(head=side, base=Side(values=[1]))])
        ratio = self.costs[head.id] / self.costs[base.id]
        return self.rule.judge(TIMED, [paired([ratio, ratio * 1.0001] * 5)])

    def explain(self, base, head, comparison):
        pass

    def merged_lines(self, merge):
        return [self.branch]

    def is_brought_in(self, commit_id, merge):
        return True

    def next_candidate(self, commits, start, end):
        return next((index for index in self.edits if start < index <= end), end)


class KnownPeaks(KnownCosts):
    case, pairings = Case(benchmark("a.A.peakmem_x", "memory"), ()), 0

    def reading(self, at):
        found = reading(self.case, self.costs[at.id])
        peak = value_of("memory", Side(values=[found.value]))
        found.low, found.high = peak.low, peak.high
        return found

    def compare(self, base, head, policy):
        self.pairings += 1
        before, after = (Side(values=[self.costs[at.id]]) for at in (base, head))
        return self.rule.judge(self.case, [Measurement(head=after, base=before)])


def number(commit_id):
    return int(commit_id[:8])


def sweep(probe):
    hops = list(walk(Search(probe, probe.commits), 0, len(probe.commits) - 1))
    assert [hop.low for hop in hops] == [0] + [hop.high for hop in hops[:-1]]
    return [change for hop in hops for change in hop.changes]


def places(changes):
    return [
        ("failure" if c.is_failure else c.kind, number(c.since), number(c.commit)) for c in changes
    ]


def with_steps(length, steps):
    return list(accumulate((steps.get(index, 1) for index in range(length)), mul))


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.dictionaries(st.integers(1, 999), st.sampled_from([0.5, 0.9, 1.1, 2]), max_size=8),
    st.sets(st.integers(1, 999), max_size=8),
)
def test_every_step_in_reached_code_is_pinned_with_few_measurements(steps, harmless):
    probe = KnownCosts(with_steps(1000, steps), {*steps, *harmless})
    assert places(sweep(probe)) == [("commit", at - 1, at) for at in sorted(steps)]
    assert len(probe.measured) <= 2 + 2 * len(steps) + len(harmless)


def test_a_step_that_no_edit_foretells_is_bisected():
    probe = KnownCosts(with_steps(1000, {333: 1.5, 700: 2}), edits=[700])
    assert places(sweep(probe)) == [("commit", 332, 333), ("commit", 699, 700)]
    assert len(probe.measured) < 16


def test_a_step_among_broken_commits_is_a_range_with_the_reason():
    (change,) = sweep(KnownCosts([1] * 40 + [None] * 5 + [2] * 40))
    assert places([change]) == [("range", 39, 45)]
    assert "it is broken" in change.reason


def test_broken_commits_hide_nothing_around_them():
    costs = [None] * 300 + [1] * 10 + [2] * 10 + [None] * 3 + [2] * 5 + [4] * 5 + [None] * 9
    probe = KnownCosts(costs, edits=[310, 321, 328])
    steps = [("commit", 309, 310), ("failure", 319, 320), ("commit", 327, 328)]
    assert places(sweep(probe)) == [*steps, ("failure", 332, 333)]


def test_creep_is_reported_without_blaming_a_commit():
    probe = KnownCosts([1.01**index for index in range(20)], edits=range(20))
    assert sweep(probe) == []
    (change,) = find_creep(Search(probe, probe.commits), range(20))
    assert places([change]) == [("creep", 0, 19)]
    assert 1.2 < change.ratio < 1.22


def test_a_step_that_noisy_readings_hid_is_found_where_another_case_changed():
    probe = KnownCosts(with_steps(20, {7: 1.2}))
    probe.reading = lambda at: reading(TIMED, 1 + number(at.id) ** 2 / 2000)
    search = Search(probe, probe.commits)
    assert places(find_creep(search, range(20))) == [("creep", 0, 19)]
    assert places(find_creep(search, range(20), suspects=[3, 7])) == [("commit", 6, 7)]


@pytest.mark.parametrize("find", [Search.narrow, lambda s, *ends: find_creep(s, range(9), [3])])
def test_a_step_that_stays_undecided_is_no_creep_and_its_commit_can_replace_it(find):
    probe = KnownCosts(with_steps(9, {3: 1.04}))
    sure = probe.compare

    def compare(base, head, policy):
        is_part = number(base.id) < 3 <= number(head.id) < 8
        vague = probe.rule.judge(TIMED, [paired([1.01, 1.05] * 5)])
        return vague if is_part else sure(base, head, policy)

    probe.compare = compare
    (wide,) = find(Search(probe, probe.commits), 0, 8)
    assert (places([wide]), "could not be decided" in wide.reason) == ([("range", 0, 8)], True)
    probe.compare = sure
    (close,) = find(Search(probe, probe.commits), 0, 8)
    steps = [Step(wide, range(1, 9)), Step(close, range(3, 4))]
    assert places(step.change for step in standing(steps, probe.rule)) == [("commit", 2, 3)]


@pytest.mark.parametrize(
    ("ratios", "is_decided"), [([1, 1.001], True), ([0.2, 20], False)], ids=["same", "too noisy"]
)
def test_readings_that_only_may_differ_cost_one_pairing(ratios, is_decided):
    probe, pairings = KnownCosts([1] * 9 + [1.02], edits=[9]), []
    probe.compare = lambda *ends: (
        pairings.append(ends) or probe.rule.judge(TIMED, [paired(ratios * 5)])
    )
    search = Search(probe, probe.commits)
    assert [hop.changes for hop in walk(search, 0, 9)] == [()]
    assert (len(pairings), len(probe.measured), search.is_decided(0, 9)) == (1, 2, is_decided)


def test_a_step_whose_readings_only_may_differ_is_pinned():
    probe = KnownCosts([1] * 9 + [1.05], edits=[9])
    probe.reading = lambda at: reading(TIMED, 1.02 if number(at.id) == 9 else 1)
    assert places(sweep(probe)) == [("commit", 8, 9)]


@pytest.mark.parametrize("ratios", [[0.2, 20], [1.01, 1.04]])
def test_a_pairing_that_cannot_tell_settles_nothing(ratios):
    probe = KnownCosts([1, 1, 2])
    probe.compare = lambda *_: probe.rule.judge(TIMED, [paired(ratios * 5)])
    search = Search(probe, probe.commits)
    assert search.narrow(1, 2) == []
    assert (search.is_decided(0, 1), search.is_decided(0, 2)) == (True, False)


@pytest.mark.parametrize(
    ("after", "pairings", "found"), [(4.37e6, 0, []), (4.55e6, 1, []), (5e6, 1, [("commit", 0, 1)])]
)
def test_a_small_peak_is_settled_though_it_is_never_sure_to_be_the_same(after, pairings, found):
    probe = KnownPeaks([4.35e6, after])
    search = Search(probe, probe.commits)
    assert places(search.locate(0, 1)) == found
    assert (probe.pairings, search.is_decided(0, 1)) == (pairings, True)


def test_a_blamed_merge_is_searched_inside():
    probe = KnownCosts([1, 1, 3])
    probe.commits[2] = replace(probe.commits[2], parents=("one", "other"))
    probe.branch = [commit(number) for number in range(100, 110)]
    probe.costs |= {item.id: 3 if number(item.id) >= 107 else 1 for item in probe.branch}
    (change,) = sweep(probe)
    assert (number(change.commit), number(change.merge)) == (107, 2)
    assert not probe.measured & {item.id for item in probe.branch}

    probe.costs |= {item.id: 1.1 if number(item.id) >= 107 else 1 for item in probe.branch}
    assert places(sweep(probe)) == [("commit", 1, 2)]


def test_a_commit_that_hangs_or_exhausts_memory_blames_nobody_and_settles_nothing():
    probe = KnownCosts([1, None, 2])
    probe.obstacle = lambda at: (
        None if probe.costs[at.id] else Side(status="failed", transient=True)
    )
    search = Search(probe, probe.commits)
    assert places(search.narrow(0, 2)) == [("range", 0, 2)]
    assert not search.is_decided(0, 2)
