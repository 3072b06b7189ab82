"""One run of `measure`: from what was asked to its rows."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torchrec_asv.core.console import plural
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Benchmark, Case
from torchrec_asv.measure.grid import Values, build_cases, check_values
from torchrec_asv.measure.isa import isa_environment, processor_flags
from torchrec_asv.measure.names import find_benchmarks, measurable
from torchrec_asv.measure.row_jobs import measure_row, refuse_oversized
from torchrec_asv.measure.rows import Figures, Method, Results, Row, SideName, add_speedups
from torchrec_asv.pool.faults import CaseDoesNotFit
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.stacks.table import main_versions
from torchrec_asv.suite.known_suites import recall
from torchrec_asv.suite.tables import module_name
from torchrec_asv.workspace.bench import open_bench, suite_of
from torchrec_asv.workspace.notices import announce_cases
from torchrec_asv.workspace.workspace import Workspace

# A target and its stack, as the options name them.
Choice = tuple[str | None, str | None]


@dataclass(frozen=True, kw_only=True)
class Request:
    names: Sequence[str]
    models: Sequence[Path]
    values: Values
    baseline: bool | None
    isa: str | None
    method: Method


def choose_targets(workspace: Workspace, first: Choice, second: Choice) -> list[Target]:
    """Returns one target or two. The second takes from the first what it does not name itself."""
    targets = [_choose(workspace, *first)]
    if any(second):
        spec, stack = second
        if not stack and not (spec and spec.startswith("stack:")):
            has_stack = first[1] or (first[0] or "").startswith("stack:")
            stack = targets[0].stack.name if has_stack else None
        targets.append(_choose(workspace, spec or first[0], stack))
    return targets


def _choose(workspace: Workspace, spec: str | None, stack: str | None) -> Target:
    """Resolves one side. A stack without a target runs its own release."""
    if spec:
        return workspace.target(spec, stack or "")
    return workspace.target(f"stack:{stack}") if stack else workspace.default_target


def list_benchmarks(
    workspace: Workspace, names: Sequence[str], models: Sequence[Path]
) -> list[Benchmark]:
    """Returns the named benchmarks, or all of them where nothing is named."""
    suite = suite_of(workspace, target := workspace.default_target, models)
    with open_bench(workspace, [target], suite, is_serial=True) as bench:
        wanted = [*names, *map(module_name, models)] or ["*"]
        return find_benchmarks(measurable(bench.benchmarks), wanted)


def run_request(workspace: Workspace, targets: Sequence[Target], request: Request) -> Results:
    settings = workspace.settings
    if request.isa and settings.device == "cuda":
        raise UserError("--isa chooses among CPU kernels. Leave it out with the device cuda.")
    environment = isa_environment(request.isa, processor_flags()) if request.isa else {}
    suite = suite_of(workspace, targets[0], request.models)
    names = [*request.names, *map(module_name, request.models)]
    if known := recall(suite):
        check_values(find_benchmarks(measurable(known), names), request.values)
    with open_bench(workspace, targets, suite, environment, is_serial=True) as bench:
        benchmarks = find_benchmarks(measurable(bench.benchmarks), names)
        cases = build_cases(benchmarks, request.values, request.baseline, settings.device)
        announce_cases(cases)
        submit = bench.engine.submit
        with progress("Loading the targets"):
            submit(partial(refuse_oversized, cases=cases, targets=targets)).result()
            sides = [submit(partial(_name_side, target=target)).result() for target in targets]
        results = Results(
            machine=bench.engine.machine,
            device=settings.device,
            threads=settings.threads,
            isa=request.isa,
            method=request.method,
            sides=sides,
        )
        job = partial(measure_row, targets=targets, method=request.method, sampling=bench.sampling)
        with progress(f"Measuring {plural(len(cases), 'case')}", len(cases)) as advance:
            for case in cases:
                results.rows.append(
                    row := _row(submit(partial(job, case=case), case), case, targets)
                )
                for target, figures in zip(targets, row.by_side, strict=True):
                    if figures.status not in ("ok", "skipped"):
                        figures.debug = target.debug_command(case)
                advance(1)
    add_speedups(results.rows)
    return results


def _row(job: Future[Row], case: Case, targets: Sequence[Target]) -> Row:
    """Waits for a row. A size too large for the machine fails alone, since nothing is stored."""
    try:
        return job.result()
    except CaseDoesNotFit as fault:
        reason = f"{fault.cause}. {fault.remedy}"
        return Row(case, [Figures(status="failed", reason=reason) for _ in targets])


def _name_side(lane: Lane, target: Target) -> SideName:
    return SideName(target.label, target.stack.name, main_versions(lane.versions(target.stack)))
