"""Which definitions a change edits, on which lines, and what `diff` then says of them."""

from textwrap import dedent

import pytest
from fakes import benchmark

from torchrec_asv.core.edits import CommitReach, Edit, join_reach
from torchrec_asv.core.records import Case
from torchrec_asv.reach.edited import edits_in, is_library
from torchrec_asv.reach.plan import Contact, Depth, Plan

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


def test_what_any_sweep_has_run_counts_as_run():
    both = frozenset({ONE.place, TWO.place})
    records = [CommitReach("c", both, frozenset({ONE.place})), CommitReach("c", both, both)]
    assert join_reach(records) == {"c": records[0]}
