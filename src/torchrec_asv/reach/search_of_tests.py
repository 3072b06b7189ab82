"""Tracing the nearest tests, until each function has one that runs it or the time is up."""

import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache

from torchrec_asv.core.records import Case
from torchrec_asv.reach.nearby_tests import NearbyTests
from torchrec_asv.reach.trace_records import Questions, Trace
from torchrec_asv.reach.traces import TRACE_SLOWDOWN, Traces
from torchrec_asv.stacks.testing_tools import testing_tools
from torchrec_asv.suite.tests_as_cases import case_of_test
from torchrec_asv.worker.instruments.places import Place
from torchrec_asv.workspace.bench import Bench

SEARCH_SECONDS = 120
# A slower test could not be timed in minutes.
MOST_TEST_SECONDS = 15
TRIES_FOR_A_FUNCTION = 30
# Tests of one class are alike, so each that missed counts against the others, and against its file.
COST_IN_THE_CLASS, COST_IN_THE_FILE = 1.5, 0.25
_FOR_A_GPU = re.compile(r"(?i)cuda|gpu|nccl")


class SearchOfTests:
    """`edited` gives the tests that were edited with a function. `traced` has all that ran."""

    def __init__(
        self,
        bench: Bench,
        traces: Traces,
        edited: Callable[[Place], Collection[Place]],
        seconds: float,
    ) -> None:
        self._traces, self._lanes = traces, bench.engine.lanes
        self._nearby = NearbyTests(traces.tree, bench.workspace.settings.device == "cuda")
        self._scores = cache(lambda place: self._nearby.scores(place, edited(place)))
        self._seconds, self._deadline = seconds, 0.0
        self._tries: dict[Place, Counter[str]] = {}
        self._broken: set[str] = set()
        self.traced: dict[str, Trace] = {}

    def run(
        self, wanted: Callable[[], Sequence[Place]], questions: Questions
    ) -> Iterator[tuple[Case, Trace]]:
        """Yields each test's trace. It asks anew each time which functions are still `wanted`."""
        while True:
            left = self._deadline - time.monotonic() if self._deadline else self._seconds
            # Even if all of them hang, they end in time.
            size = self._lanes * min(2, int(left // MOST_TEST_SECONDS))
            if not (names := self._next(wanted(), size)):
                return
            if not self._deadline:
                testing_tools()
                self._deadline = time.monotonic() + self._seconds
            cases = [case_of_test(n, timeout=MOST_TEST_SECONDS / TRACE_SLOWDOWN) for n in names]
            found = self._traces.of(cases, questions)
            for name, case in zip(names, cases, strict=True):
                self.traced[name] = trace = found[case.name]
                self.note_ending(name, trace)
                yield case, trace

    def note_ending(self, test: str, trace: Trace) -> None:
        """Gives a file up if nothing of it ran: it cannot be imported, or skips as a whole."""
        if trace.status != "ok" and not (trace.timed or trace.transient):
            self._broken.add(_file_of(test))

    def needs_gpu(self, place: Place) -> bool:
        """Says whether tests name the function, and all that were looked at need a GPU."""
        known = [
            is_marked or bool(_FOR_A_GPU.search(self.traced[name].reason))
            for name, is_marked in self._nearby.naming(place).items()
            if is_marked or name in self.traced
        ]
        return bool(known) and all(known)

    def not_tried(self, places: Collection[Place]) -> int:
        return len({name for place in places for name in self._untried(place)})

    def _untried(self, place: Place) -> list[str]:
        names = (name for name in self._scores(place) if name not in self.traced)
        return [name for name in names if _file_of(name) not in self._broken]

    def _next(self, places: Sequence[Place], size: int) -> list[str]:
        """Picks so many tests, for the functions that have had the fewest."""
        picked: list[str] = []
        tries = {place: self._tries.setdefault(place, Counter()) for place in places}
        while tries and len(picked) < size:
            place = min(tries, key=lambda place: tries[place].total())
            names = [name for name in self._untried(place) if name not in picked]
            if not names or tries[place].total() >= TRIES_FOR_A_FUNCTION:
                del tries[place]
                continue
            picked.append(self._best(names, self._scores(place), tries[place]))
            tries[place][_class_of(picked[-1])] += 1
        return picked

    def _best(self, names: Sequence[str], scores: Mapping[str, float], misses: Counter[str]) -> str:
        in_files = Counter(map(_file_of, misses.elements()))

        def hope(name: str) -> float:
            cost = COST_IN_THE_CLASS * misses[_class_of(name)]
            return scores[name] - cost - COST_IN_THE_FILE * in_files[_file_of(name)]

        return max(names, key=hope)


def _class_of(test: str) -> str:
    return test.rpartition("::")[0]


def _file_of(test: str) -> str:
    return test.partition("::")[0]
