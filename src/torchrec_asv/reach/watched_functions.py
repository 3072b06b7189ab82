"""Listing a commit's functions, and those that each case enters, for the site's search."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from torchrec_asv.code.edited import is_library
from torchrec_asv.code.outline import Function, parsed
from torchrec_asv.core.edit_records import Functions
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.reach.traces import traces_on
from torchrec_asv.worker.instruments.places import Place
from torchrec_asv.workspace.bench import Bench


def functions_at(
    bench: Bench, commit: Commit, cases: Sequence[Case], known: Iterable[str]
) -> list[Functions]:
    """Gives a record of all functions, and one for each case.

    A case that fails enters none, and nor does a `known` workload that has left the suite.
    """
    traces = traces_on(bench, bench.workspace.target_at(commit))
    found, tree = traces.of(cases), traces.tree
    suite = {case.workload for benchmark in bench.benchmarks for case in benchmark.cases}
    entered = dict.fromkeys(set(known) - suite, frozenset[Place]()) | {
        case.workload: trace.timed | trace.rare if trace.status == "ok" else frozenset()
        for case in cases
        for trace in [found[case.name]]
    }
    running = {file for places in entered.values() for file, _ in places}
    files = (path for path in tree.paths if path.endswith(".py") and is_library(path, running))
    defined = {(path, name) for path in files for name in _names_in(parsed(tree.read(path) or b""))}
    return [
        Functions.of("", commit.date, defined),
        *(Functions.of(name, commit.date, places & defined) for name, places in entered.items()),
    ]


def _names_in(node: ast.AST, prefix: str = "") -> Iterator[str]:
    """Yields the functions' names as traces have them. One inside another has none of its own."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function):
            yield prefix + child.name
        elif isinstance(child, ast.ClassDef):
            yield from _names_in(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _names_in(child, prefix)
