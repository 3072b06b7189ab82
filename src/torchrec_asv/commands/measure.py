import re
from pathlib import Path
from typing import Annotated, Any

import typer

from torchrec_asv.commands.options import (
    DeviceOption,
    ScriptArgsOption,
    ScriptOption,
    StackOption,
    TimingsOption,
    TorchrecOption,
    WorkspaceOption,
    add_scripts,
)
from torchrec_asv.core.errors import UserError
from torchrec_asv.measure.destinations import check_destinations, write_results
from torchrec_asv.suite.script_spec import MOST_RANKS
from torchrec_asv.workspace.opening import find_workspace

SOME_FAILED, SOME_SKIPPED = 2, 3
# Sizes are the user's here, so a setup may take far longer than a tracked one.
DEFAULT_TIMEOUT = 600
Texts = list[str] | None


def _list(about: str, *names: str) -> Any:
    return typer.Option(*names, metavar="LIST", help=about)


def _file(about: str) -> Any:
    return typer.Option(metavar="FILE", help=about, readable=False)


def _count(about: str, least: int) -> Any:
    return typer.Option(metavar="N", min=least, help=about)


def _ranks(texts: Texts) -> int:
    text = ",".join(texts or ["1"])
    if not (text.isdecimal() and 1 <= int(text) <= MOST_RANKS):
        raise UserError(f"With --script, --world-size is one number from 1 to {MOST_RANKS}.")
    return int(text)


def measure(
    context: typer.Context,
    cases: Annotated[
        Texts,
        typer.Argument(metavar="[CASE]...", help="A module, class or operation: see `list`."),
    ] = None,
    keys: Annotated[Texts, _list("Keys of a KJT or KeyedTensor.")] = None,
    batch: Annotated[Texts, _list("Batch sizes.")] = None,
    pooling: Annotated[Texts, _list("Mean ids per bag.")] = None,
    tables: Annotated[
        Texts,
        typer.Option(
            metavar="LIST|FILE",
            help="Numbers of tables, or your model as a CSV of name, rows, width and pooling.",
        ),
    ] = None,
    rows: Annotated[Texts, _list("Rows per table.")] = None,
    width: Annotated[Texts, _list("Embedding widths.")] = None,
    b: Annotated[Texts, _list("Matrix products per call.", "--b", "-B")] = None,
    m: Annotated[Texts, _list("Rows of the activations.", "--m", "-M")] = None,
    n: Annotated[Texts, _list("Columns of the product.", "--n", "-N")] = None,
    k: Annotated[Texts, _list("Inner dimensions.", "--k", "-K")] = None,
    groups: Annotated[Texts, _list("Groups or segments.")] = None,
    mode: Annotated[Texts, _list("Such as eager, script or compile.")] = None,
    dtype: Annotated[Texts, _list("Such as fp16, int8 or int4.")] = None,
    sharding: Annotated[Texts, _list("Such as table_wise, column_wise or row_wise.")] = None,
    world_size: Annotated[Texts, _list("Numbers of ranks.")] = None,
    param: Annotated[
        Texts, typer.Option(metavar="NAME=LIST", help="Any parameter, by its name.")
    ] = None,
    script: ScriptOption = None,
    script_args: ScriptArgsOption = None,
    torchrec: TorchrecOption = None,
    num_iters: Annotated[int | None, _count("Timed calls. Default: 0.5 s of them.", 1)] = None,
    warmup: Annotated[int | None, _count("Untimed calls. Default: until it is warm.", 0)] = None,
    threads: Annotated[int | None, _count("Threads, each on a core. Default: 1.", 1)] = None,
    flush: Annotated[bool, typer.Option(help="Flush the caches before each call.")] = False,
    baseline: Annotated[
        bool | None, typer.Option(help="Run fp32 (MKL) beside a matrix product. Default: yes.")
    ] = None,
    isa: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="FBGEMM's instruction set: avx2, avx512, avx512_256, avx512_e1 or avx512_e1_256.",
        ),
    ] = None,
    device: DeviceOption = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="TARGET", help="pypi:VERSION, a revision or a folder. Default: the reference."
        ),
    ] = None,
    stack: StackOption = None,
    against: Annotated[
        str | None, typer.Option(metavar="TARGET", help="A second side, paired with the first.")
    ] = None,
    against_stack: Annotated[
        str | None, typer.Option(metavar="NAME", help="The stack of the second side.")
    ] = None,
    timeout: Annotated[
        int | None, _count("Seconds for one setup or call. Default: 600, and 3600 for a script.", 1)
    ] = None,
    csv: Annotated[Path | None, _file("Write CSV; - prints it.")] = None,
    json: Annotated[Path | None, _file("Write JSON, with every iteration; - prints it.")] = None,
    plot: Annotated[Path | None, _file("Draw a .png, .svg or .pdf.")] = None,
    trace: Annotated[Path | None, _file("Write one call of each case as a Chrome trace.")] = None,
    timings: TimingsOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Measure any case at any size. Nothing is stored.

    A LIST is values with commas between them, or a range such as 1..8. Every combination runs.
    The exit status is 3 if a case was skipped, and 2 if one failed.

    Example: torchrec-asv measure Gemm.gemm -M 1,16,256 --dtype fp16,int8 --num-iters 100
    """
    from torchrec_asv.core.parameters import WITH_OPTION
    from torchrec_asv.measure.grid import read_values
    from torchrec_asv.measure.rows import Method
    from torchrec_asv.measure.run import Request, choose_targets, run_request

    counts = [text for text in tables or [] if re.fullmatch(r"-?\d[-+\d\s,._eE]*", text)]
    models = [Path(text) for text in tables or [] if text not in counts]
    if not (cases or models or script):
        raise UserError(
            "Name a case, or give --script or --tables FILE. `torchrec-asv list` shows the cases."
        )
    found = find_workspace(
        workspace,
        required=False,
        threads=threads,
        device=device,
        lanes=1,
        timings=timings,
        torchrec=torchrec,
    )
    found.config.setdefault("default_benchmark_timeout", DEFAULT_TIMEOUT)
    found.timeout = timeout
    scripts = add_scripts(found, script, script_args, _ranks(world_size) if script else 1)
    lists = {name: context.params[name] or [] for name in WITH_OPTION} | {"tables": counts}
    if script:
        lists["world_size"] = []
    request = Request(
        names=[*(cases or []), *scripts],
        models=models,
        values=read_values(lists, param or []),
        baseline=baseline,
        isa=isa and isa.lower(),
        method=Method(iterations=num_iters, warmup=warmup, flush=flush, trace=bool(trace)),
    )
    named = {"--csv": csv, "--json": json, "--plot": plot, "--trace": trace}
    files = {option: path for option, path in named.items() if path}
    check_destinations(files, models)
    targets = choose_targets(found, (target, stack), (against, against_stack))
    results = run_request(found, targets, request)
    write_results(results, files)
    statuses = {figures.status for row in results.rows for figures in row.by_side} - {"ok"}
    if statuses:
        raise typer.Exit(SOME_SKIPPED if statuses == {"skipped"} else SOME_FAILED)


def register(app: typer.Typer) -> None:
    app.command()(measure)
