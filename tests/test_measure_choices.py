"""What `measure` makes of its arguments and its rows, without loading a stack."""

import csv
import io
from pathlib import Path

import pytest
from typer.testing import CliRunner

from torchrec_asv.commands import build_app
from torchrec_asv.core.case_names import short_name
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import Benchmark, Case, Machine
from torchrec_asv.measure.grid import build_cases, read_values
from torchrec_asv.measure.isa import isa_environment
from torchrec_asv.measure.listing import render_listing
from torchrec_asv.measure.names import find_benchmarks, measurable
from torchrec_asv.measure.row_files import render_csv
from torchrec_asv.measure.row_plot import save_plot
from torchrec_asv.measure.row_table import render_tables
from torchrec_asv.measure.rows import Figures, Method, Results, Row, SideName, Timing, add_speedups


def benchmark(name, grid, metric="time", **fields):
    params = [list(map(repr, values)) for values in grid.values()]
    return Benchmark(
        name=name,
        method=name,
        metric=metric,
        unit="bytes" if metric == "track" else "seconds",
        version="1",
        params=params,
        param_names=list(grid),
        **fields,
    )


KJT = benchmark(
    "kjt.ToDict.time_to_dict",
    {"keys": [500], "pooling": [5], "mode": ["eager"]},
    choices={"mode": ["'eager'", "'script'"]},
    doc="Splits a KJT.",
)
GEMM = benchmark("gemm.Plain.time_run", {"m": [1], "dtype": ["fp32", "int8", "fp8"]}, tier="stack")
RANKS = benchmark(
    "sharded.Memory.track_step", {"world_size": [2], "rank": [0, 1]}, "track", all_cores=True
)
OWN = benchmark("own.time_it", {"shape": [(1, 2), (3, 4)], "scale": [0.5], "mode": ["lazy"]})
SUITE = measurable(
    [
        *(KJT, GEMM, RANKS, OWN),
        benchmark("kjt.ToDict.peakmem_to_dict", {}, "memory"),
        benchmark("kjt.ToDict.track_to_dict_python_calls", {}, "python_calls"),
        benchmark("kjt.Large.peakmem_build", {}, "memory"),
    ]
)


def chosen(benchmarks, *assignments, baseline=None, device="cpu", **options):
    values = read_values({name: text.split() for name, text in options.items()}, assignments)
    cases = build_cases(benchmarks, values, baseline, device)
    return [tuple(Row(case, []).params.values()) for case in cases]


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("kjt", ["kjt.Large.build", "kjt.ToDict.to_dict"]),
        ("todict", ["kjt.ToDict.to_dict"]),
        ("kjt.ToDict.peakmem_to_dict", ["kjt.ToDict.to_dict"]),
        ("Memory.step", ["sharded.Memory.track_step"]),
        ("*.r?n", ["gemm.Plain.run"]),
    ],
)
def test_names(name, found):
    assert list(map(short_name, find_benchmarks(SUITE, [name, name]))) == found


def test_unknown_name():
    with pytest.raises(UserError, match=r"Did you mean 'to_dict'\? Valid: gemm, kjt, own, sharded"):
        find_benchmarks(SUITE, ["to_dic"])


def test_lists_ranges_and_repeats_combine():
    assert chosen([KJT], keys="1..2,1e3 2", pooling="0.5", mode="Script") == [
        (keys, 0.5, "script") for keys in (1, 2, 1000)
    ]
    assert chosen([OWN], "shape=(3,4)", "scale=2,0.25") == [
        ("(3, 4)", scale, "lazy") for scale in (2, 0.25)
    ]


def test_a_value_goes_to_the_cases_that_take_it(capsys):
    assert chosen([KJT, OWN], keys="7", mode="script") == [(7, 5, "script")]
    assert "own.it is left out for mode script" in capsys.readouterr().err


def test_baseline_and_fp8():
    def dtypes(**options):
        return [dtype for _, dtype in chosen([GEMM], **options)]

    assert dtypes() == dtypes(dtype="int8") == ["fp32", "int8"]
    assert dtypes(device="cuda") == ["fp32", "int8", "fp8"]
    assert dtypes(baseline=False) == ["int8"]
    assert dtypes(baseline=False, dtype="fp8,fp32") == ["fp8", "fp32"]


def test_every_rank_of_each_world():
    assert chosen([RANKS], world_size="1,3") == [(1, 0), (3, 0), (3, 1), (3, 2)]
    assert chosen([RANKS], "rank=0") == [(2, 0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "jit"}, "--mode cannot be 'jit'. Valid: eager, script."),
        ({"rows": "5"}, "None of these cases takes --rows. Valid: --keys, --pooling, --mode."),
        ({"baseline": True}, "--baseline is for matrix products"),
        ({"keys": "1..100", "pooling": "1..100"}, "make 10,000 cases"),
    ],
)
def test_values_that_the_cases_refuse(options, message):
    with pytest.raises(UserError) as refusal:
        chosen([KJT], **options)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name a case"),
        ("ebc --num-iters 0", "--num-iters"),
        ("ebc --warmup -1", "--warmup"),
        ("ebc --keys 0", "--keys cannot be '0'. Valid: positive whole numbers."),
        ("ebc --tables 2.5", "--tables cannot be '2.5'"),
        ("ebc --pooling inf", "--pooling cannot be 'inf'. Valid: positive numbers."),
        ("ebc --batch 1,024", "a comma separates values"),
        ("ebc -M 9..1", "a range rises"),
        ("ebc --param size", "NAME=VALUE"),
        ("ebc --isa sse", "Valid: avx2, avx512,"),
        ("ebc --device tpu", "Valid: cpu, cuda"),
        ("ebc --stack 0.1", "Unknown stack '0.1'"),
        ("ebc --plot out.gif", "must end in .png, .svg, .pdf"),
        ("ebc --csv no/out.csv", "there is no folder no"),
        ("ebc --csv - --json -", "--csv and --json both name -"),
        ("--tables a.csv --csv ./a.csv", "--tables and --csv both name a.csv"),
        ("--tables a.csv", "Tables file a.csv: it cannot be read"),
        ("ebc --device cuda", "finds no GPU"),
    ],
)
def test_refused_before_a_stack_is_loaded(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))  # No nvidia-smi, even beside a GPU.
    # The shared cache may know the suite's cases, depending on which tests ran before.
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(tmp_path / "cache"))
    done = CliRunner().invoke(build_app(), ["measure", *arguments.split()])
    assert done.exit_code != 0
    assert message in f"{done.output}{done.exception}"
    assert not list(tmp_path.glob("cache/stacks/*"))


def test_an_instruction_set_that_the_processor_lacks():
    assert isa_environment("avx2", {"avx2"}) == {"FBGEMM_ENABLE_INSTRUCTIONS": "AVX2"}
    with pytest.raises(UserError, match=r"lacks avx512\. Valid here: avx2\."):
        isa_environment("avx512", {"avx2", "avx512f"})


def test_timing():
    timing = Timing.of([float(seconds) for seconds in range(1, 12)])
    assert timing == Timing(iterations=11, mean=6, std=11**0.5, p50=6, p90=10)
    assert Timing.of([2.0]).std is None


def results_of(*rows):
    add_speedups(list(rows))
    sides = [SideName(name, "1.0", {"torch": "2.5"}) for name in ("new", "old")]
    return Results(
        machine=Machine("cpu", "Some CPU", "x86_64"),
        device="cpu",
        threads=1,
        isa=None,
        method=Method(),
        sides=sides[: len(rows[0].by_side)],
        rows=list(rows),
    )


def timed(seconds):
    return Figures(timing=Timing.of([seconds] * 2), memory=8_000_000, work={"flops": 4e6})


PAIRED = results_of(
    Row(Case(GEMM, ("8", "'fp32'")), [timed(0.004), timed(0.002)], Interval(2, 1.9, 2.1)),
    Row(Case(GEMM, ("8", "'int8'")), [timed(0.001), Figures(status="skipped", reason="no")]),
)


def test_table():
    assert render_tables(PAIRED).splitlines() == [
        "Target: new on stack 1.0 (torch 2.5)",
        "Against: old on stack 1.0 (torch 2.5)",
        "Machine: Some CPU, 1 thread, warm caches",
        "",
        "gemm.Plain.run  m=8",
        "  dtype  side     iters  mean   std   P50   P90  memory  GFLOPS  vs fp32  time ratio"
        "  95% interval  status",
        "  fp32   target       2  4 ms  0 ns  4 ms  4 ms    8 MB       1                   2x"
        "  1.9x to 2.1x",
        "  fp32   against      2  2 ms  0 ns  2 ms  2 ms    8 MB       2",
        "  int8   target       2  1 ms  0 ns  1 ms  1 ms    8 MB       4    4.00x",
        "  int8   against" + " " * 84 + "skipped",
    ]


def test_csv_keeps_text_as_text():
    own = benchmark("own.time_it", {"label": ["=A1"], "code": ["007"], "status": [-1]})
    failed = Figures(status="failed", reason='@odd, "very"\nodd')
    (line,) = csv.DictReader(io.StringIO(render_csv(results_of(Row(own.cases[0], [failed])))))
    assert (line["label"], line["code"], line["param_status"]) == ("'=A1", "'007", "-1")
    assert (line["status"], line["reason"]) == ("failed", '\'@odd, "very"\nodd')
    assert line["stack"] == "stack:1.0"


def test_plot_of_bars(tmp_path: Path):
    save_plot(PAIRED, tmp_path / "plot.svg")
    text = (tmp_path / "plot.svg").read_text()
    assert "dtype=fp32 against" in text and "GFLOPS" in text
    assert "dtype=int8 against" not in text


def test_listing():
    assert render_listing([KJT]).splitlines() == [
        "kjt.ToDict (core)",
        "  Splits a KJT.",
        "  Operations: to_dict",
        "  Tracked at: --keys 500 --pooling 5 --mode eager",
        "  Valid mode: eager, script",
    ]
