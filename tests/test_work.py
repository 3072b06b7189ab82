"""`diff` times only the cases whose work changed. All is real."""

import json
import os
import re
import signal
import subprocess
import time
from functools import partial

import pytest
from helpers import (
    BIN,
    FAST,
    cli,
)
from in_process import few_pairs, invoke, one_engine, short_runs  # noqa: F401
from work_fixtures import MADE, PARTS, SLOW, SOURCE, clone, diff, edit, project, traced

from torchrec_asv.reach import traces
from torchrec_asv.sources.source import read_package
from torchrec_asv.suite import assembly
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.opening import find_workspace

__all__ = ["clone", "project", "traced"]  # Fixtures.
pytestmark = pytest.mark.stack
CASES = 10


def test_two_cases_are_timed_the_other_reached_are_checked_and_the_rest_is_unchanged(clone):
    edit(clone, "shared")
    found, verdicts, said = diff(clone, "--timings")
    assert list(verdicts.values()) == ["same", "same"]
    assert sorted([*verdicts, *found["checked"]]) == sorted(
        f"full.Shared.time_it({more})" for more in (0, 500, 1000, 1500)
    )
    assert "core.time_it" in found["unchanged"] and len(found["unchanged"]) == CASES - 4
    (timings,) = re.findall(r"Seconds on one lane: (.*)\.\n", said)
    seconds = {name: float(value) for name, value in map(str.split, timings.split(", "))}
    assert seconds.keys() > {"importing", "tracing", "setup", "sampling", "waiting", "explaining"}
    assert seconds["sampling"] > seconds["explaining"] == 0
    text = invoke("diff", "HEAD", "--tier", "reached", cwd=clone.workspace).stdout
    assert "Not timed: 6 cases unchanged" in text and ": 4 the same within 50%" in text


def test_a_wrong_output_shows_before_anything_is_timed_in_a_case_that_others_speak_for(clone):
    clone.replace(PARTS, "    return sum(range(2000))\n", "    return 0 * sum(range(2000))\n")
    _, verdicts, said = diff(clone, "--minutes", "0", status=1)
    assert verdicts == {"full.Shared.time_it(1500)": "failed"}
    assert said.index("fails on the head") < said.index("[1/1]")


def test_a_call_after_its_own_setup_is_checked_without_another_run(clone, tmp_path):
    log, path = tmp_path / "setups", clone.workspace / "benchmarks" / "once.py"
    path.write_text(
        "from torchrec import parts\ncounts, number = False, 1\n"
        f"def setup():\n    open({str(log)!r}, 'a').write('x')\n"
        # The edit is too small a part of this call for it to be one that is timed.
        "def time_it():\n    sum(range(10**6))\n    return parts.shared()\n"
        "def check_output(output):\n    assert output < 10**7\n"
    )
    try:
        edit(clone, "shared")
        assert "once.time_it" in diff(clone, "--minutes", "0", status=2)[0]["checked"]
        log.write_text("")
        edit(clone, "shared", "_ = 1")
        diff(clone, "--minutes", "0", status=2)
        assert log.read_text() == "xx"
        edit(clone, "shared", "return 10**8")
        assert diff(clone, "--minutes", "0", status=1)[1] == {"once.time_it": "failed"}
    finally:
        path.unlink()


def test_a_cost_that_lands_in_unedited_code_is_found_by_its_strides(clone):
    clone.replace(PARTS, "torch.ones(512, 512)", "torch.ones(512, 512).t()")
    _, verdicts, _ = diff(clone, status=1)
    assert next(iter(verdicts)) == "full.Tables.time_it('copies')"
    assert sorted(verdicts.values()) == ["same", "slower"]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("torchrec/debugging.py", "import gc\ngc.set_threshold(900)\n"),
        (PARTS, SOURCE + "_KEPT = torch.set_flush_denormal(False)\n"),
    ],
    ids=["in a new module", "in a value"],
)
def test_an_import_that_may_set_any_state_has_the_core_tier_timed(clone, path, text):
    clone.write(path, text)
    clone.write("torchrec/__init__.py", f"import {path[:-3].replace('/', '.')}\n")
    found, *_ = diff(clone, "--minutes", "0", status=2)
    clone.git("clean", "-qf")
    assert "core.time_it" in found["left_out"]


def test_a_variable_on_one_side_has_the_core_tier_timed_and_the_cases_that_read_it(
    clone, monkeypatch
):
    installed = read_package(clone.workspace / "benchmarks", "benchmarks")
    monkeypatch.setattr(assembly, "installed_files", lambda project: dict(installed))
    found, *_ = diff(clone, "HEAD", "--head-env", "COPYING=1", "--minutes", "0", status=2)
    assert found["left_out"] == ["core.time_it", "full.Tables.time_it('copies')"]
    assert found["unchanged"] == []


def test_a_tensor_that_lives_longer_is_weighed_whichever_operator_made_it(clone, monkeypatch):
    (path := clone.workspace / "benchmarks" / "made.py").write_text(MADE)
    try:
        installed = read_package(path.parent, "benchmarks")
        monkeypatch.setattr(assembly, "installed_files", lambda project: dict(installed))
        clone.replace(PARTS, "    make()\n", "    _first = make()\n")
        found, *_ = diff(clone, "--minutes", "0", status=2)
    finally:
        path.unlink()
    ways = "grown", "like_a_lookup", "plain"
    assert sorted(found["left_out"]) == [f"made.Made.peakmem_it({way!r})" for way in ways]


def test_a_slowdown_that_is_accepted_hides_none_in_the_cases_that_it_spoke_for(clone):
    edit(clone, "shared", SLOW)
    _, verdicts, _ = diff(clone, status=1)
    entries = (f'[[accept]]\ncase = "{name}"\nratio = 99\nreason = "Safer"\n' for name in verdicts)
    (accepted := clone.workspace / "accepted.toml").write_text("".join(entries))
    try:
        assert len(diff(clone, status=1)[1]) == 4
    finally:
        accepted.unlink()


def test_a_new_base_borrows_the_traces_whose_code_it_has(clone, traced):
    edit(clone, "shared", f"_ = {time.time_ns()}")
    clone.commit("A base that was never traced")
    edit(clone, "unused", "_ = 2")
    found, *_ = diff(clone, status=3)
    assert (traced, len(found["unchanged"])) == (["full.Shared.time_it"] * 4, CASES)


def test_a_new_method_and_a_guarded_import_have_only_the_users_of_the_class_traced(clone, traced):
    clone.append(PARTS, f"    def save(self):\n        return {time.time_ns()}\n")
    clone.append(PARTS, "try:\n    from json import dumps\nexcept ImportError:\n    pass\n")
    found, *_ = diff(clone, status=3)
    assert (traced, len(found["unchanged"])) == (["full.Training.time_it"] * 2, CASES)


def test_a_case_that_keeps_state_is_followed_until_its_rare_code_shows(clone):
    workspace = find_workspace(clone.workspace)
    with open_bench(workspace, [target := workspace.target("HEAD")]) as bench:
        cases = [case for case in bench.select(["Training"], kernels=False) if case.decides]
        how = {"target": target, "questions": traces.NOTHING_MORE, "length": "while calls differ"}
        jobs = [bench.engine.submit(partial(traces._trace, case=case, **how)) for case in cases]
        assert [job.result().rare for job in jobs] == [set(), {(PARTS, "Trainer.log")}]


def test_the_time_limit_holds_for_a_selection_too_and_the_report_says_what_it_cut(clone):
    edit(clone, "shared", "__import__('time').sleep(3000)")
    options = "-b", "Shared", "--minutes", "0.1", "--format", "json"
    found = json.loads(cli("diff", "HEAD", *options, cwd=clone.workspace, status=2).stdout)
    assert (found["outcome"], found["partial"], found["cases"]) == ("undecided", True, [])


def test_ctrl_c_prints_the_report_so_far(clone):
    edit(clone, "shared")
    with subprocess.Popen(
        [BIN / "torchrec-asv", "diff", "HEAD", "--tier", "full"],
        cwd=clone.workspace,
        env=os.environ | FAST,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        assert any(line.startswith("[1/") for line in running.stderr)
        running.send_signal(signal.SIGINT)
        report, said = running.communicate()
    assert (running.returncode, "Traceback" in said) == (130, False)
    assert "Partial result. A regression is not ruled out: Ctrl-C stopped the command" in report
    assert re.search(r"^same +full.Shared.time_it", report, re.MULTILINE)
    assert "Left out by Ctrl-C:" in report
