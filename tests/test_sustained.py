"""Costs that only a long run shows, and answers that are not sure, from end to end."""

import json
from pathlib import Path

import pytest
from helpers import (
    Clone,
    asv,
    cli,
    made_up_workspace,
)

from torchrec_asv.explain.breakdown import Calls, break_down, habits_of
from torchrec_asv.explain.explanation_text import breakdown_notes
from torchrec_asv.results.store import all_stores

HABITS = """
import itertools
import torch

IS_HEAD = {is_head}
calls, kept, cached = itertools.count(), [], {{}}


def rare():
    sum(range(20_000))
    if {is_head} and next(calls) % 50 == 0:
        sum(range(4_000_000))


def garbage():
    lists = [[] for _ in range(300)]
    other = [] if not {is_head} else lists
    for item in lists:
        item.append(other)


def faults():
    sum(range(20_000))
    if {is_head}:
        torch.empty(10_000_000)[::1024].zero_()


def leak():
    sum(range(50_000))
    if {is_head}:
        kept.append(torch.ones(4096))


def small_leak():
    sum(range(5_000))
    if {is_head}:
        kept.append(float(len(kept)))


def cache():
    sum(range(20_000))
    if {is_head} and len(cached) < 500:
        cached[len(cached)] = bytes(1000)
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sustained")
    clone = Clone(folder / "clone", files={"torchrec/__init__.py": ""})
    clone.write("torchrec/__init__.py", "import torchrec.habits\n")
    for is_head in (False, True):
        clone.write("torchrec/habits.py", HABITS.format(is_head=is_head))
        clone.commit("Change the habits")
    own = {"own.py": (Path(__file__).parent / "sustained_benchmarks.py").read_text()}
    return made_up_workspace(folder / "workspace", clone, own, threshold=30)


@pytest.fixture(scope="module")
def cases(workspace):
    env = {"MARKER": str(workspace / "marker")}
    done = cli(
        "diff", "HEAD~1", "HEAD", "-b^own", "--format=json", cwd=workspace, env=env, status=1
    )
    return {case["name"].removeprefix("own."): case for case in json.loads(done.stdout)["cases"]}


@pytest.mark.stack
@pytest.mark.parametrize(
    ("name", "why"), [("rare", "rare_calls"), ("garbage", "collector"), ("faults", "page_faults")]
)
def test_a_cost_beside_the_typical_call_is_counted_and_named(cases, name, why):
    case = cases[f"Habit.time_it({name!r})"]
    assert (case["verdict"], case["why"], case["leak"]) == ("slower", [why], None)


@pytest.mark.stack
def test_rare_calls_leave_the_typical_one_alone(cases):
    case = cases["Habit.time_it('rare')"]
    assert case["typical"] < case["ratio"] / 2


@pytest.mark.stack
@pytest.mark.parametrize(("name", "size"), [("leak", 16_384), ("small_leak", 24)])
def test_a_new_leak_is_a_regression_though_the_time_is_the_same(cases, name, size):
    case = cases[f"Habit.time_it({name!r})"]
    assert (case["verdict"], case["regression"], case["leak"][0]) == ("same", True, 0)
    assert size <= case["leak"][1] < 2 * size


@pytest.mark.stack
def test_a_cache_that_fills_once_is_no_leak(cases):
    case = cases["Habit.time_it('cache')"]
    assert (case["regression"], case["leak"]) == (False, None)


@pytest.mark.stack
def test_a_coarse_clock_hides_nothing(cases):
    assert cases["CoarseClock.time_it"]["verdict"] == "slower"


@pytest.mark.stack
def test_a_crash_in_one_round_is_a_regression(cases):
    case = cases["Flaky.time_it"]
    assert (case["regression"], "SIGABRT" in case["reason"]) == (True, True)


@pytest.mark.stack
def test_values_that_have_no_ratio(cases):
    zero, *others = (case for name, case in cases.items() if name.startswith("Value"))
    assert [zero[key] for key in ("verdict", "base", "head", "ratio")] == ["slower", 0, 3, None]
    assert [case["verdict"] for case in others] == ["skipped"] * 3
    assert all("no finite number" in case["reason"] for case in others)


@pytest.mark.stack
def test_a_history_blames_the_first_commit_of_a_range_for_all_of_these(workspace):
    # The front page shows four cases of an entry.
    selected = r"Value.*(zero|nan|infinite)|time_it\('(rare|leak)"
    done = cli("run", "HEAD~1..HEAD", "-b", selected, cwd=workspace)
    (store,) = all_stores(workspace / "results")
    changes = {change.name.removeprefix("own."): change for change in store.changes()}
    assert changes.pop("Value.track_it('infinite')").status == "skipped"
    rare, leak, zero = (changes.pop(name) for name in sorted(changes))
    assert (rare.name, rare.breakdown.why) == ("own.Habit.time_it('rare')", ["rare_calls"])
    assert (leak.name, leak.values[0]) == ("own.Habit.track_it_leaked_bytes('leak')", 0)
    assert (zero.values, zero.ratio) == ((0, 3), None)
    front_page = (workspace / "html" / "index.html").read_text()
    for text in (done.stdout, front_page):
        assert "1 call in 50 takes" in text
    assert not list(workspace.rglob("*.damaged-*"))
    rows = asv("compare", "HEAD~1", "HEAD", cwd=workspace).stdout.splitlines()
    worse = "".join(row for row in rows if row.startswith("| +"))
    assert all(change.name in worse for change in (rare, leak, zero))


def habits(cost, collector=0.0, kernel=0.0, faults=0):
    others = ([value] * len(cost) for value in (collector, kernel, faults))
    return habits_of(Calls(cost, cost, *others))


@pytest.mark.parametrize(
    ("head", "ratio", "note"),
    [
        (habits(([25] + [1] * 49) * 4), 1.48, "1 call in 50 takes 25x. The typical call: 0.0%"),
        (habits([1.5] * 99, collector=0.5), 1.5, "the collector: 0% -> 33% of the time"),
        (habits([2] * 99, kernel=1, faults=9_766), 2, "page faults: 0 -> 9,766 per call"),
        (habits([2] * 99), 2, None),
        (habits([2] * 99, kernel=1), 2, None),
    ],
)
def test_a_reason_is_given_only_where_it_explains_the_change(head, ratio, note):
    notes = list(breakdown_notes(break_down(ratio, ratio, (habits([1] * 99), head), 0.03)))
    assert [text.startswith(note) for text in notes] == [True] * bool(note)
