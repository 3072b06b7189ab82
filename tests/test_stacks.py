"""No second torch is installed: another stack is the default's interpreter under another name."""

import json
import re
import sys
from types import SimpleNamespace

import json5
import pytest
from helpers import (
    CONSTRUCTOR,
    CONSTRUCTOR_CASE,
    SMALL_PACKAGE,
    Clone,
    asv,
    cli,
    made_up_workspace,
    make_workspace,
)
from packaging.requirements import Requirement

from torchrec_asv.core.errors import UserError
from torchrec_asv.core.records import Machine
from torchrec_asv.measure.run import choose_targets
from torchrec_asv.results.store import Store, all_stores
from torchrec_asv.sources.builtin import STACK_FILE
from torchrec_asv.stacks.install import ensure_installed, stack_folder
from torchrec_asv.stacks.table import DEFAULT_STACK, MATCHED_STACKS, StackSpec, find_stack
from torchrec_asv.timeline.epochs import current_epoch
from torchrec_asv.workspace.opening import find_workspace
from torchrec_asv.workspace.scaffold import config_with_stack


@pytest.fixture
def own():
    return {"own": {"python": str(ensure_installed(find_stack(DEFAULT_STACK, "cpu", {})))}}


@pytest.mark.parametrize(("build", "is_taken"), [("", True), ("+cu130", True), ("+cpu", False)])
def test_a_cuda_stack_takes_no_cpu_build(build, is_taken):
    stack = find_stack(DEFAULT_STACK, "cuda", {})
    pins = {pin.name: pin.specifier for pin in map(Requirement, stack.requirements)}
    assert (stack.torch + build in pins["torch"]) == is_taken
    assert (stack.fbgemm + build in pins["fbgemm-gpu"]) == is_taken


def test_a_pin_of_ones_own_replaces_the_shared_one():
    added = {"own": StackSpec(torch="2.13.0", fbgemm="1.8.0", packages=("Typing-Extensions>=4",))}
    pins = find_stack("own", "cpu", added).requirements
    assert [pin for pin in pins if re.match("typing.ext", pin, re.I)] == ["Typing-Extensions>=4"]


@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        (("stack:1.2", None), ("pypi:1.3.0", None), ("pypi:1.3.0", "1.2")),
        ((None, "1.9"), ("stack:1.2", None), ("pypi:1.2.0", "1.2")),
        ((None, "1.9"), (None, "1.0"), ("pypi:1.0.0", "1.0")),
        (("pypi:1.3.0", None), (None, "1.9"), ("pypi:1.3.0", "1.9")),
    ],
)
def test_the_second_side_of_measure_takes_the_rest_from_the_first(tmp_path, first, second, wanted):
    _, side = choose_targets(find_workspace(make_workspace(tmp_path)), first, second)
    assert (side.label, side.stack.name) == wanted


@pytest.mark.parametrize(("torch", "fbgemm"), [("2.13.0", "1.9.0"), ("2.99.0", "1.8.0")])
def test_a_mismatched_pair_is_named_with_the_pair_that_works(torch, fbgemm):
    added = {"odd": StackSpec(torch=torch, fbgemm=fbgemm)}
    message = f"fbgemm {fbgemm} does not load on torch {torch}.*torch 2.13.0 with fbgemm 1.8.0"
    with pytest.raises(UserError, match=message):
        find_stack("odd", "cpu", added)


def test_a_half_installed_stack_is_never_used_and_space_is_checked_first(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(tmp_path))
    stack = find_stack("1.0", "cpu", {})
    python = stack_folder(stack) / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.touch()
    assert "half installed" in cli("stack", "list", cwd=tmp_path).stdout
    monkeypatch.setenv("TORCHREC_ASV_MIN_FREE_GB", "1e9")
    with pytest.raises(UserError, match="GB free"):
        ensure_installed(stack)

    monkeypatch.setenv("TORCHREC_ASV_MIN_FREE_GB", "0")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(UserError, match=r"Could not install stack 1\.0"):
        ensure_installed(stack)
    assert not stack_folder(stack).exists()


def test_prune_keeps_the_workspaces_own_stack(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(tmp_path))
    folders = [stack_folder(find_stack(name, "cpu", {})) for name in (DEFAULT_STACK, "1.0")]
    for folder in folders:
        (folder / "bin").mkdir(parents=True)
        (folder / "bin" / "python").touch()
        (folder / "ready").touch()
    assert cli("stack", "prune", cwd=tmp_path).stdout == "Removed stack 1.0.\n"
    assert [folder.exists() for folder in folders] == [True, False]


def test_an_interpreter_without_torch_is_a_broken_stack(tmp_path):
    workspace = make_workspace(tmp_path, stack="bare", stacks={"bare": {"python": sys.executable}})
    done = cli("diff", "v1.0.0", "v1.1.0", cwd=workspace, status=2)
    assert "Stack bare is broken: ModuleNotFoundError: No module named 'torch'" in done.stderr


def test_each_commit_of_the_stack_history_runs_on_its_own_stack(tmp_path):
    workspace = find_workspace(make_workspace(tmp_path, "stacks"))
    targets = [workspace.target_at(commit) for commit in workspace.history.log("HEAD")]
    assert [target.stack.name for target in targets] == list(MATCHED_STACKS)


@pytest.mark.stack
def test_a_history_of_stacks_tracks_kernels(tmp_path, own):
    clone = Clone(tmp_path / "clone")
    clone.write(STACK_FILE, "own\n")
    clone.commit("Another stack")
    workspace = make_workspace(tmp_path / "workspace", clone.path, stacks=own)
    asv("run", "HEAD", "-b", r"fbgemm_sparse.*time_.*cumsum", cwd=workspace)
    ((_, readings),) = all_stores(workspace / "results")[0].all_readings()
    assert {reading.paired for name, reading in readings.items() if ".time_" in name} == {True}


@pytest.mark.stack
def test_diff_across_stacks_splits_the_change(tmp_path, own):
    workspace = make_workspace(tmp_path, stacks=own)
    sides = "pypi:0.8.0", "stack:own"
    done = cli("diff", *sides, "-b", CONSTRUCTOR, "--format", "json", cwd=workspace)
    (case,) = json.loads(done.stdout)["cases"]
    shares = case["shares"]
    assert case["verdict"] == "faster"
    assert shares["torchrec"] * shares["stack"] == pytest.approx(case["ratio"])
    assert shares["torchrec"] < shares["stack"] / 2


@pytest.mark.stack
def test_stack_use_measures_an_overlap_and_keeps_the_old_epoch(tmp_path, own):
    clone = Clone(tmp_path / "clone", files=SMALL_PACKAGE)
    clone.append("torchrec/__init__.py", "from torch import tomorrow\n")
    clone.commit("Outgrow the stack")
    workspace = made_up_workspace(tmp_path / "workspace", clone, stacks=own)
    asv("run", "ALL", "-b", CONSTRUCTOR, cwd=workspace, status=2)
    cli("stack", "use", "own", "--overlap", "1", "-b", CONSTRUCTOR, cwd=workspace)
    assert find_workspace(workspace).settings.stack == "own"
    old, new = (dict(store.all_readings()) for store in all_stores(workspace / "results"))
    assert (len(old), list(new)) == (2, [clone.first])
    assert all(found[CONSTRUCTOR_CASE].paired for found in new.values())


@pytest.mark.parametrize(
    "section",
    [
        "",
        '"torchrec_asv": {}',
        '"torchrec_asv": {"tier": "full"}',
        '"torchrec_asv": {"stack": "1"}',
    ],
)
def test_changing_the_stack_keeps_comments(section):
    edited = config_with_stack(f'{{\n  // "stack": "old" {{\n  "repo": "x", {section}\n}}', "1.9")
    assert json5.loads(edited)["torchrec_asv"]["stack"] == "1.9"
    assert '// "stack": "old" {' in edited


def test_another_build_of_torch_on_the_same_processor_is_another_epoch(tmp_path):
    workspace = find_workspace(make_workspace(tmp_path))

    def epoch_with(torch):
        versions = {"python": "3.11.7", "torch": torch}
        epoch = current_epoch(SimpleNamespace(workspace=workspace, versions=versions))
        store = Store(workspace.results, Machine("Xeon", "Xeon", "x86_64"), epoch)
        store.describe(versions)
        store.save(workspace.history.commit("HEAD"), [])
        return epoch.name

    names = list(map(epoch_with, ["2.13.0+cpu", "2.13.0"] * 2))
    assert names[0] != names[1] and names[:2] == names[2:]
