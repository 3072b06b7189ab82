"""Real sweeps of a small package. What they plant is large, so a few short pairs find it."""

import json
import os
import subprocess
import tomllib

import pytest
from helpers import (
    BIN,
    CONSTRUCTOR,
    CONSTRUCTOR_CASE,
    DIAL,
    FAST,
    JAGGED,
    SMALL_PACKAGE,
    Clone,
    made_up_workspace,
    make_workspace,
    wait_until,
)
from in_process import few_pairs, invoke, one_engine, short_runs  # noqa: F401

from torchrec_asv.findings.culprits import find_culprits
from torchrec_asv.results.store import all_stores
from torchrec_asv.workspace.opening import find_workspace

pytestmark = pytest.mark.stack

DECORATOR = """
def _slowly(function):
    def wrapper(*args, **kwargs):
        sum(range(20_000))
        return function(*args, **kwargs)

    return wrapper
"""
PATCH = f"""{DECORATOR}
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

KeyedJaggedTensor.__init__ = _slowly(KeyedJaggedTensor.__init__)
"""


def command(workspace, *arguments, cwd="."):
    return invoke(*arguments, "-b", CONSTRUCTOR, "--workspace", str(workspace), cwd=cwd)


def sweep(workspace, spec):
    return json.loads(command(workspace, "sweep", spec, "--format", "json").stdout)


def outcomes(workspace):
    culprits = find_culprits(find_workspace(workspace).load_history(), 0.3)
    return [(c.state, c.is_estimate) for c in culprits if c.state != "improvement"]


def blamed(found):
    return [(change["commit"], change["ratio"] > 1) for change in found["changes"]]


def readings(workspace):
    """Those that were measured."""
    (store,) = all_stores(workspace / "results")
    every = store.all_readings()
    return {id_: found for id_, found in every if not found[CONSTRUCTOR_CASE].carried_from}


@pytest.fixture
def clone(tmp_path):
    clone = Clone(tmp_path / "clone", files=SMALL_PACKAGE)
    clone.start = clone.plant_dial()
    clone.workspace = made_up_workspace(tmp_path / "workspace", clone, threshold=30)
    return clone


def test_reverted_changes_of_every_kind_are_pinned_and_a_second_call_does_only_the_new(clone):
    expected, skipped = [], []

    def commit_and_revert():
        expected.append((clone.commit("Slow down"), True))
        skipped.append(clone.harmless())
        clone.harmless(2)
        clone.git("revert", "--no-edit", expected[-1][0])
        expected.append((clone.git("rev-parse", "HEAD"), False))

    clone.write(DIAL, "SPINS = 5000\n")
    commit_and_revert()
    clone.replace(JAGGED, "def _dawdle():", f"{DECORATOR}\n@_slowly\ndef _dawdle():")
    commit_and_revert()
    clone.write("torchrec/patches.py", PATCH)
    clone.append("torchrec/__init__.py", "import torchrec.patches\n")
    commit_and_revert()
    clone.harmless(3)

    found = sweep(clone.workspace, f"{clone.start}..HEAD")
    assert blamed(found) == expected
    assert found["changes"][0]["explanation"][0]["name"] == "_dawdle"
    before = readings(clone.workspace)
    assert not set(skipped) & set(before)
    assert outcomes(clone.workspace) == [("fixed", False)] * 3

    clone.git("reset", "-q", "--hard", "HEAD~2")
    expected.append((clone.turn_dial(5000, "After a rebase"), True))
    assert blamed(sweep(clone.workspace, f"{clone.start}..HEAD")) == expected
    after = readings(clone.workspace)
    assert after.items() >= before.items()
    assert len(after) - len(before) <= 2


def test_a_merge_is_searched_and_broken_commits_give_a_range(tmp_path):
    """This one sweeps real TorchRec, with the installed suite."""
    clone = Clone(tmp_path / "clone")
    clone.start = clone.plant_dial()
    clone.workspace = make_workspace(tmp_path / "workspace", clone.path, threshold=30)
    clone.git("checkout", "-q", "-b", "other")
    clone.write("other.txt", "")
    clone.commit("Add a file")
    clone.git("checkout", "-q", "-b", "upstream", "main")
    clone.harmless()
    inside = clone.turn_dial(3000)
    clone.harmless()
    clone.git("checkout", "-q", "main")
    clone.git("merge", "-q", "--no-ff", "-m", "Merge two branches", "other", "upstream")
    merge = clone.git("rev-parse", "HEAD")
    broken = clone.turn_dial("__import__('torch').tomorrow")
    mended = clone.turn_dial(0)

    found = sweep(clone.workspace, f"{clone.start}..HEAD")
    pinned, ranged = found["changes"]
    assert (pinned["kind"], pinned["commit"], pinned["merge"]) == ("commit", inside, merge)
    assert (ranged["kind"], ranged["since"], ranged["commit"]) == ("range", merge, mended)
    assert "needs a newer stack" in ranged["reason"]
    assert [(gap["first"], gap["status"]) for gap in found["gaps"]] == [(broken, "needs_stack")]

    (damaged,) = clone.workspace.glob(f"results/*/{mended[:8]}-*.json")
    damaged.write_text("<<<<<<<")
    assert blamed(sweep(clone.workspace, f"{clone.start}..HEAD")) == blamed(found)
    assert mended in readings(clone.workspace)


def test_a_killed_sweep_resumes_with_what_it_had(clone):
    expected = [(clone.turn_dial(spins), spins > 0) for spins in (5000, 0, 5000)]
    spec = f"{clone.start}..HEAD"
    command = BIN / "torchrec-asv", "sweep", spec, "-b", CONSTRUCTOR
    with subprocess.Popen(command, cwd=clone.workspace, env=os.environ | FAST) as first:
        try:
            wait_until(lambda: len(list(clone.workspace.glob("results/*/*-*.json"))) >= 2)
        finally:
            first.kill()
    before = readings(clone.workspace)
    assert len(before) < 4
    assert blamed(sweep(clone.workspace, spec)) == expected
    assert readings(clone.workspace).items() >= before.items()


def test_an_unmeasured_commit_is_accepted_and_then_passes_in_any_range(clone):
    slower = clone.turn_dial(5000)
    clone.git("tag", "v2")
    clone.harmless()
    command(clone.workspace, "accept", "v2", "--reason", "It is safer")
    (entry,) = tomllib.loads((clone.workspace / "accepted.toml").read_text())["accept"]
    assert (entry["case"], entry["commit"]) == (CONSTRUCTOR_CASE, slower[:12])
    assert entry["ratio"] > 2
    assert not list(clone.workspace.glob("results/*/*"))

    text = f"case = '{CONSTRUCTOR}'\ncommit = 'v2'\nratio = 500\nreason = 'It is safer'"
    (clone.workspace / "accepted.toml").write_text(f"[[accept]]\n{text}")
    done = command(clone.workspace, "diff", clone.start, cwd=clone.path)
    assert "slower (accepted)" in done.stdout


def test_a_run_goes_past_a_commit_with_no_package_and_cuts_a_long_subject(clone):
    clone.git("mv", "torchrec", "elsewhere")
    (clone.path / "torchrec").symlink_to("/nowhere")
    odd = clone.commit("x" * 100_000)
    clone.git("revert", "--no-commit", "HEAD")
    mended = clone.commit("Put it back")
    done = command(clone.workspace, "run", "HEAD~2..HEAD")
    statuses = {
        id_: found[CONSTRUCTOR_CASE].status for id_, found in readings(clone.workspace).items()
    }
    assert statuses == {clone.start: "ok", odd: "failed", mended: "ok"}
    assert f"No value at {odd[:8]}" in done.stdout
    assert "xxx" in done.output and len(done.output) < 5000
