"""No edit that changes a call's work passes for fine. The traces are real, and the work counted."""

import random

import pytest
from helpers import make_workspace
from made_up_package import BENCHMARKS, EDITS, FILES, SITES, edited, work_of

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.edit_records import Miss
from torchrec_asv.core.outcome import Outcome
from torchrec_asv.diff.outcome_rule import Evidence
from torchrec_asv.pool.targets import Target
from torchrec_asv.reach.planning import plan_reach
from torchrec_asv.reach.telling import telling
from torchrec_asv.reach.traces import Traces
from torchrec_asv.sources.source import source_from_files
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.opening import find_workspace

pytestmark = pytest.mark.stack


def source_of(files):
    return source_from_files("made up", {path: text.encode() for path, text in files.items()})


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    """Gives the calls whose work an edit changes, and what `diff` knows with a perfect clock."""
    folder = tmp_path_factory.mktemp("made-up")
    workspace = find_workspace(make_workspace(folder / "workspace", lanes=1))
    suite = source_of({"benchmarks/__init__.py": "", "benchmarks/own.py": BENCHMARKS})
    base, before = Target(source_of(FILES), workspace.stack()), work_of(FILES, folder)
    with pytest.MonkeyPatch.context() as patch, open_bench(workspace, [base], suite) as bench:
        patch.setenv("TORCHREC_ASV_CACHE", str(folder / "cache"))
        cases = [case for case in bench.select(["own"], kernels=False) if case.decides]
        known = Traces(bench, base)

        def judge(files):
            changed = {
                call for call, work in work_of(files, folder).items() if work != before[call]
            }
            head = Traces(bench, Target(source_of(files), base.stack))
            plan = plan_reach(known, head, cases, known.tree.edits_to(head.tree))
            timed = [
                Comparison(case, "slower" if case.name[9:] in changed else "same", values=(1, 1))
                for case in telling(plan, cases)
            ]
            return changed, Evidence(
                comparisons=timed, reach=plan.reach(cases, timed, Miss.NO_CASE)
            )

        yield judge


def assert_nothing_is_passed_over(changed, found):
    slower = {item.case.name[9:] for item in found.comparisons if item.is_regression}
    assert slower == changed & {"a", "b"}
    listed = [item.edit.file for item in found.reach if item.miss or any(item.lines_not_run)]
    for site in {call[0] for call in changed} - slower:
        assert any(f"/{site}/" in file or file.endswith(f"_{site}.py") for file in listed)


@pytest.mark.parametrize("name", EDITS)
def test_one_edit_is_a_regression_where_a_case_feels_it_and_else_not_judged(judge, name):
    changed, found = judge(edited(FILES, name, "a"))
    assert changed in ({"a"}, {"a!"}, {"a", "a!"})
    assert found.outcome is (Outcome.REGRESSION if "a" in changed else Outcome.NOT_JUDGED)
    assert_nothing_is_passed_over(changed, found)


@pytest.mark.parametrize(
    "edits",
    [
        [("set from afar", "a"), ("set from afar", "z")],
        [("filled from afar", "z")],
        [("class attribute", "a"), ("spare class attribute", "a")],
    ],
)
def test_an_edit_is_not_measured_by_what_another_one_left_or_by_a_random_value(judge, edits):
    files = FILES
    for name, site in edits:
        files = edited(files, name, site)
    changed, found = judge(files)
    assert_nothing_is_passed_over(changed, found)
    assert any(item.miss for item in found.reach)


@pytest.mark.parametrize("seed", range(20))
def test_of_several_edits_each_one_that_changes_a_call_is_timed_or_listed(judge, seed):
    draw, files = random.Random(seed), FILES
    for name in draw.choices(draw.sample(sorted(EDITS), 3), k=draw.randint(2, 4)):
        files = edited(files, name, draw.choice([*SITES, "z"]), draw.randint(20, 999))
    assert_nothing_is_passed_over(*judge(files))
