"""Which definitions a change edits, on which lines, and what `diff` then says of them."""

from textwrap import dedent, indent

import pytest
from fakes import benchmark

from torchrec_asv.code.edited import edits_in, is_code, is_library_edit
from torchrec_asv.core.edit_records import CommitReach, Edit, join_reach
from torchrec_asv.core.records import Case
from torchrec_asv.reach.contacts import Contact, Depth
from torchrec_asv.reach.plan import Plan
from torchrec_asv.reach.telling import every_reached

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
    """Gives each edit with the lines that must run for it, on the base and on the head."""
    assert old in SOURCE
    found = edits_in("torchrec/a.py", SOURCE.encode(), SOURCE.replace(old, new).encode())
    return [
        (e.kind, e.name, *(sorted(span[0] for at, span in e.work if at == side) for side in (0, 1)))
        for e in found
    ]


READ = "function", "Table.read"
LOAD = "row.load()"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("LIMIT = 3", "LIMIT = 4", [("value", "LIMIT", [2], [2])]),
        ("LIMIT = 3", "LIMIT: Size = 3", [("value", "LIMIT", [2], [2])]),
        ("= 8", "= 16", [("value", "Table.width", [4], [4])]),
        ("class Table:", "class Table(Base):", [("class", "Table", [], [])]),
        ("width: int", "width: float", [("value", "Table.width", [4], [4])]),
        ("@cached", "@checked", [(*READ, [], [])]),
        ("on_gpu):", "on_gpu: Flag):", [(*READ, [], [])]),
        ("on_gpu):", "on_gpu) -> 'Rows':", [(*READ, [], [])]),
        ("  1,", "  5,", [(*READ, [11], [11])]),
        ("            total", "        total", [(*READ, [9], [9])]),
        ("            row.load()\n", "", [(*READ, [8], [])]),
        ("gpu):\n        for row in self.", "gpu, n):\n        for row in n.", [(*READ, [7], [7])]),
        (
            "register(Table)",
            "match LIMIT:\n    case _: go()",
            [("module", "<module>", [19], [20])],
        ),
        ("return 2", "return 3", [(*READ, [15], [15])]),
        ("return 4", "return 5", [("function", "guarded", [18], [18])]),
        ("register(Table)", "warm_up()", [("module", "<module>", [19], [19])]),
        ("from a", "from b", [("imports", "<module>", [1], [1]), ("value", "helper", [1], [1])]),
        ("if LIMIT:", "if LIMIT > 1:", [("imports", "<module>", [16], [16])]),
        (
            "if LIMIT:",
            "if warm_up():",
            [("imports", "<module>", [16], []), ("module", "<module>", [], [16])],
        ),
        ("LIMIT = 3", "LIMIT = (", [("file", "a.py", [], [])]),
        (
            "def guarded",
            "def renamed",
            [
                ("imports", "<module>", [], []),
                ("function", "renamed", [], [18]),
                ("function", "guarded", [18], []),
            ],
        ),
        (
            "from a import helper\nLIMIT = 3",
            "LIMIT = 3\nfrom a import helper",
            [("module", "<module>", [], [])],
        ),
    ],
)
def test_an_edit_is_pinned_to_its_definition_and_lines(old, new, expected):
    assert edited(old, new) == expected


@pytest.mark.parametrize(
    ("added", "lines"),
    [
        ("if row.flag:\n    wait()", [10]),
        ("import time\nif row.flag:\n    time.sleep(1)", [11]),
        ("later = lambda: (\n    wait())", [10]),
        ("row.flag and (\n    wait())", [10]),
        ("sort(key=lambda: (\n    wait()))", [9, 10]),
        ("on = is_on()\nif on:\n    wait()", [11]),
        ("size = measure()\nif size:\n    wait()\nkeep(size)", [9, 11, 12]),
        ("total = (\n    row @ row) if row.flag else 0", [10]),
        ("for item in row.items:\n    wait()", [10]),
        ("if row.flag:\n    text = describe(row)\n    raise ValueError(text)", [9]),
        ("if row.flag:\n    logger.warning(describe(row))", [9]),
        ("assert row.flag, (\n    describe(row))", [9]),
        ("warnings.warn('slow')", []),
    ],
)
def test_a_new_condition_is_no_work_of_its_own_unless_it_only_guards(added, lines):
    new = LOAD + indent(f"\n{added}", " " * 12)
    assert edited(LOAD, new) == [(*READ, [], lines)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("row.load()", "row.load( )  # Slow."),
        ("on_gpu):", 'on_gpu):\n        """Reads."""'),
        ("\n", "\r\n"),
        ("from a", "\ufefffrom a"),
        ("LIMIT = 3", "\n\nLIMIT = 0x3"),
    ],
)
def test_comments_and_formatting_are_no_edit(old, new):
    assert edited(old, new) == []


def test_what_a_case_loads_is_library_whatever_its_path():
    def is_listed(path, loaded):
        found = edits_in(path, b"X = 1", b"X = 2") if is_code(path) else []
        return any(is_library_edit(edit, [path] if loaded else []) for edit in found)

    always = ["sparse/jagged_tensor.py", "distributed/contest.py", "metrics/config.yaml"]
    if_loaded = [
        *("sparse/tests/a.py", "distributed/test_utils/model.py", "sparse/sizes.txt"),
        *("distributed/benchmark/utils.py", "sparse/jagged_tensor_benchmark.py"),
    ]
    every = [*always, *if_loaded, "inference/README.md", "sparse/BUCK"]
    assert [path for path in every if is_listed(f"torchrec/{path}", False)] == always
    assert [path for path in every if is_listed(f"torchrec/{path}", True)] == always + if_loaded
    assert edits_in("torchrec/version.py", None, b"__version__ = '1'") == []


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
    order = [case.name for case in every_reached(plan, cases)]
    assert order == ["most", "other", "setup", "little", "memory", "entered", "new"]


def test_what_any_sweep_has_run_counts_as_run():
    both = frozenset({ONE.place, TWO.place})
    records = [CommitReach("c", both, frozenset({ONE.place})), CommitReach("c", both, both)]
    assert join_reach(records) == {"c": records[0]}
