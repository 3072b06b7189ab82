"""`diff`, `coverage` and `sweep` choose cases by what a change edits."""

import json
from pathlib import Path

import pytest
from helpers import SMALL_PACKAGE, Clone, asv, cli, made_up_workspace
from in_process import few_pairs, invoke, one_engine, short_runs  # noqa: F401

pytestmark = pytest.mark.stack

PLANTED = "torchrec/planted.py"
FUNCTIONS = "in_thread", "in_rank", "in_setup", "first_call", "on_import", "unused"
SOURCE = (
    "".join(f"def {name}():\n    return sum(range(100))\n" for name in FUNCTIONS)
    + """\
import torch
SPINS = 100
def branching(on_gpu):
    if on_gpu:
        return 100
    return sum(range(SPINS))
def guarded(on_gpu):
    if on_gpu:
        sum(range(100))
def scripted(n: int) -> int:
    if torch.jit.is_scripting():
        return n + 100
    return n
@torch.jit.script
def scripted_on_import(n: int) -> int:
    return n + 100
def traced(x):
    return x + 100
on_import()
class Table(dict):
    pass
"""
)
# Wide, so that a busy test machine cannot leave a verdict open.
WIDE = "--threshold", "60"
WHOLE = {"lines_not_run": [], "removed_lines_not_run": []}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reach")
    clone = Clone(folder / "clone", files=SMALL_PACKAGE)
    clone.write(PLANTED, SOURCE)
    clone.start = clone.commit("Plant functions")
    own = {
        "own.py": (Path(__file__).parent / "reach_benchmarks.py").read_text(),
        "core.py": "def time_idle():\n    sum(range(1000))\n",
    }
    clone.workspace = made_up_workspace(folder / "workspace", clone, own, reference=clone.start)
    return clone


@pytest.fixture
def dirty(clone):
    yield clone
    clone.git("reset", "-q", "--hard", clone.start)


def diff(clone, *options, status=0):
    return invoke("diff", "HEAD", *WIDE, *options, cwd=clone.workspace, status=status)


def slow_down(clone, name, subfolder=""):
    clone.replace(
        subfolder + PLANTED, f"def {name}():\n", f"def {name}():\n    sum(range(200_000))\n"
    )


def test_every_way_of_reaching_is_seen_with_nothing_timed(dirty):
    dirty.write(PLANTED, SOURCE.replace("100", "101"))
    found = json.loads(diff(dirty, "--minutes", "0", "--format", "json", status=2).stdout)
    in_time = (
        "in_thread",
        "in_rank",
        "on_import",
        "SPINS",
        "scripted",
        "scripted_on_import",
        "traced",
    )
    assert {item["name"]: item["reason"] for item in found["reach"]["not_run"]} == {
        **dict.fromkeys(in_time, "its cases did not fit in the time"),
        **dict.fromkeys(("in_setup", "first_call"), "only in `setup`"),
        **dict.fromkeys(("branching", "guarded"), "entered, but the edited lines did not run"),
        "unused": "no case runs it",
    }
    assert (found["cases"], found["unchanged"]) == ([], ["core.time_idle"])
    assert len(found["left_out"]) == 6


def test_slowdowns_outside_the_core_tier_are_found_with_no_option(dirty):
    """One is a new override, though the base ran none of its class."""
    slow_down(dirty, "in_thread")
    slow_down(dirty, "unused")
    dirty.replace(PLANTED, "    pass\n", "    def get(self, key):\n        sum(range(200_000))\n")
    done = diff(dirty, "--format", "json", status=1)
    found = json.loads(done.stdout)
    reached = ((case["name"], case["verdict"], case["runs"]) for case in found["cases"])
    assert sorted(reached) == [
        ("own.time_branches", "slower", ["Table.get"]),
        ("own.time_thread", "slower", ["in_thread"]),
    ]
    assert "core.time_idle" in found["unchanged"]
    where = {"name": "in_thread", "file": PLANTED, "line": 1, "kind": "function"}
    thread, override = found["reach"]["covered"]
    assert thread == where | {"cases": ["own.time_thread"], **WHOLE}
    assert (override["name"], override["cases"]) == ("Table.get", ["own.time_branches"])
    edited = [item["name"] for item in found["reach"]["edited"]]
    assert edited == ["in_thread", "unused", "Table.get"]
    assert "/2] own.time_thread: slower" in done.stderr


def test_a_removed_line_is_measured_on_the_base(dirty):
    dirty.replace(PLANTED, "    if on_gpu:\n        return 100\n", "")
    slow_down(dirty, "unused")
    text = diff(dirty, "--tier", "reached", "--require-coverage", status=2).stdout
    assert "coverage is required, and 1 edit went unmeasured. Cases: 1 the same" in text
    assert f"Measured in part:\n  branching ({PLANTED}:16): line 17 of the base did not run" in text
    assert f"Not measured:\n  unused ({PLANTED}:11): no case runs it." in text


def test_nothing_reached_measures_nothing(dirty):
    dirty.append(PLANTED, "# A comment\n")
    dirty.write("torchrec/sparse/tests/test_new.py", "def test():\n    pass\n")
    done = diff(dirty, "--tier", "reached", "--require-coverage")
    assert done.stdout.splitlines()[-1] == "No library code changed. Nothing was measured."
    slow_down(dirty, "unused")
    assert "\nThe change was not judged" in diff(dirty, "--tier", "reached", status=3).stdout


def test_a_tier_setting_selects_that_tier_and_reached_is_no_setting(dirty):
    slow_down(dirty, "in_thread")
    options = {"cwd": dirty.workspace, "env": {"TORCHREC_ASV_TIER": "core"}, "status": 3}
    text = invoke("diff", "HEAD", *WIDE, **options).stdout
    assert text.startswith("The change was not judged: 0 of 1 edited functions were measured.")
    assert "no selected case runs it" in text
    refusal = cli("sweep", "HEAD", "--tier", "reached", cwd=dirty.workspace, status=2)
    assert "Valid: core, full" in refusal.stderr


def test_a_sweep_finds_what_a_thread_ran_and_counts_what_nothing_ran(dirty):
    """The slowdown is reverted, so the ends of the range do not show it.

    Meanwhile the package becomes a link, and then moves to a subfolder. Neither is an edit.
    """
    slow_down(dirty, "unused")
    unseen = [dirty.commit("Edit what nothing runs")]
    slow_down(dirty, "in_thread")
    dirty.git("mv", "torchrec", "pkg")
    (dirty.path / "torchrec").symlink_to("pkg")
    culprit = dirty.commit("Slow down a thread")
    dirty.harmless()
    (dirty.path / "torchrec").unlink()
    (dirty.path / "src").mkdir()
    dirty.git("mv", "pkg", "src/torchrec")
    dirty.replace(f"src/{PLANTED}", "    sum(range(200_000))\n", "")
    fix = dirty.commit("Revert")
    slow_down(dirty, "unused", "src/")
    unseen.append(dirty.commit("Edit it again"))
    dirty.append(f"src/{PLANTED}", "def added():\n    pass\n")
    dirty.commit("Add what nothing runs")
    arguments = f"{dirty.start}..HEAD", "-b", "own.time_thread", "--format", "json"

    assert json.loads(invoke("coverage", *arguments, cwd=dirty.workspace).stdout) == {
        "commits": 6,
        "edited": 4,
        "reached": 2,
        "reached_by_tests_alone": 0,
        "for_gpus": 0,
        "not_run": [{"name": "unused", "file": PLANTED, "line": 11, "commits": unseen}],
    }
    found = json.loads(invoke("sweep", *arguments, *WIDE, cwd=dirty.workspace).stdout)
    assert [change["commit"] for change in found["changes"]] == [culprit, fix]
    assert found["commits_not_run"] == 2
    said = invoke("sweep", *arguments[:3], *WIDE, cwd=dirty.workspace).stdout
    assert "Not judged: 4 commits edited only code that no timed case runs" in said
    asv("publish", cwd=dirty.workspace)
    front_page = (dirty.workspace / "html" / "index.html").read_text()
    assert "Of the last 6 commits: 2 judged; 4 not judged, as no case runs" in front_page
    coverage = (dirty.workspace / "html" / "coverage.html").read_text()
    assert "Of 4 swept commits that edited a library function, 2 edited code that no" in coverage
    # With these, the commits add up to those that were not judged.
    for text in (said, coverage):
        assert "and 2 of those nothing else" in text and "the edits of 2 more commits" in text
