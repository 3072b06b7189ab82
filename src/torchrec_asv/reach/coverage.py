"""Which of the functions that a range of commits edits are entered by a timed call."""

from collections.abc import Mapping, Sequence

from torchrec_asv.core.console import say
from torchrec_asv.core.edits import CommitReach, Coverage
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.history.edits import Edits
from torchrec_asv.reach.edited import edits_in, is_code, is_library
from torchrec_asv.reach.traces import traces_on
from torchrec_asv.worker.tracer import Place
from torchrec_asv.workspace.bench import Bench, open_bench
from torchrec_asv.workspace.workspace import Workspace


def range_coverage(workspace: Workspace, spec: str, patterns: Sequence[str]) -> Coverage:
    line = workspace.history.line(spec)
    say(f"History: {workspace.history_name}")
    say(f"From:    {line[0]}")
    say(f"To:      {line[-1]}")
    with open_bench(workspace, [workspace.target_at(line[-1]), workspace.reference]) as bench:
        cases = bench.select(patterns, kernels=False, tier="full")
        return find_coverage(bench, line, cases)


def find_coverage(
    bench: Bench,
    line: Sequence[Commit],
    cases: Sequence[Case],
    known: Mapping[str, CommitReach] = {},
    files: Edits | None = None,
) -> Coverage:
    """Finds the edited functions of each commit, and those of them that no timed call enters.

    `line` starts with the parent of the range. The `known` commits need no reading again.
    `files` may be those of a longer line.
    """
    timed = [case for case in cases if case.metric == "time"]
    entered: set[Place] = set()
    loaded: set[str] = set()
    for end in (line[0], line[-1]):
        traces = traces_on(bench, bench.workspace.target_at(end)).of(timed)
        entered.update(*(trace.timed for trace in traces.values()))
        loaded.update(*(trace.loaded for trace in traces.values()))
    coverage, files = Coverage(len(line) - 1, []), files or Edits(bench.workspace.history, line)
    with progress("Reading the edits", coverage.commits) as advance:
        for commit in line[1:]:
            index = files.position[commit.id]
            lines = {
                edit.place: edit.line
                for path in filter(is_code, files.files_of(index))
                if commit.id not in known
                for edit in edits_in(path, files.read(index - 1, path), files.read(index, path))
                if edit.kind == "function" and edit.is_on_both_sides and is_library(edit, loaded)
            }
            if places := known[commit.id].edited if commit.id in known else frozenset(lines):
                coverage.editing.append(CommitReach(commit.id, places, places - entered))
                coverage.lines |= lines
            advance(1)
    return coverage
