"""The counts that a GPU cluster would feel: their values, their lines, and the gate."""

import json
from functools import partial
from pathlib import Path
from typing import get_args

import pytest
from fakes import TIMED, paired
from helpers import Clone, asv, cli, make_workspace

from torchrec_asv.compare.jobs import read_side
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.errors import UserError
from torchrec_asv.worker.instruments.count_table import COUNTS, CountName
from torchrec_asv.worker.instruments.reports import CountSite
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.opening import find_workspace
from torchrec_asv.workspace.settings import read_settings

PLANTED = "torchrec/planted.py"
SHARDED = "torchrec/distributed/types.py"
# Wide, so that a busy test machine cannot leave a verdict open.
WIDE = "--threshold", "60"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The last commit adds a read to a plain function, and one to a sharded module's forward."""
    folder = tmp_path_factory.mktemp("counts")
    clone = Clone(folder / "clone")
    clone.write(PLANTED, "def step(x):\n    x.sort()\n")
    clone.commit("Plant a function")
    clone.append(PLANTED, "    x[0].item()\n")
    forward = "        ctx = self.create_context()\n"
    clone.replace(SHARDED, forward, f"{forward}        torch.ones(1).item()\n")
    clone.commit("Read two values")
    own = {"own.py": (Path(__file__).parent / "count_benchmarks.py").read_text()}
    clone.workspace = make_workspace(
        folder / "workspace", clone.path, benchmarks=own, lanes=1, reference="HEAD~1"
    )
    return clone


@pytest.fixture(scope="module")
def bench(clone):
    workspace = find_workspace(clone.workspace)
    with open_bench(workspace, [workspace.reference]) as bench:
        yield bench


@pytest.mark.stack
@pytest.mark.parametrize(
    ("pattern", "values"),
    [
        ("Reads.track_seven_host_reads", [7]),
        ("Reads.track_none_(host|collective|graph|recompiles)", [0] * 6),
        ("TwoRanks.track", [2, 2 * 3, 2 * (40 + 32), 0]),
        ("Simulated.track_it_(host|collective)", [1, 3, 40 + 32]),
        ("Compiled.track_it_graphs", [1, 2, 2]),
        ("Compiled.track_it_graph_breaks", [0, 1, 0]),
        ("Compiled.track_it_recompiles", [0, 0, 1]),
    ],
)
def test_exact_values(bench, pattern, values):
    read = partial(read_side, target=bench.workspace.reference)
    cases = bench.select([f"own.{pattern}"], kernels=False)
    sides = [bench.engine.submit(partial(read, case=case), case).result() for case in cases]
    assert [side.values or side.reason for side in sides] == [[value] for value in values]


@pytest.mark.stack
def test_a_benchmark_can_refuse_all_counts(bench):
    (case,) = bench.select(["own.Uncounted"], kernels=False)
    assert case.metric == "time"


@pytest.mark.stack
def test_a_read_in_a_sharded_forward_is_named_with_its_line_and_fails_the_gate(clone):
    options = "-b", r"large_world.TableWise.*, 8\)", "--gate-counts", "host_reads,graphs"
    done = cli("diff", "HEAD~1", "HEAD", *WIDE, *options, cwd=clone.workspace, status=1)
    line = 1 + (clone.path / SHARDED).read_text().splitlines().index("        torch.ones(1).item()")
    assert f"+1 in ShardedModule.forward ({SHARDED}:{line}): torch.ones(1).item()" in done.stdout
    assert "Regression: 1 the same within 60%. Counts: host_reads rose in 1 case" in done.stdout


@pytest.mark.stack
def test_a_rise_is_shown_and_is_no_regression_by_default(clone):
    options = "-b", "own.time_planted", "--format", "json"
    done = cli("diff", "HEAD~1", "HEAD", *WIDE, *options, cwd=clone.workspace)
    (case,) = json.loads(done.stdout)["cases"]
    assert (case["verdict"], case["regression"]) == ("same", False)
    assert (case["counts"]["host_reads"], case["counts"]["collective_calls"]) == ([0, 1], [0, 0])
    (change,) = case["count_changes"]
    where = {"file": PLANTED, "line": 3, "function": "step", "text": "x[0].item()"}
    assert change["lines"] == [where | {"values": [0, 1]}]


@pytest.mark.stack
@pytest.mark.parametrize(("gate", "status"), [("", 0), ("host_reads", 1)])
def test_asv_continuous_fails_only_under_the_gate(clone, gate, status):
    arguments = "continuous", "HEAD~1", "HEAD", "-b", "own.track_planted_host_reads"
    env = {"TORCHREC_ASV_GATE_COUNTS": gate}
    done = asv(*arguments, cwd=clone.workspace, env=env, status=status)
    assert ("is gated, and rose from 0 to 1" in done.output) == bool(gate)


def test_every_count_has_a_row_and_one_way_of_measuring():
    assert tuple(COUNTS) == get_args(CountName)
    others = [name for name, row in COUNTS.items() if bool(row.from_profile) == bool(row.hook)]
    assert others == ["instructions"]


def round_with(before, after):
    """Each side is a list of the lines that read once, as (number, text)."""
    measured = paired([1.0, 1.001] * 5)
    for side, lines in ((measured.base, before), (measured.head, after)):
        side.counts = {"host_reads": len(lines)}
        side.sites = [
            CountSite(name="host_reads", amount=1, file="a.py", function="f", line=n, text=text)
            for n, text in lines
        ]
    return measured


def test_lines_that_only_moved_are_not_blamed():
    measured = round_with(
        [(1, "a"), (2, "b"), (3, "c")], [(5, "new"), (6, "a"), (7, "a"), (8, "b")]
    )
    (change,) = Rule(0.03).judge(TIMED, [measured]).count_changes
    assert [(line.line, line.values) for line in change.lines] == [
        (5, (0, 1)),
        (7, (0, 1)),
        (None, (1, 0)),
    ]


def test_only_a_rise_that_every_round_shows_fails_the_gate():
    rule, read = Rule(0.03, gated=["host_reads"]), [(1, "a")]
    rise, fall, level = round_with([], read), round_with(read, []), round_with(read, read)
    rounds = [rise, rise], [level, rise], [fall]
    assert [rule.judge(TIMED, each).is_regression for each in rounds] == [True, False, False]


@pytest.mark.parametrize("typed", ["host_reads, graphs,", '["host_reads","graphs"]'])
def test_the_gate_is_read_as_it_is_typed(typed, monkeypatch):
    wanted = ["host_reads", "graphs"]
    assert read_settings({"gate_counts": wanted}, {}).gate_counts == wanted
    monkeypatch.setenv("TORCHREC_ASV_GATE_COUNTS", typed)
    assert read_settings({}, {}).gate_counts == wanted
    with pytest.raises(UserError, match="Did you mean 'host_reads'"):
        read_settings({}, {"gate_counts": "host_read"})
