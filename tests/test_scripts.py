"""A user's own script, run as it is."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
from helpers import DIAL, Clone, cli, make_workspace

from torchrec_asv.compare.jobs import check_side, read_side
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.compare.timed_pairs import time_case
from torchrec_asv.core.errors import UserError
from torchrec_asv.workspace.bench import open_bench, suite_of
from torchrec_asv.workspace.opening import find_workspace

EXAMPLES = Path(__file__).parents[1] / "examples"


def with_script(folder):
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).parent / "probe_script.py", folder / "train.py")
    (folder / "neighbour.py").write_text("ANSWER = 42\n")
    return folder


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    """The script's folder holds another torchrec, as a clone does."""

    def probe(how, script="train.py", **more):
        return {"script": script, "name": how, "args": f"{how} 'two words'", **more}

    folder = with_script(tmp_path_factory.mktemp("scripts"))
    (folder / "torchrec").mkdir()
    (folder / "torchrec" / "__init__.py").write_text("raise RuntimeError('the wrong one')")
    scripts = [
        *(probe(how, world_size=2) for how in ("report", "heavy", "rank")),
        *map(probe, ("exit", "swap")),
        probe("rank", "train.py:step", world_size=2),
        probe("unimplemented", "train.py:step"),
        probe("hang", timeout=6),
        {"script": f"{EXAMPLES}/train.py", "args": ["--steps", "2"], "name": "example"},
        {"script": f"{EXAMPLES}/train.py:step", "world_size": 2, "name": "sharded"},
    ]
    workspace = find_workspace(make_workspace(folder, scripts=scripts, lanes=1, pythonpath=["."]))
    with open_bench(workspace, [workspace.reference]) as bench:
        yield bench


def run(bench, job, name, **arguments):
    (case,) = bench.select([f"^script_{name}$"], kernels=False)
    arguments = arguments or {"target": bench.workspace.reference}
    return bench.engine.submit(partial(job, case=case, **arguments)).result()


@pytest.mark.stack
def test_ranks_run_as_under_torchrun_and_import_the_sides_own_tree(bench):
    root = bench.workspace.root
    side = run(bench, check_side, "report.Main.time_run")
    assert side.status == "ok", side.output
    first, second = (json.loads((root / f"report{rank}.json").read_text()) for rank in (0, 1))
    assert (first["name"], first["arguments"]) == ("__main__", ["report", "two words"])
    assert (first["answer"], first["total"], first["hosts"]) == (42, 2, ["0100007F"])
    assert (first["world"], second["world"]) == (["0", "2", "2"], ["1", "2", "2"])
    assert first["port"] == second["port"]
    (own,) = set(first["torchrec"])
    assert not Path(own).is_relative_to(root)
    assert not Path(first["scratch"]).exists()
    assert not (root / "__pycache__").exists()


@pytest.mark.stack
def test_another_ranks_sleep_and_memory_count(bench):
    reference, two = bench.workspace.reference, Sampling(min_pairs=2, max_pairs=2)
    timed = run(bench, time_case, "heavy.Main.time_run", head=reference, base=None, sampling=two)
    assert min(timed.head.values) > 1.5
    assert 300e6 < min(run(bench, read_side, "heavy.Main.peakmem_run").values) < 450e6


@pytest.mark.parametrize(
    ("name", "reason", "output"),
    [
        ("rank.Main.time_run", "rank 1 failed: ValueError: no data on rank 1", "Traceback"),
        ("rank.Function.time_step", "rank 1 failed: ValueError: no data on rank 1", "Traceback"),
        ("exit.Main.time_run", "SystemExit: no such data set at train.py:", "starting as 0"),
        ("unimplemented.Function.time_step", "NotImplementedError", "not on the CPU"),
        ("hang.Main.time_run", "gave no answer in 6 s", "starting as 0"),
        ("swap.Main.time_run", "RuntimeError: torchrec was imported from", "starting as 0"),
    ],
)
@pytest.mark.stack
def test_a_failure_has_its_reason_and_the_end_of_the_output(bench, name, reason, output):
    side = run(bench, check_side, name)
    assert (side.status, side.reason[: len(reason)]) == ("failed", reason)
    assert output in side.output


@pytest.mark.parametrize("name", ["example.Main.time_run", "sharded.Function.time_step"])
@pytest.mark.stack
def test_the_example_runs(bench, name):
    side = run(bench, check_side, name)
    assert side.status == "ok", side.output


@pytest.mark.stack
def test_diff_measures_only_the_function_and_says_which_edits_it_ran(tmp_path):
    clone = Clone(tmp_path / "clone")
    clone.plant_dial()
    clone.write(DIAL, "SPINS = 30000\n")
    clone.replace("torchrec/optim/keyed.py", "self._optimizer.step(", "self._optimizer.step(*(), ")
    options = "--script", "train.py:step", "--script-args", "plain", "--threshold", 40
    done = cli("diff", "HEAD", *options, "--format", "json", cwd=with_script(clone.path), status=1)
    found = json.loads(done.stdout)
    cases = {case["name"].removeprefix("script_train."): case for case in found["cases"]}
    assert {name: case["verdict"] for name, case in cases.items()} == {
        "Function.time_step": "slower",
        "Function.peakmem_step": "same",
        "Import.time_startup": "same",
    }
    assert cases["Function.time_step"]["causes"][0]["name"] == "_dawdle"
    assert [edit["name"] for edit in found["reach"]["covered"]] == ["SPINS"]
    assert [edit["reason"] for edit in found["reach"]["not_run"]] == ["the script does not run it"]
    assert done.stderr.index("on both sides at once") < done.stderr.index("[1/3]")


@pytest.mark.stack
def test_debug_shows_prints_and_the_traceback_and_opens_pdb(tmp_path):
    command = "debug", "train.py:step", "--script-args=divide", "--pdb"
    typed = "p 'divisor', divisor\nq\n"
    done = cli(*command, cwd=with_script(tmp_path), status=2, typed=typed, traceback=True)
    assert "starting as 0" in done.stdout
    assert "return 1 / divisor" in done.stderr
    assert "('divisor', 0)" in done.stdout
    assert "Failed: ZeroDivisionError: division by zero at train.py:" in done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--script", "absent.py"], "absent.py is not a file"),
        (["--script", "train.py --steps 3"], "arguments go in --script-args"),
        (["--script", "train.py:stpe"], "Did you mean 'step'"),
        (["--script", "train.py", "--script-args", "'open"], "cannot be split"),
        (["--script", "broken.py"], "not valid Python"),
        (["--world-size", "2"], "Name it with --script"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_starts(tmp_path, options, message):
    (with_script(tmp_path) / "broken.py").write_text("print 'hello'")
    assert (
        message in cli("diff", "pypi:1.0.0", "pypi:1.8.0", *options, cwd=tmp_path, status=2).stderr
    )


def test_a_series_restarts_with_the_script_its_helpers_or_its_arguments(tmp_path):
    make_workspace(with_script(tmp_path), scripts="train.py")

    def version(**settings):
        workspace = find_workspace(tmp_path, **settings)
        suite = suite_of(workspace, workspace.reference)
        return suite.open().read("benchmarks/script_train.py").split(b"version")[1][:40]

    first = version()
    (tmp_path / "neighbour.py").write_text("ANSWER = 42  # A comment.\n")
    (tmp_path / "unused.py").write_text("X = 1\n")
    assert version() == first
    assert version(scripts=[{"script": "train.py", "args": "-x"}]) != first
    (tmp_path / "neighbour.py").write_text("ANSWER = 43\n")
    assert version() != first
    with pytest.raises(UserError, match="Give one a `name`"):
        version(scripts=["train.py", {"script": "train.py", "world_size": 2}])
