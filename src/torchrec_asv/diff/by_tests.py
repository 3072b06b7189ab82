"""Judging the edits that no case runs by the repository's tests."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from torchrec_asv.code.edited import is_library
from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.console import plural
from torchrec_asv.core.edit_records import Edit, Miss
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.reach.contacts import Contact, Depth, contacts_in
from torchrec_asv.reach.search_of_tests import SearchOfTests
from torchrec_asv.reach.trace_records import Questions, Trace
from torchrec_asv.reach.traces import Traces
from torchrec_asv.sources.own_code import with_files_of
from torchrec_asv.suite.tests_as_cases import case_of_test
from torchrec_asv.worker.instruments.places import Place
from torchrec_asv.workspace.bench import Bench


@dataclass
class TestsTried:
    """What came of the tests, by their ids.

    `sizes` has the calls of the edited functions in a run, and the most numbers in an argument.
    Those that are `failing` do so on the head alone. `not_tried` counts the nearby rest.
    """

    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)
    failing: dict[str, str] = field(default_factory=dict)
    tried: int = 0
    not_tried: int = 0

    def note(self, item: Comparison) -> Iterator[str]:
        if size := self.sizes.get(test := item.case.benchmark.test):
            inputs = f", on arguments of up to {plural(size[1], 'number')}" if size[1] else ""
            yield f"from the test {test}: {plural(size[0], 'call')} of the edited code{inputs}"

    def summary(self) -> Iterator[str]:
        if self.tried:
            rest = f" Not tried: {self.not_tried:,} more that are nearby." if self.not_tried else ""
            yield f"Tests tried for the edits that no case runs: {self.tried:,}.{rest}"


class ByTests:
    """Finds a test for each of the `edits`. One version of the tests is on both `sides`.

    The chosen `cases` have their `contacts` by name. `misses` has what tests show of the rest.
    Tests that `are_old` are the base's, and may rightly fail on the head.
    """

    def __init__(
        self,
        bench: Bench,
        sides: tuple[Target, Target],
        edits: Sequence[Edit],
        found: TestsTried,
        are_old: bool,
    ) -> None:
        self._are_old = are_old
        self._bench, self.sides, self._edits, self._found = bench, sides, edits, found
        self._questions = Questions(frozenset(edit.place for edit in edits))
        self._traces = Traces(bench, sides[0]), Traces(bench, sides[1])
        self.cases: list[Case] = []
        self.contacts: dict[str, dict[Edit, Contact]] = {}
        self.misses: dict[Edit, Miss] = {}
        # The traces of the tests that run an edit on the head, and do not pass on the base.
        self.failed_on_base: dict[str, Trace] = {}

    def search(self, edited_tests: Sequence[Place], seconds: float) -> None:
        search = SearchOfTests(self._bench, self._traces[1], lambda _: edited_tests, seconds)
        with progress("Looking for tests that run the other edits"):
            for case, trace in search.run(self._wanted, self._questions):
                self._consider(case, trace, is_named=False)
                if before := self.failed_on_base.get(test := case.benchmark.test):
                    search.note_ending(test, before)
        for_gpus = (edit for edit in self.unjudged() if search.needs_gpu(edit.place))
        self.misses = dict.fromkeys(for_gpus, Miss.NEEDS_GPU) | self.misses
        self._found.not_tried = search.not_tried(self._wanted())

    def take(self, tests: Iterable[str]) -> None:
        cases = list(map(case_of_test, dict.fromkeys(tests)))
        traces = self._traces[1].of(cases, self._questions)
        for case in cases:
            self._consider(case, traces[case.name], is_named=True)

    def unjudged(self) -> list[Edit]:
        met = self.contacts.values()
        ran = {edit for own in met for edit in own if own[edit].depth == Depth.RUN}
        return [edit for edit in self._edits if edit not in ran]

    def _wanted(self) -> list[Place]:
        return [edit.place for edit in self.unjudged()]

    def _consider(self, case: Case, after: Trace, is_named: bool) -> None:
        test, wanted = case.benchmark.test, self._edits if is_named else self.unjudged()
        self._found.tried += 1
        if not any(edit.place in after.timed for edit in wanted):
            if after.status != "ok":
                self._found.passed_over[test] = after.reason
            return
        (before,) = self._traces[0].of([case], self._questions).values()
        met = contacts_in((before, after), [side.tree for side in self._traces], self._edits)
        met = {e: c for e, c in met.items() if c.depth == Depth.RUN and e.place in before.timed}
        if before.status != "ok":
            self._found.passed_over[test] = f"on the base, {before.reason}"
            self.failed_on_base[test] = before
        elif after.status != "ok" and self._are_old:
            self._found.passed_over[test] = f"the base's version fails on the head: {after.reason}"
        elif after.status != "ok":
            self._found.failing[test] = after.reason
            self.misses |= {e: Miss.TEST_FAILS for e in wanted if e.place in after.timed}
        elif not met.keys().isdisjoint(wanted):
            self._choose(case_of_test(test, (edit.place for edit in met)), met)

    def _choose(self, case: Case, met: dict[Edit, Contact]) -> None:
        """Takes the test if it passes again on both sides, now with its timers."""
        submit, test = self._bench.engine.submit, case.benchmark.test
        jobs = [submit(partial(_sizes, case=case, target=side)) for side in self.sides]
        before, after = (job.result() for job in jobs)
        if isinstance(before, str) or isinstance(after, str):
            self._found.passed_over[test] = (
                f"it is flaky: {before if type(before) is str else after}"
            )
        elif not (before[0] and after[0]):
            self._found.passed_over[test] = "the edit is in a generator, which is not timed"
        else:
            self._found.sizes[test], self.contacts[case.name] = after, met
            self._found.passed_over.pop(test, None)
            self.cases.append(case)


def _sizes(lane: Lane, case: Case, target: Target) -> tuple[int, int] | str:
    try:
        with lane.worker(target, case) as worker:
            calls, largest = worker.call(remote.subject.sizes_in_test)
    except CaseError as error:
        return error.reason
    return int(calls), int(largest)


def with_tests_of(other: Target, target: Target) -> Target:
    """Gives a target the other's version of the tests, and of their helpers."""
    ours, theirs = (
        {item.filename: item.CRC for item in side.source.open().infolist() if not item.is_dir()}
        for side in (target, other)
    )
    differing = (name for name in theirs if theirs[name] != ours.get(name))
    names = [name for name in differing if not is_library(name, ())]
    return replace(target, source=with_files_of(target.source, other.source, names))
