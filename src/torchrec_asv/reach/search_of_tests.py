"""Tracing the nearest tests, until each function has one that runs it or the time is up."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

from torchrec_asv.core.records import Case
from torchrec_asv.reach.trace_records import Questions, Trace
from torchrec_asv.reach.traces import TRACE_SLOWDOWN, Traces
from torchrec_asv.stacks.testing_tools import testing_tools
from torchrec_asv.suite.tests_as_cases import case_of_test
from torchrec_asv.worker.instruments.places import Place

SEARCH_SECONDS = 120
# A slower test could not be timed in minutes.
MOST_TEST_SECONDS = 15
TRIES_FOR_A_FUNCTION = 12
# Tests of one file are alike, so each that missed counts against the others.
COST_OF_A_MISS = 1.0


class SearchOfTests:
    """`scores` rates the tests for a function. `traced` has all that were tried, by their id."""

    def __init__(
        self,
        traces: Traces,
        scores: Callable[[Place], dict[str, float]],
        seconds: float,
        lanes: int,
    ) -> None:
        self._traces, self._scores, self._lanes = traces, cache(scores), lanes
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
                # Nothing ran, so the file itself cannot be imported, or skips as a whole.
                if trace.status != "ok" and not (trace.timed or trace.transient):
                    self._broken.add(_file_of(name))
                yield case, trace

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
            scores, misses = self._scores(place), tries[place]
            names = [name for name in self._untried(place) if name not in picked]
            if not names or misses.total() >= TRIES_FOR_A_FUNCTION:
                del tries[place]
                continue
            picked.append(
                max(names, key=lambda n: scores[n] - COST_OF_A_MISS * misses[_file_of(n)])
            )
            misses[_file_of(picked[-1])] += 1
        return picked


def _file_of(test: str) -> str:
    return test.partition("::")[0]
