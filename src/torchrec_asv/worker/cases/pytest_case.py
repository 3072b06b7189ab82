"""One test of the repository as a benchmark. pytest runs it, whether or not it is unittest's."""

import multiprocessing
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from functools import cache
from itertools import zip_longest
from statistics import median
from typing import Any

from torchrec_asv.worker.cases.function_timer import FunctionTimer, Place, Timed
from torchrec_asv.worker.cases.seeds import change_seeds, seed_all
from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.failures import ADD_THE_PACKAGE, Skip, refusal
from torchrec_asv.worker.runtime.instrument import watching

# Of the parameters or the methods that one id stands for, and of Hypothesis's examples for each.
MOST_ITEMS, MOST_EXAMPLES = 4, 4
# A quick test is repeated for this long, since its first run finds all caches cold.
SLICE_SECONDS = 0.1
# A seed beyond this is taken for a reading of the clock.
LARGEST_TYPED_SEED = 10**6
_OPTIONS = ("--quiet", "--capture=no", "--assert=plain", "--tb=short", "--override-ini=addopts=")
_PLUGINS_OFF = (
    "cacheprovider",
    "faulthandler",
    "unraisableexception",
    "hypothesispytest",
    "randomly",
)

_for_good = ExitStack()
_clock_seeds: dict[int, int] = {}


class PytestCase:
    """Each call needs a fork of its own. With no `timed` functions, all of the test is timed."""

    number = 1

    def __init__(self, name: str, timed: Sequence[Place], tools: str) -> None:
        self._name, self._tools = name, tools
        self._timed = tuple((file, function) for file, function in timed)

    @property
    def timer(self) -> FunctionTimer:
        return _prepare(self._name, self._timed, self._tools)

    def setup(self) -> None:
        _prepare(self._name, self._timed, self._tools)

    def time_test(self) -> None:
        self._runs(0)

    def lap(self) -> tuple[float, float]:
        """Returns the time in the functions for a usual run, and the wall time of all runs."""
        started = time.perf_counter()
        first, *later = self._runs(SLICE_SECONDS)
        if not first.calls:
            raise refusal("it ran none of the edited functions as plain Python")
        alike = [run for run in later if run.calls == first.calls] or [first]
        return median(run.seconds for run in alike), time.perf_counter() - started

    def sizes(self) -> Timed:
        self.timer.reads_sizes = True
        return self._runs(0)[0]

    def _runs(self, seconds: float) -> list[Timed]:
        session = _Session(self._name, self.timer, is_whole=not self._timed, seconds=seconds)
        session.run()
        return session.runs


@cache
def _prepare(name: str, timed: tuple[Place, ...], tools: str) -> FunctionTimer:
    """Imports the test's file, in a process that is then set up for that test for good."""
    sys.path.append(tools)
    os.chdir(roots.tree())
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    timer = _for_good.enter_context(watching(FunctionTimer, list(timed)))
    change_seeds(_without_the_clock)
    if os.environ.get("TORCHREC_ASV_DEVICE") != "cuda":
        # A new interpreter for each rank would spend seconds on importing torch.
        multiprocessing.set_start_method("fork", force=True)
        fork = multiprocessing.get_context()
        multiprocessing.get_context = lambda method=None: fork  # type: ignore[assignment]
    seed_all(0)
    _Session(name, timer, is_whole=False, seconds=0).run("--collect-only")
    return timer


def _without_the_clock(seed: Any) -> Any:
    if isinstance(seed, int) and seed > LARGEST_TYPED_SEED:
        return _clock_seeds.setdefault(seed, len(_clock_seeds))
    return seed


class _Session:
    """A plugin of pytest's that picks the test's items, and repeats them for some seconds."""

    def __init__(self, name: str, timer: FunctionTimer, is_whole: bool, seconds: float) -> None:
        self._name, self._timer, self._is_whole, self._seconds = name, timer, is_whole, seconds
        self._failures: list[str] = []
        self._skips: list[str] = []
        self._has_passed = False
        self.runs: list[Timed] = []

    def run(self, *options: str) -> None:
        import pytest

        pytest.hookimpl(wrapper=True)(type(self).pytest_runtest_call)
        usual = *_OPTIONS, *(f"-pno:{name}" for name in _PLUGINS_OFF)
        file = self._name.partition("::")[0]
        status = pytest.main([file, f"--rootdir={roots.tree()}", *usual, *options], [self])
        if self._failures and not self.runs:
            reason = " ".join(self._failures[0].replace(f"{roots.tree()}/", "").split())[:300]
            lacks_a_package = re.search(r"No module named '\w+'", reason)
            raise refusal(reason + ADD_THE_PACKAGE if lacks_a_package else reason)
        if self._skips and not self._has_passed:
            raise Skip(f"it skips itself: {self._skips[0]}")
        if status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.NO_TESTS_COLLECTED):
            raise Skip("there is no such test")
        if status == pytest.ExitCode.INTERNAL_ERROR:
            raise refusal("pytest could not run it")

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        # `parameterized` adds a number to the name, and pytest adds brackets.
        own = re.compile(rf"{re.escape(self._name)}($|::|\[|_\d)")
        found = [item for item in items if own.match(item.nodeid)]
        items[:] = found[:: -(-len(found) // MOST_ITEMS) or 1]
        for item in items:
            _tame_hypothesis(getattr(item, "function", None))

    def pytest_runtestloop(self, session: Any) -> bool:
        deadline, items = time.monotonic() + self._seconds, session.items
        while items and not (session.config.option.collectonly or self._failures):
            self._timer.restart()
            for item, following in zip_longest(items, items[1:]):
                _clock_seeds.clear()
                seed_all(0)
                item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
            if not self._failures:  # Many a test passes only once in a process.
                self.runs.append(self._timer.report())
            if time.monotonic() > deadline:
                break
        return True

    def pytest_runtest_call(self) -> Iterator[None]:
        with self._timer if self._is_whole else nullcontext():
            yield

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._has_passed |= report.passed and report.when == "call"
        self.pytest_collectreport(report)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            last_line = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ")
            self._failures.append(crash.message if crash else last_line)
        elif report.skipped:
            is_plain = isinstance(report.longrepr, tuple)
            self._skips.append(report.longrepr[2] if is_plain else "it is expected to fail")


def _tame_hypothesis(function: Any) -> None:
    """Has it draw few examples, the same each time, however long they take."""
    if own := getattr(function, "_hypothesis_internal_use_settings", None):
        from hypothesis import HealthCheck, Phase, settings

        function._hypothesis_internal_use_settings = settings(
            own,
            max_examples=min(own.max_examples, MOST_EXAMPLES),
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.explicit, Phase.generate],
            suppress_health_check=[HealthCheck.too_slow, HealthCheck.filter_too_much],
        )
