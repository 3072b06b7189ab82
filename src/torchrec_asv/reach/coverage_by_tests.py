"""Counting the edited functions of a range that tests enter."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import chain, zip_longest

from msgspec.structs import replace

from torchrec_asv.core.edit_records import CommitReach, Coverage
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Commit
from torchrec_asv.reach.commit_changes import edits_of_commit
from torchrec_asv.reach.nearby_tests import is_test_file
from torchrec_asv.reach.search_of_tests import SearchOfTests
from torchrec_asv.reach.trace_records import Questions
from torchrec_asv.reach.traces import traces_on
from torchrec_asv.sources.commit_edits import Edits
from torchrec_asv.worker.instruments.places import Place
from torchrec_asv.workspace.bench import Bench


def add_tests(bench: Bench, line: Sequence[Commit], coverage: Coverage, seconds: float) -> None:
    """Serves the commits that nothing reaches first: by the tip's tests, and then by their own."""
    history, by_cases = bench.workspace.history, coverage.reached
    files = Edits(history, line, bench.workspace.own_code(history))
    deadline, tried = time.monotonic() + seconds, set[str]()

    @cache
    def edited_tests(commit: str) -> list[Place]:
        return [edit.place for edit in edits_of_commit(files, commit, is_test_file)]

    def edited_with(place: Place) -> list[Place]:
        commits = (item.commit for item in coverage.editing if place in item.edited)
        return [test for commit in commits for test in edited_tests(commit)]

    def search_at(commit: Commit, serves: Callable[[CommitReach], bool]) -> None:
        def wanted() -> list[Place]:
            own = (sorted(c.not_run - c.need_gpu) for c in coverage.editing if serves(c))
            return list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*own)))))

        if not wanted() or time.monotonic() > deadline:
            return
        traces = traces_on(bench, bench.workspace.target_at(commit))
        search = SearchOfTests(bench, traces, edited_with, deadline - time.monotonic())
        for _, trace in search.run(wanted, Questions()):
            entered = trace.timed if trace.status == "ok" else frozenset()
            coverage.editing = [replace(c, not_run=c.not_run - entered) for c in coverage.editing]
        for_gpus = set(filter(search.needs_gpu, wanted()))
        coverage.editing = [
            replace(c, need_gpu=c.need_gpu | c.not_run & for_gpus) for c in coverage.editing
        ]
        tried.update(search.traced)

    def is_open(commit: str, item: CommitReach) -> bool:
        return not item.is_reached and commit in ("", item.commit)

    with progress("Looking for tests that run the other edits"):
        search_at(line[-1], partial(is_open, ""))
        for commit in line[-2:0:-1]:
            search_at(commit, partial(is_open, commit.id))
        search_at(line[-1], lambda item: True)
    coverage.tests_tried, coverage.by_tests = len(tried), coverage.reached - by_cases
