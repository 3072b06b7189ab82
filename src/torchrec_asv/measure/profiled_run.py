"""One run of `profile`: from a case's or a function's name to where its call spends its time."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from msgspec import structs

from torchrec_asv.compare.failure_text import debug_note
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.compare.timed_pairs import time_case
from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.plain_text import print_json, print_line, print_table
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case
from torchrec_asv.explain.hot_spot_text import summary_of, tables_of
from torchrec_asv.explain.hot_spots import HotSpots
from torchrec_asv.explain.profiling import where_time_goes
from torchrec_asv.measure.foreground import find_case
from torchrec_asv.measure.names import UnknownCase, measurable
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.reach.busiest_case import busiest_case, defines
from torchrec_asv.reach.traces import Traces
from torchrec_asv.site.explain_page import profile_page
from torchrec_asv.workspace.bench import Bench, open_bench
from torchrec_asv.workspace.workspace import Workspace


class Profiled(NamedTuple):
    case: Case
    target: Target
    found: HotSpots


def run_profile(workspace: Workspace, name: str, target: Target) -> Profiled:
    say(f"Target: {target.label} on stack {target.stack}")
    with open_bench(workspace, [target]) as bench:
        case = _choose(bench, name, target)
        job = partial(_time_and_profile, case=case, target=target, sampling=bench.sampling)
        try:
            with progress(f"Profiling {case.name}"):
                return Profiled(case, target, bench.engine.submit(job, case).result())
        except CaseError as error:
            reason = f"{case.name} cannot be profiled: {error.reason.rstrip('.')}."
            raise UserError(f"{reason} {debug_note(target.debug_command(case))}") from None


def _choose(bench: Bench, name: str, target: Target) -> Case:
    """Takes a name for a function's if the target defines one, and no case has that whole name."""
    timed = [b for b in measurable(bench.benchmarks) if b.metric == "time"]
    traces = Traces(bench, target)
    is_a_case = any(name in (b.name, *b.name.split(".")[:2]) for b in timed)
    if not is_a_case and re.fullmatch(r"[\w.]+", name) and defines(traces.tree, name):
        unasked = {benchmark.name for benchmark in bench.unasked}
        offered = (b for b in timed if b.name in unasked and b.tier != "stack" and not b.is_raw)
        return busiest_case(traces, [case for b in offered for case in b.cases], name)
    try:
        return find_case(timed, name)
    except UnknownCase as error:
        raise UserError(f"{target.label} defines no function {name!r}. {error}") from None


def _time_and_profile(lane: Lane, case: Case, target: Target, sampling: Sampling) -> HotSpots:
    side = time_case(lane, case, target, None, replace(sampling, max_pairs=sampling.min_pairs)).head
    if side.status != "ok":
        raise CaseError(side.status, side.reason)
    return where_time_goes(lane, case, target, median(side.values))


def print_profile(profiled: Profiled, top: int) -> None:
    print_line(profiled.case.name, "bold")
    for sentence in summary_of(profiled.found):
        print_line(sentence)
    for title, header, rows in tables_of(profiled.found, top):
        print_line()
        print_line(title, "bold")
        print_table(header, rows)


def print_profile_json(profiled: Profiled) -> None:
    case, target, found = profiled
    print_json({"case": case.name, "target": target.label, **structs.asdict(found)})


def write_profile_page(profiled: Profiled, output: Path) -> None:
    case, target, found = profiled
    write_atomically(output, profile_page(case.name, target.label, found).encode())
    say(f"Flame graph: {output.resolve().as_uri()}")
