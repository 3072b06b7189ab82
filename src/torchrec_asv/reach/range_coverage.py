"""Which of the functions that a range of commits edits are entered by a timed call."""

from collections.abc import Mapping, Sequence
from functools import partial

from torchrec_asv.code.edited import is_library
from torchrec_asv.code.guards import needs_gpu
from torchrec_asv.core.console import say
from torchrec_asv.core.edit_records import CommitReach, Coverage, Edit
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.reach.commit_changes import edits_of_commit
from torchrec_asv.reach.coverage_by_tests import add_tests
from torchrec_asv.reach.traces import traces_on
from torchrec_asv.sources.commit_edits import Edits
from torchrec_asv.worker.instruments.places import MODULE
from torchrec_asv.workspace.bench import Bench, open_bench
from torchrec_asv.workspace.workspace import Workspace


def range_coverage(
    workspace: Workspace, spec: str, patterns: Sequence[str], seconds_for_tests: float = 0
) -> Coverage:
    line = workspace.history.line(spec)
    say(f"History: {workspace.history_name}")
    say(f"From:    {line[0]}")
    say(f"To:      {line[-1]}")
    with open_bench(workspace, [workspace.target_at(line[-1]), *workspace.witnesses]) as bench:
        has_cases = bench.unasked or patterns or not seconds_for_tests
        cases = bench.select(patterns, kernels=False, tier="full") if has_cases else []
        coverage = find_coverage(bench, line, cases)
        if seconds_for_tests:
            add_tests(bench, line, coverage, seconds_for_tests)
        return coverage


def find_coverage(
    bench: Bench,
    line: Sequence[Commit],
    cases: Sequence[Case],
    known: Mapping[str, CommitReach] = {},
) -> Coverage:
    """Finds the edited functions of each commit, and those of them that no timed call enters.

    `line` starts with the parent of the range. The `known` commits need no reading again.
    """
    # Whoever selects no time has asked about memory or a score alone.
    timed = [case for case in cases if case.metric == "time"] or [c for c in cases if c.decides]
    ends = (traces_on(bench, bench.workspace.target_at(end)) for end in (line[0], line[-1]))
    traces = [trace for end in ends for trace in end.of(timed).values()]
    entered = frozenset().union(*(trace.timed for trace in traces))
    named = frozenset().union(*(trace.names for trace in traces))
    loaded = frozenset().union(*(trace.loaded for trace in traces))
    coverage, history = Coverage(len(line) - 1, []), bench.workspace.history
    files = Edits(history, line, bench.workspace.own_code(history))

    def is_felt(edit: Edit) -> bool:
        if edit.kind == "function":
            return edit.place in entered
        return (
            edit.file in loaded
            if edit.name == MODULE
            else (edit.file, edit.name.partition(".")[0]) in named
        )

    with progress("Reading the edits", coverage.commits) as advance:
        for commit in line[1:]:
            edits = (
                []
                if commit.id in known
                else edits_of_commit(files, commit.id, partial(is_library, loaded=loaded))
            )
            lines = {e.place: e.line for e in edits if e.kind == "function" and e.is_on_both_sides}
            others = [edit for edit in edits if not edit.is_support] or edits
            if places := known[commit.id].edited if commit.id in known else frozenset(lines):
                at, missed = files.position[commit.id], places - entered
                unseen = (edit for edit in edits if edit.place in missed)
                for_gpus = {e.place for e in unseen if needs_gpu(files.read(at, e.file) or b"", e)}
                for_gpus |= known[commit.id].need_gpu if commit.id in known else set()
                coverage.editing.append(CommitReach(commit.id, places, missed, frozenset(for_gpus)))
                coverage.lines |= lines
            elif others and not any(map(is_felt, others)):
                coverage.unseen.append(CommitReach(commit.id, places, places))
            advance(1)
    return coverage
