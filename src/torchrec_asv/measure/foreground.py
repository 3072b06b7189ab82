"""One run of `debug`: from a name to one case, which runs once in the foreground."""

import ast
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.plain_text import print_line
from torchrec_asv.core.records import Benchmark, Case, Status
from torchrec_asv.measure.names import find_benchmarks
from torchrec_asv.measure.run import Choice, choose_targets
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.suite.assembly import SuiteError
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.workspace import Workspace

NAMES_SHOWN = 8


def target_at_hand(workspace: Workspace, choice: Choice) -> Target:
    """Returns the chosen target, or else the working tree, or else the reference."""
    spec, stack = choice
    if workspace.checkout and not spec:
        return workspace.working_tree(workspace.checkout, stack or "")
    return choose_targets(workspace, choice, (None, None))[0]


def debug_case(
    workspace: Workspace,
    name: str,
    target: Target,
    with_pdb: bool,
) -> Status:
    try:
        with open_bench(workspace, [target, workspace.reference], is_serial=True) as bench:
            case = find_case(bench.benchmarks, name)
            say(f"Running {case.name} on {target.label}, stack {target.stack}")
            job = partial(Lane.debug, target=target, case=case, with_pdb=with_pdb)
            value, is_checked = bench.engine.submit(job, case).result()
    except SuiteError as error:
        print(error.output, file=sys.stderr)
        raise
    except CaseError as error:
        word, style = ("Skipped", "yellow") if error.status == "skipped" else ("Failed", "red")
        print_line(f"{word}: {error.reason}", style)
        return error.status
    returned = f", and returned {value}" if value else ""
    check = "Its output passed the check" if is_checked else "It has no output check"
    print_line(f"It ran{returned}. {check}.")
    return "ok"


def find_case(benchmarks: Sequence[Benchmark], name: str) -> Case:
    """Finds a case by its name and parameters, by a search as with -b, or as `measure` does."""
    methods = {item.name: item for item in benchmarks if item.name == item.method}
    cases = [case for item in benchmarks for case in item.cases]
    found = [case for case in cases if name in (case.name, case.benchmark.name)]
    stem, bracket, rest = name.partition("(")
    if (
        not found
        and bracket
        and stem in methods
        and (params := _literals(f"({rest}", methods[stem]))
    ):
        return Case(methods[stem], params)
    with suppress(re.error):
        found = found or [case for case in cases if case.decides and re.search(name, case.name)]
    found = found or [c for b in find_benchmarks(list(methods.values()), [name]) for c in b.cases]
    if len(names := list(dict.fromkeys(case.benchmark.method for case in found))) > 1:
        shown = ", ".join(names[:NAMES_SHOWN])
        if len(names) > NAMES_SHOWN:
            shown += f" and {len(names) - NAMES_SHOWN} more"
        raise UserError(f"{name!r} matches {shown}. Name one.")
    if len(found) > 1:
        say(f"This is the first of {len(found)} cases. The last is {found[-1].workload}")
    return Case(methods[names[0]], found[0].params)


def _literals(text: str, benchmark: Benchmark) -> tuple[str, ...]:
    with suppress(ValueError, SyntaxError):
        values = ast.literal_eval(f"[{text.strip()[1:-1]}]")
        if len(values) == len(benchmark.params):
            return tuple(map(repr, values))
    return ()
