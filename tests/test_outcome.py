"""The one outcome of a change, and the headline, the exit status and the JSON that follow it."""

import json

import pytest
from fakes import TIMED, benchmark, paired

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.edit_records import Edit, EditReach, Miss
from torchrec_asv.core.records import Case, Measurement, Side
from torchrec_asv.diff.json_report import print_diff_json
from torchrec_asv.diff.report import as_markdown
from torchrec_asv.diff.summary import Diff
from torchrec_asv.reach.contacts import Contact, Depth
from torchrec_asv.reach.plan import Plan

ONE, TWO = (Edit("function", name, "torchrec/a.py", 7) for name in ("one", "`two`"))
ROUNDS = {
    "same": paired([1, 1.001] * 5),
    "slower": paired([2, 2.002] * 5),
    "near": paired([1.01, 1.04] * 5),
    # About +5%, and up to +8.9%.
    "noisy": paired([1.01, 1.09] * 5),
    "crashed": Measurement(head=Side(status="failed", reason="crashed"), base=Side()),
    "skips": Measurement(head=Side(status="skipped"), base=Side()),
    "hung": Measurement(head=Side(status="failed", transient=True), base=Side()),
    "old crash": Measurement(head=Side(), base=Side(status="failed")),
    "newer stack": Measurement(head=Side(status="needs_stack"), base=Side()),
    "other stack": Measurement(head=Side(status="needs_stack"), base=Side(status="needs_stack")),
    "broken": Measurement(head=Side(status="failed"), base=Side(status="failed")),
    "new": Measurement(head=Side(), base=Side(status="skipped")),
    "peak": Measurement(head=Side(values=[5e7]), base=Side(values=[5e7])),
}


def diff_of(*runs, edits=(ONE,), **fields):
    """Each run is a case: the edit that it runs, if any, and then its rounds."""
    cases, contacts, comparisons, left_out = [], {}, [], []
    for index, (edit, *rounds) in enumerate(runs):
        case = Case(benchmark(f"case{index}", "memory" if "peak" in rounds else "time"), ())
        cases.append(case)
        if edit:
            contacts[case.name] = {edit: Contact(Depth.RUN)}
        if rounds:
            comparisons.append(Rule(0.03).judge(case, [ROUNDS[name] for name in rounds]))
        else:
            left_out.append(case.name)
    reach = Plan(list(edits), contacts).reach(cases, comparisons, Miss.NO_CASE)
    return Diff("a", "b", 3, comparisons=comparisons, reach=reach, left_out=left_out, **fields)


CORE = None, "same"


@pytest.mark.parametrize(
    ("runs", "outcome", "status"),
    [
        ([(ONE, "same")], "fine", 0),
        ([(ONE, "near")], "fine", 0),
        ([(ONE, "same"), (None, "noisy")], "fine", 0),
        ([(ONE, "same"), (ONE, "noisy"), (ONE,), (ONE, "other stack")], "fine", 0),
        ([(ONE, "same"), (None, "broken"), (None, "new")], "fine", 0),
        ([(ONE, "peak")], "fine", 0),
        ([(ONE, "slower")], "regression", 1),
        ([(None, "slower"), (ONE,)], "regression", 1),
        ([CORE, (ONE, "crashed")], "regression", 1),
        ([CORE, (ONE, "skips")], "regression", 1),
        ([CORE, (ONE, "crashed", "same")], "regression", 1),
        ([CORE, (None, "same", "crashed", "same")], "regression", 1),
        ([CORE, (ONE, "hung", "same")], "undecided", 2),
        ([CORE, (ONE, "old crash", "crashed", "same")], "undecided", 2),
        ([CORE, (ONE,)], "undecided", 2),
        ([CORE, (ONE, "noisy")], "undecided", 2),
        ([CORE, (ONE, "peak"), (ONE, "noisy")], "undecided", 2),
        ([CORE, (ONE, "new"), (ONE,)], "undecided", 2),
        ([CORE, (ONE, "other stack")], "undecided", 2),
        ([CORE, (None, "newer stack")], "undecided", 2),
        ([(None, "broken")], "undecided", 2),
        ([], "not judged", 3),
        ([CORE, (None, "noisy")], "not judged", 3),
        ([CORE, (ONE, "peak")], "not judged", 3),
        ([(ONE, "new")], "not judged", 3),
    ],
)
def test_the_outcome_of_one_edit(capsys, runs, outcome, status):
    found = diff_of(*runs)
    print_diff_json(found)
    assert (json.loads(capsys.readouterr().out)["outcome"], found.outcome.exit_status) == (
        outcome,
        status,
    )
    headlines = "No regression in the 1 of 1", "Regression", "A regression is not", "The change was"
    assert found.conclusion().startswith(headlines[status])


@pytest.mark.parametrize(
    ("runs", "headline", "statuses"),
    [
        ([(ONE, "same"), (TWO, "same")], "No regression in the 2 of 2 edited functions", (0, 0)),
        ([(ONE, "same")], "No regression in the 1 of 2 edited functions", (0, 2)),
        ([(ONE, "same"), (TWO, "noisy")], "A regression is not ruled out: 1 edit could", (2, 2)),
        ([(ONE, "slower")], "Regression: 1 slower.", (1, 1)),
        ([CORE], "The change was not judged: 0 of 2 edited functions were measured. Other", (3, 2)),
    ],
)
def test_the_headline_claims_only_what_was_measured(runs, headline, statuses):
    plain, strict = (diff_of(*runs, edits=(ONE, TWO), requires_coverage=r) for r in (False, True))
    assert (plain.outcome.exit_status, strict.outcome.exit_status) == statuses
    text = as_markdown(plain)
    assert text.startswith(f"### {headline}")
    is_listed = "Not measured:" in text and "- `` `two` `` (`torchrec/a.py:7`): " in text
    assert is_listed == bool(statuses[1])


@pytest.mark.parametrize(
    ("runs", "same_stack", "other_stack"),
    [([], 0, 3), ([CORE], 0, 0), ([CORE, (None, "near")], 0, 0), ([CORE, (None, "noisy")], 0, 2)],
)
def test_with_no_edit_only_another_stack_leaves_anything_to_decide(runs, same_stack, other_stack):
    found = [diff_of(*runs, edits=(), conditions_differ=differ) for differ in (False, True)]
    assert [item.outcome.exit_status for item in found] == [same_stack, other_stack]


@pytest.mark.parametrize(("then", "label"), [("same", "fails at times"), ("slower", "slower")])
def test_a_case_that_broke_in_one_round_is_never_the_same(then, label):
    found = diff_of((ONE, "crashed", then))
    assert found.conclusion() == f"Regression: 1 {label}."
    assert found.comparisons[0].reason == "it broke in 1 of 2 rounds, only on the head: crashed"


@pytest.mark.parametrize(("megabytes", "is_vague"), [((1.3, 1.4), False), ((13, 16), True)])
def test_an_undecided_peak_is_vague_only_if_it_may_have_grown_by_a_megabyte(megabytes, is_vague):
    peaks = Side(values=[1e6 * size for size in megabytes])
    case = Case(benchmark("a.A.peakmem_x", "memory"), ())
    memory = Rule(0.03).judge(case, [Measurement(head=peaks, base=peaks)])
    assert (memory.verdict, memory.is_vague) == ("inconclusive", is_vague)


def test_an_edit_whose_cases_are_all_inconclusive_is_named():
    comparisons = [Comparison(Case(benchmark("a"), ()), "inconclusive"), Comparison(TIMED, "same")]
    reach = [EditReach(ONE, ["a"]), EditReach(TWO, ["a", TIMED.name])]
    assert list(Diff("a", "b", 3, comparisons=comparisons, reach=reach).gaps()) == [
        ("Measured, but too noisy to rule out a change:", ["one (torchrec/a.py:7)"])
    ]
