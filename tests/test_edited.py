"""Which definitions a change edits, on which lines, and what `diff` then says of them."""

from textwrap import dedent

import pytest
from fakes import benchmark

from torchrec_asv.analysis.comparison import Comparison
from torchrec_asv.core.edits import CommitReach, Edit, EditReach, Miss, join_reach
from torchrec_asv.core.records import Case
from torchrec_asv.reach.edited import edits_in, is_library
from torchrec_asv.reach.plan import Contact, Depth, Plan
from torchrec_asv.report.diff import Diff, print_markdown

SOURCE = dedent("""\
    from a import helper
    LIMIT = 3
    class Table:
        width: int = 8
        @cached
        def read(self, on_gpu):
            for row in self.rows:
                row.load()
                total = 0
            if on_gpu:
                return helper(
                    1,
                )
            def inner():
                return 2
    if LIMIT:
        def guarded():
            return 4
    register(Table)
    """)


def edited(old, new):
    assert old in SOURCE
    found = edits_in("torchrec/a.py", SOURCE.encode(), SOURCE.replace(old, new).encode())
    return [(edit.kind, edit.name, *map(sorted, edit.lines)) for edit in found]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("LIMIT = 3", "LIMIT = 4", [("value", "LIMIT", [2], [2])]),
        ("= 8", "= 16", [("class", "Table", [4], [4])]),
        ("@cached", "@checked", [("function", "Table.read", [5, 6], [5, 6])]),
        ("  1,", "  5,", [("function", "Table.read", [11, 12, 13], [11, 12, 13])]),
        ("            total", "        total", [("function", "Table.read", [9], [9])]),
        ("            row.load()\n", "", [("function", "Table.read", [8], [])]),
        (
            "gpu):\n        for row in self.",
            "gpu, n):\n        for row in n.",
            [("function", "Table.read", [7], [7])],
        ),
        (
            "register(Table)",
            "match LIMIT:\n    case 3: go()",
            [("module", "<module>", [19], [19, 20])],
        ),
        ("return 2", "return 3", [("function", "Table.read", [15], [15])]),
        ("return 4", "return 5", [("function", "guarded", [18], [18])]),
        ("register(Table)", "warm_up()", [("module", "<module>", [19], [19])]),
        ("from a", "from b", [("imports", "<module>", [1], [1]), ("value", "helper", [1], [1])]),
        ("LIMIT = 3", "LIMIT = (", [("file", "a.py", [], [])]),
        (
            "def guarded",
            "def renamed",
            [("function", "renamed", [], [17, 18]), ("function", "guarded", [17, 18], [])],
        ),
    ],
)
def test_an_edit_is_pinned_to_its_definition_and_lines(old, new, expected):
    assert edited(old, new) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("row.load()", "row.load( )  # Slow."),
        ("on_gpu):", 'on_gpu: bool) -> int:\n        """Reads."""'),
        ("\n", "\r\n"),
        ("from a", "\ufefffrom a"),
        ("LIMIT = 3", "\n\nLIMIT: int = 0x3"),
    ],
)
def test_comments_annotations_and_formatting_are_no_edit(old, new):
    assert edited(old, new) == []


def test_what_is_library():
    library = ["sparse/jagged_tensor.py", "distributed/contest.py", "metrics/config.yaml"]
    others = [
        *("sparse/tests/a.py", "distributed/test_utils/model.py", "inference/README.md"),
        *("distributed/benchmark/utils.py", "sparse/jagged_tensor_benchmark.py", "sparse/BUCK"),
        "version.py",
    ]
    assert [path for path in library + others if is_library(f"torchrec/{path}")] == library


ONE, TWO = (Edit("function", name, "torchrec/a.py", 7) for name in ("one", "`two`"))


def test_the_first_cases_time_every_edit_and_the_rest_follow_by_closeness():
    contacts = {
        "new": {ONE: Contact(Depth.RUN, 1)},
        "setup": {ONE: Contact(Depth.SETUP)},
        "entered": {ONE: Contact(Depth.ENTERED, 1)},
        "little": {ONE: Contact(Depth.RUN, 0.2)},
        "memory": {ONE: Contact(Depth.RUN, 1)},
        "most": {ONE: Contact(Depth.RUN, 0.9)},
        "other": {TWO: Contact(Depth.RUN, 0.01)},
    }
    cases = [
        Case(benchmark(name, "memory" if name == "memory" else "time"), ())
        for name in (*contacts, "unreached")
    ]
    plan = Plan([ONE, TWO], contacts, new={"new"})
    order = [case.name for case in plan.in_order(cases)]
    assert order == ["most", "other", "memory", "little", "entered", "setup", "new"]
    assert plan.outcome(cases, {"most": True, "memory": True}, Miss.NO_CASE) == [
        EditReach(ONE, ["most"]),
        EditReach(TWO, ["other"], Miss.OUT_OF_TIME),
    ]
    tried = {"new": False, "most": False, "little": False, "memory": True, "other": True}
    assert [item.miss for item in plan.outcome(cases, tried, Miss.NO_CASE)] == [Miss.NO_VALUE, None]


@pytest.mark.parametrize(
    ("verdict", "misses", "headline", "statuses"),
    [
        ("same", [None, None], "No regression in the 2 of 2 edited functions that were", (0, 0)),
        ("same", [None, Miss.NO_CASE], "No regression in the 1 of 2 edited functions", (0, 2)),
        ("same", [Miss.SETUP_ONLY] * 2, "The change was not judged: 0 of 2", (0, 2)),
        ("slower", [None, Miss.NO_CASE], "Regression: 1 slower.", (1, 1)),
        (None, [Miss.NO_CASE] * 2, "No case reaches the edits. Nothing was measured.", (0, 2)),
    ],
)
def test_the_headline_claims_only_what_was_measured(capsys, verdict, misses, headline, statuses):
    comparisons = [Comparison(Case(benchmark(), ()), verdict)] if verdict else []
    reach = [
        EditReach(edit, ["a.A.time_x"], miss) for edit, miss in zip((ONE, TWO), misses, strict=True)
    ]
    diff = Diff("a", "b", 3, comparisons, reach=reach)
    assert (diff.exit_status(), diff.exit_status(require_coverage=True)) == statuses
    print_markdown(diff)
    text = capsys.readouterr().out
    assert text.startswith(f"### {headline}")
    assert ("Not measured:" in text, "- `` `two` `` (`torchrec/a.py:7`): " in text) == (
        any(misses),
    ) * 2


def test_an_edit_whose_cases_are_all_inconclusive_is_named():
    cases = [Case(benchmark(name), ()) for name in ("a", "b")]
    comparisons = [Comparison(cases[0], "inconclusive"), Comparison(cases[1], "same")]
    diff = Diff("a", "b", 3, comparisons, reach=[EditReach(ONE, ["a"]), EditReach(TWO, ["a", "b"])])
    assert list(diff.gaps()) == [
        ("Measured, but too noisy to rule out a change:", ["one (torchrec/a.py:7)"])
    ]


def test_what_any_sweep_has_run_counts_as_run():
    both = frozenset({ONE.place, TWO.place})
    records = [CommitReach("c", both, frozenset({ONE.place})), CommitReach("c", both, both)]
    assert join_reach(records) == {"c": records[0]}
