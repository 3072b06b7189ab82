"""Which of the cases that a change reaches are timed."""

import pytest
from fakes import benchmark

from torchrec_asv.core.edit_records import Edit
from torchrec_asv.core.records import Case
from torchrec_asv.reach.contacts import Contact, Depth
from torchrec_asv.reach.plan import Plan
from torchrec_asv.reach.telling import closest, every_reached, telling
from torchrec_asv.reach.trace_records import Trace, Work
from torchrec_asv.reach.work_changes import OWN_OPERATORS, PEAK, SMALL_THINGS, VALUES, differences

FILE = "torchrec/a.py"
EDIT = Edit("function", "Table.build", FILE, 1)
KERNEL = "torchrec/b.py", "kernel"
ONE_BRANCH, OTHER_BRANCH = (frozenset([(1, (line, 0, line, 9))]) for line in (2, 3))


def planned(shares, depth=Depth.RUN, **traces):
    """A case whose name starts with "peak" is of memory."""
    plan = Plan([EDIT])
    plan.contacts = {name: {EDIT: Contact(depth, share)} for name, share in shares.items()}
    plan.on_head = {name: traces.get(name, Trace(seconds=1)) for name in shares}
    metrics = {name: "memory" if name.startswith("peak") else "time" for name in shares}
    return plan, [Case(benchmark(name, metrics[name]), ()) for name in shares]


def names(cases):
    return [case.name for case in cases]


def test_two_cases_speak_for_all_that_run_an_edit():
    plan, cases = planned({"c": 0.3, "a": 0.5, "b": 0.4, "d": 0.2, "peak": 0.9})
    assert names(closest(plan, cases)) == ["a"]
    assert names(telling(plan, cases)) == ["a", "b"]
    assert names(every_reached(plan, cases)) == ["a", "b", "peak", "c", "d"]


@pytest.mark.parametrize("unlike", [Trace(seconds=50), Trace(seconds=1, is_compiled=True)])
def test_the_second_is_of_another_size_or_mode(unlike):
    plan, cases = planned({"a": 0.5, "b": 0.4, "c": 0.2}, c=unlike)
    assert names(telling(plan, cases)) == ["a", "c"]


def test_each_edited_branch_gets_a_case_however_small_its_share():
    plan, cases = planned({"a": 0.5, "b": 0.4, "c": 0.001})
    for name, ran in (("a", ONE_BRANCH), ("b", ONE_BRANCH), ("c", OTHER_BRANCH)):
        plan.contacts[name][EDIT] = plan.contacts[name][EDIT]._replace(ran=ran)
    assert names(telling(plan, cases)) == ["a", "c", "b"]


def test_a_case_is_timed_where_other_code_does_other_work_and_a_peak_where_it_moved():
    plan, cases = planned({"a": 0.5, "b": 0.4, "c": 0.001, "d": 0.001, "peak": 0, "peak2": 0})
    plan.differences = {"c": {KERNEL: 0.9}, "d": {KERNEL: 0.1}, "peak2": {PEAK: 0.3}}
    assert names(telling(plan, cases)) == ["a", "c", "b", "peak2"]


def test_other_operators_have_the_largest_case_of_memory_weighed_though_no_peak_moved():
    sizes = {"peak": Trace(peak_bytes=10), "peak2": Trace(peak_bytes=99)}
    plan, cases = planned({"a": 0.5, "peak": 0.5, "peak2": 0.5}, **sizes)
    plan.differences = {name: {OWN_OPERATORS: 0.1} for name in plan.contacts}
    assert names(telling(plan, cases)) == ["a", "peak2"]


def test_an_edit_in_setup_is_timed_where_its_class_does_the_most():
    near = Trace(work=(Work((FILE, "Table.get"), calls=9), Work(KERNEL, calls=1)))
    plan, cases = planned({"far": 0, "farther": 0, "near": 0}, Depth.SETUP, near=near)
    assert names(telling(plan, cases)) == ["near", "far"]


def test_a_broken_case_comes_first_and_nobody_speaks_for_one_that_is_untold():
    plan, cases = planned({"a": 0.5, "broken": 0.001, "untold": 0.001, "new": 0.9})
    plan.broken, plan.untold, plan.new = {"broken": "it crashed"}, ["untold"], {"new"}
    assert names(telling(plan, cases)) == ["broken", "a", "untold"]


@pytest.mark.parametrize(
    ("kernel", "found"),
    [
        (Work(KERNEL, 1, 10, 7, 8, 990), {}),
        (Work(KERNEL, 1, 10, 6, 8, 900), {KERNEL: 0.9}),
        (Work(KERNEL, 1, 10, 7, 9, 900), {VALUES: 0.9}),
        (Work(KERNEL, 2, 10, 7, 8, 900), {SMALL_THINGS: 1 / 1000}),
    ],
    ids=["only the clock", "strides", "values", "one more call"],
)
def test_work_differs_in_all_but_the_clock_and_the_edited_function(kernel, found):
    before = Trace(work=(Work(EDIT.place, 988, 0, 0, 0, 100), Work(KERNEL, 1, 10, 7, 8, 900)))
    after = Trace(work=(Work(EDIT.place, 987, 1, 0, 5, 100), kernel))
    assert differences(before, after, [EDIT.place]) == pytest.approx(found)
