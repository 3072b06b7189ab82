"""Which of the functions that a range of commits edits are entered by a timed call."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import chain, zip_longest

from msgspec.structs import replace

from torchrec_asv.code.edited import edits_in, is_code, is_library
from torchrec_asv.code.guards import needs_gpu
from torchrec_asv.core.console import say
from torchrec_asv.core.edit_records import CommitReach, Coverage, Edit
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.reach.nearby_tests import NearbyTests, is_test_file
from torchrec_asv.reach.search_of_tests import SearchOfTests
from torchrec_asv.reach.trace_records import Questions
from torchrec_asv.reach.traces import traces_on
from torchrec_asv.sources.commit_edits import Edits
from torchrec_asv.worker.instruments.places import MODULE, Place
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
            _add_tests(bench, line, coverage, seconds_for_tests)
        return coverage


def _add_tests(bench: Bench, line: Sequence[Commit], coverage: Coverage, seconds: float) -> None:
    """Counts what the tip's tests enter. The commits that nothing reaches yet are served first."""
    history, tip = bench.workspace.history, bench.workspace.target_at(line[-1])
    files, traces = Edits(history, line, bench.workspace.own_code(history)), traces_on(bench, tip)
    nearby, by_cases = NearbyTests(traces.tree, tip.stack.device == "cuda"), coverage.reached

    @cache
    def edited_tests(commit: str) -> list[Place]:
        return [edit.place for edit in _edits_in(files, commit, is_test_file)]

    def scores(place: Place) -> dict[str, float]:
        commits = (item.commit for item in coverage.editing if place in item.edited)
        return nearby.scores(place, [test for commit in commits for test in edited_tests(commit)])

    def wanted(is_urgent: bool) -> list[Place]:
        items = (item for item in coverage.editing if not (is_urgent and item.is_reached))
        in_turns = zip_longest(*(sorted(item.not_run - item.need_gpu) for item in items))
        return list(dict.fromkeys(filter(None, chain.from_iterable(in_turns))))

    search = SearchOfTests(traces, scores, seconds, bench.engine.lanes)
    with progress("Looking for tests that run the other edits"):
        for is_urgent in (True, False):
            for _, trace in search.run(partial(wanted, is_urgent), Questions()):
                entered = trace.timed if trace.status == "ok" else frozenset()
                coverage.editing = [
                    replace(c, not_run=c.not_run - entered) for c in coverage.editing
                ]
    coverage.tests_tried, coverage.by_tests = len(search.traced), coverage.reached - by_cases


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
                else _edits_in(files, commit.id, partial(is_library, loaded=loaded))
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


def _edits_in(files: Edits, commit: str, is_wanted: Callable[[str], bool]) -> list[Edit]:
    index = files.position[commit]
    return [
        edit
        for path in files.files_of(index)
        if is_code(path) and is_wanted(path)
        for edit in edits_in(path, files.read(index - 1, path), files.read(index, path))
    ]
