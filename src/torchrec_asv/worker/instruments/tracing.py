"""What a case runs and reads, in the calls that are timed and before them. The same of imports."""

import functools
import importlib
import os
import sys
import time
import tracemalloc
import zlib
from collections import defaultdict
from contextlib import suppress
from typing import Any, Unpack

import torch

from torchrec_asv.worker.cases.conventions import is_profiled
from torchrec_asv.worker.cases.seeds import seed_all
from torchrec_asv.worker.cases.subject import Subject
from torchrec_asv.worker.instruments import as_python, state
from torchrec_asv.worker.instruments.ledger import Ledger
from torchrec_asv.worker.instruments.places import MODULE, OUTSIDE, Place
from torchrec_asv.worker.instruments.tracer import Fact, Facts, Tracer
from torchrec_asv.worker.runtime import inputs, roots
from torchrec_asv.worker.runtime.arguments import Naming
from torchrec_asv.worker.runtime.failures import describe_failure
from torchrec_asv.worker.runtime.instrument import INSTRUMENT_THERE, SETUP, watching
from torchrec_asv.worker.runtime.long_job import MOST_FOLLOWED_SECONDS, Length, calls_to_follow

# The call after `setup`, the second and the third, and those after them.
FIRST, LOOPED, THIRD, LATER = range(1, 5)
# A call after another `setup`, and what fx turns into a graph.
AFRESH, GRAPH = range(5, 7)
# About how much the hook slows a call, and how many are followed of those that take too long.
HOOK_SLOWDOWN, SLOW_CALLS = 3, 12
TABLE_SUFFIXES = (
    *(".parquet", ".arrow", ".feather", ".orc", ".csv", ".tsv"),
    *(".h5", ".hdf5", ".db", ".sqlite", ".safetensors"),
)


def trace(
    watched: list[Place],
    names: list[str],
    length: Length,
    keeps_ledger: bool,
    checks: bool,
    **naming: Unpack[Naming],
) -> list[dict[str, Any]]:
    """Gives the fields of a `Trace`. A skipped or failing case reaches what it ran so far.

    Where a second call does other work than the first, there is one for a call after its own
    `setup`, and then one for a looped call.
    """
    if not naming["test"]:  # A test may check that a module is scripted.
        as_python.run_as_python(roots.tree())
    seed_all(0)
    # The hook comes first, since a benchmark's module may start threads on import.
    with watching(Tracer, watched, names, False) as tracer:
        run = _Run(tracer)
        ending = {"status": "ok"}
        try:
            run.follow(naming, length, keeps_ledger, checks)
        except (Exception, SystemExit) as error:
            tracer.exit()
            ending = describe_failure(error)
        return [report | ending for report in run.reports()]


def trace_import(files: list[str], starts: list[Naming], watched: list[Place]) -> dict[str, Any]:
    """Gives the fields of the `Trace` of importing these files, in a process that has none.

    `starts` are the cases that start a script, which needs its arguments and its ranks for that.
    A module that fails is missing from the state.
    """
    inherited = dict(os.environ)
    no_names: list[str] = []
    with watching(Tracer, watched, no_names, True) as tracer:
        run = _Run(tracer)
        inherited["PYTHONPATH"] = os.environ["PYTHONPATH"]
        tracer.phase = FIRST
        for start in starts:
            with suppress(Exception, SystemExit):
                Subject(**start).call_here()
        started = state.tree_modules() if starts else {}
        for file in (file for file in files if file not in started):
            with suppress(Exception, SystemExit):
                importlib.import_module(_module_in(file))
        tracer.exit()
        ending = {"status": "ok", "state": state.snapshot(inherited)}
        (report,) = run.reports()
        return report | ending


def _module_in(file: str) -> str:
    """Names the module of a file of the tree, from the nearest folder on its import path."""
    path = f"{roots.tree()}/{file}"
    home = max((folder for folder in roots.SIDE.folders if path.startswith(f"{folder}/")), key=len)
    return (
        os.path.relpath(path, home).removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    )


class _Run:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.timed = [FIRST]
        self._seconds: dict[int, float] = defaultdict(float)
        self._started = time.time()
        self._python_bytes = 0
        self._is_checked = self._is_raw = False
        # What was known before a long trace went on, for as many calls as the machine allowed.
        self._early: Facts | None = None
        # What was known before the output was checked, since ranks go on noting what they run.
        self._unchecked: Facts | None = None
        plain = torch.fx.Tracer.trace

        @functools.wraps(plain)
        def into_graph(*arguments: Any, **keywords: Any) -> Any:
            before, tracer.phase = tracer.phase, tracer.phase or GRAPH
            try:
                return plain(*arguments, **keywords)
            finally:
                tracer.phase = before

        torch.fx.Tracer.trace = into_graph

    def follow(self, naming: Naming, length: Length, keeps_ledger: bool, checks: bool) -> None:
        subject = Subject(**naming)
        self._is_raw = subject.is_raw
        if keeps_ledger and not subject.runs_apart:
            self._tracer.ledger = Ledger((FIRST, LOOPED, THIRD))
        try:
            outputs = self._follow_calls(subject, length)
            self._tracer.exit()
            self._is_checked = checks and self._passes_its_check(subject, outputs)
        finally:
            self._tracer.exit()
            subject.close()

    def _passes_its_check(self, subject: Subject, outputs: list[object]) -> bool:
        """Checks the output. A case that fails here is run again with no trace, for the reason."""
        if as_python.skipped or as_python.entered or subject.runs_apart:
            return False
        self._unchecked = self._tracer.report()
        with suppress(Exception):
            if not outputs:
                subject.set_up()
                outputs = [subject.call()]
            subject.check(*outputs)
            return True
        return False

    def _follow_calls(self, subject: Subject, length: Length) -> list[object]:
        """Gives the last call's output if it came right after `setup`, as a check expects."""
        subject.set_up()
        if subject.runs_apart or subject.kind == "track":
            return [self._call(subject, FIRST)]
        if subject.kind == "peakmem" and not subject.script:
            tracemalloc.start()
        self._call(subject, FIRST)
        self._python_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        can_loop = False
        if not subject.needs_own_setup:
            with subject.second_call():
                self._call(subject, LOOPED)
                can_loop = True
        # A script's time and its memory share one trace.
        is_timed = subject.kind == "time" or subject.script
        is_unguarded = subject.script or (is_timed and not is_profiled(subject.benchmark))
        is_looped = can_loop and (is_unguarded or self._ran_the_same(FIRST, LOOPED))
        if can_loop and is_timed and length != "short":
            with suppress(Exception):  # Timing finds a later call that fails, and says why.
                self._go_on(subject, is_needed=length == "long")
            self.timed = [LOOPED]
        if is_looped:
            return []
        subject.set_up()
        output = self._call(subject, AFRESH)
        if can_loop and is_timed:
            self.timed.append(LOOPED)
        return [output]

    def _go_on(self, subject: Subject, is_needed: bool) -> None:
        self._early, ledger = self._tracer.report(), self._tracer.ledger
        if ledger and not is_needed:
            if ledger.are_alike(FIRST, LOOPED):
                return
            self._call(subject, THIRD)  # A first call often fills a cache.
            if ledger.are_alike(LOOPED, THIRD):
                return
        deadline = time.monotonic() + MOST_FOLLOWED_SECONDS
        self._call(subject, LATER)
        # A case that is only followed in case it does more must fit under the hook.
        seconds = self._seconds[LATER] / (HOOK_SLOWDOWN if is_needed else 1)
        # The suite's slow cases do nothing every few calls, and a user's may.
        for _ in range(calls_to_follow(seconds) or (SLOW_CALLS if subject.is_own else 0)):
            self._call(subject, LATER)
            if time.monotonic() > deadline:
                break

    def _ran_the_same(self, phase: int, other: int) -> bool:
        facts = self._tracer.report()
        kinds: tuple[Fact, ...] = "place", "span", "read"
        return all(facts[phase, kind] == facts[other, kind] for kind in kinds)

    def _call(self, subject: Subject, phase: int) -> object:
        self.timed, started = [phase], time.perf_counter()
        try:
            if subject.is_raw:
                subject.run_raw(f"{INSTRUMENT_THERE}.phase = {phase}")
                return None
            return self._tracer.watch(subject.call, phase)
        finally:
            self._tracer.phase = SETUP  # A new interpreter leaves it as it has set it.
            self._seconds[phase] += time.perf_counter() - started
            if self._tracer.ledger:
                self._tracer.ledger.follow(SETUP)

    def reports(self) -> list[dict[str, Any]]:
        facts = self._unchecked or self._tracer.report()
        common = self._inputs(facts) | self._work(facts) | {"is_checked": self._is_checked}
        return [common | self._reach(facts, phase) for phase in self.timed]

    def _reach(self, facts: Facts, phase: int) -> dict[str, Any]:
        phases = (LOOPED, THIRD, LATER) if phase == LOOPED else (phase,)

        def of(kind: Fact, *some: int) -> set[Any]:
            return set().union(*(facts[one, kind] for one in some))

        spans = defaultdict(list)
        for path, name, *span in of("span", GRAPH, *phases):
            spans[path, name].append(span)
        total = sum(self._seconds[one] for one in phases) or 1
        seconds = {at: sum(self._tracer.seconds(one, at) for one in phases) for at in spans}
        timed, earlier = of("place", GRAPH, *phases), of("place", SETUP, FIRST)
        return {
            "timed": sorted(timed),
            "setup": sorted(place for place in earlier - timed if place[1] != MODULE),
            "rare": sorted(of("place", THIRD, LATER) - of("place", FIRST, LOOPED)),
            "watched": [(at, run, min(1, seconds[at] / total)) for at, run in spans.items()],
            "reads": sorted(of("read", GRAPH, *phases)),
            "earlier_reads": sorted(of("read", SETUP, FIRST)),
            "seconds": self._seconds[phase],
        }

    def _work(self, facts: Facts) -> dict[str, Any]:
        """Gives the work of the first two calls, which both sides make however long they go on."""
        if self._is_raw and (imported := sorted(facts[FIRST, "import"])):
            # Of a new interpreter, it is only known which modules it loads.
            return {"work": [(OUTSIDE, len(imported), 0, zlib.crc32(repr(imported).encode()))]}
        if not (ledger := self._tracer.ledger):
            return {}
        places = sorted({OUTSIDE, *facts[FIRST, "place"], *facts[LOOPED, "place"]})
        return {
            "work": [(place, *ledger.sums(place, FIRST, LOOPED)) for place in places],
            "peak_bytes": ledger.peak_bytes(FIRST, LOOPED) + self._python_bytes,
            "is_compiled": bool(as_python.entered),
        }

    def _inputs(self, facts: Facts) -> dict[str, Any]:
        own, outside = self._files(facts)
        _, early = self._files(self._early or facts)
        variables = facts[SETUP, "variable"] | inputs.read_on_import
        return {
            "words": " ".join(sorted(filter(str.isidentifier, _words(facts)))),
            "loaded": sorted(
                {*state.tree_modules(), *own, *(f for (f,) in facts[SETUP, "module"])}
            ),
            "variables": dict(sorted(variables)),
            "inputs": outside,
            "data": [path for path in early if path in outside and not path.endswith(".py")],
        }

    def _files(self, facts: Facts) -> tuple[set[str], list[str]]:
        """Gives the files that were read in the tree, and those outside it that are unchanged.

        Native code opens files unseen, so a table that the code or its arguments name counts too.
        """
        opened, words = facts[SETUP, "file"], (*_words(facts), *sys.argv[1:])
        named = (word.rpartition("=")[2] for word in words if word.endswith(TABLE_SUFFIXES))
        paths = {path for path, _ in opened} | set(map(os.path.abspath, named))
        read = set(filter(os.path.isfile, paths - {path for path, written in opened if written}))
        read = set(map(_behind_a_link, read))
        own = {os.path.relpath(path, roots.tree()) for path in read if roots.rank_of(path) == 0}
        outside = (
            path
            for path in read
            if not (roots.is_temporary(path) or inputs.is_installed(path))
            if os.path.getmtime(path) < self._started
        )
        return own, sorted(outside)


def _words(facts: Facts) -> set[str]:
    return {word for row in facts[SETUP, "word"] for word in row}


def _behind_a_link(path: str) -> str:
    """Gives the real place of data that the tree only links to, and any other path as it is."""
    real = os.path.realpath(path) if path.startswith(os.path.dirname(roots.tree())) else path
    return path if real.startswith(f"{os.path.realpath(roots.tree())}/") else real
