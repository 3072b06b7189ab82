import json
import re

import pytest
from helpers import (
    CONSTRUCTOR,
    CONSTRUCTOR_CASE,
    DIAL,
    JAGGED,
    WHOLE_RUNS,
    Clone,
    cli,
    make_workspace,
)

from accuracy.bad_edits import BAD_EDITS
from accuracy.speed_ups import with_edit
from torchrec_asv.core.plain_text import code_span, markdown_table

# Wide, so that a busy test machine cannot leave a verdict open.
SELECT = ("-b", CONSTRUCTOR, "--threshold", "30%")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """`topic` adds a comment, while main moves on to a slowdown."""
    clone = Clone(tmp_path_factory.mktemp("diff") / "clone")
    clone.plant_dial()
    clone.git("branch", "topic")
    clone.turn_dial(3000)
    clone.git("checkout", "-q", "topic")
    clone.append(JAGGED, "# A comment\n")
    clone.commit("Comment")
    return clone


@pytest.fixture
def dirty(clone):
    yield clone
    clone.git("checkout", "-q", ".")


@pytest.mark.stack
def test_three_dots_compare_from_the_merge_base(clone):
    done = cli("diff", "main...HEAD", *SELECT, cwd=clone.path)
    last = done.stdout.splitlines()[-1]
    assert last == "No library code changed. No regression: 1 the same within 30%."
    assert re.search(rf"same +{re.escape(CONSTRUCTOR_CASE)} +[\d.]+ [nu]s", done.stdout)


@pytest.mark.stack
def test_an_uncommitted_slowdown_fails_and_is_explained(dirty):
    dirty.write(DIAL, "SPINS = 3000\n")
    how = {"cwd": dirty.path / "torchrec", "env": WHOLE_RUNS, "status": 1}
    done = cli("diff", "HEAD", *SELECT, "--format", "json", **how)
    (case,) = json.loads(done.stdout)["cases"]
    assert (case["name"], case["metric"], case["verdict"]) == (CONSTRUCTOR_CASE, "time", "slower")
    assert 1 < case["low"] < case["ratio"] < case["high"]
    assert (case["causes"][0]["name"], case["causes"][0]["file"]) == ("_dawdle", JAGGED)
    assert case["causes"][0]["lines"][0]["text"] in ("for _ in range(SPINS):", "pass")
    assert dirty.git("status", "--porcelain", "--ignored") == f"M {DIAL}"


@pytest.mark.stack
def test_an_accepted_slowdown_passes_and_is_listed(clone, tmp_path):
    workspace = make_workspace(tmp_path, clone.path)
    entry = f'[[accept]]\ncase = "{CONSTRUCTOR}"\nratio = 500\nreason = "<b>@all</b> | safer"\n'
    (workspace / "accepted.toml").write_text(entry)
    done = cli("diff", "topic", "main", *SELECT, "--format", "markdown", "--workspace", workspace)
    assert f"| slower (accepted) | `{CONSTRUCTOR}(keys=500, batch=16, pooling=5)` |" in done.stdout
    assert r"- `accepted up to 500x: <b>@all</b> | safer`" in done.stdout
    assert not (workspace / "results").exists()


@pytest.mark.parametrize(
    ("edit", "status", "reason"),
    [("SPINS = None", 1, "TypeError"), ("from torch import SPINS", 2, "needs a newer stack")],
)
@pytest.mark.stack
def test_a_case_that_stops_running(dirty, edit, status, reason):
    dirty.write(DIAL, edit)
    done = cli("diff", "HEAD", *SELECT, cwd=dirty.path, status=status)
    assert f"only on the head: {reason}" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nope"], "Unknown revision 'nope'"),
        (["pypi:1.8"], "Did you mean '1.8.0'"),
        (["HEAD", "./absent"], "holds no torchrec/__init__.py"),
        (["HEAD", "--threshold", "0"], "threshold is 0"),
        (["HEAD", "-b", "nothing_here"], "No case to run matches"),
    ],
)
@pytest.mark.stack
def test_bad_input_decides_nothing(clone, arguments, message):
    done = cli("diff", *arguments, cwd=clone.path, status=2)
    assert (done.stdout, message in done.stderr) == ("", True)


@pytest.mark.stack
def test_doctor_measures_the_reference_against_itself(tmp_path):
    done = cli("doctor", "-b", CONSTRUCTOR, cwd=tmp_path, env={"NO_COLOR": "1"})
    assert "fbgemm-gpu-cpu 1.8.0" in done.stdout
    (row,) = (line for line in done.stdout.splitlines() if line.startswith(CONSTRUCTOR_CASE))
    assert row.count("%") == 2


def test_text_cannot_leave_a_code_span():
    assert code_span("a`b\n<i>|") == "`` a`b <i>| ``"
    assert markdown_table(["a"], [["`x|y`"]]).endswith(r"| `x\|y` |")


@pytest.mark.stack
@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("drops the weights", 1, "only on the head: with weights, wrong output: wrong weights"),
        ("returns stale data", 1, "with other values in the same shapes, wrong output"),
        ("remembers by id", 0, "1 with a gain for repeated inputs only"),
    ],
)
def test_a_bad_edit_of_torchrec_is_not_called_faster(dirty, name, status, words):
    edit = BAD_EDITS[name]
    edited = with_edit({JAGGED: (dirty.path / JAGGED).read_bytes()}, edit)
    dirty.write(JAGGED, edited[JAGGED].decode())
    done = cli("diff", "HEAD", "-b", edit.case, "--threshold=30", cwd=dirty.path, status=status)
    assert words in done.stdout and "faster" not in done.output
