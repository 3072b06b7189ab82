"""What a case runs and reads, in the calls that are timed and before them. The same of imports."""

import functools
import importlib
import os
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from . import inputs, roots, state
from .as_python import run_as_python
from .conventions import is_profiled
from .failures import describe_failure
from .long_job import MOST_FOLLOWED_SECONDS, calls_to_follow
from .subject import Subject
from .tracer import MODULE, SETUP, Fact, Facts, Place, Questions, Tracer

# The call after `setup`, those after it, one after another `setup`, and what fx turns into a graph.
FIRST, LOOPED, AFRESH, GRAPH = range(1, 5)
# About how much the hook slows a call, and how many are followed of those that take too long.
HOOK_SLOWDOWN, SLOW_CALLS = 3, 12
TABLE_SUFFIXES = (
    *(".parquet", ".arrow", ".feather", ".orc", ".csv", ".tsv"),
    *(".h5", ".hdf5", ".db", ".sqlite", ".safetensors"),
)


def trace(watched: list[Place], names: list[str], is_long: bool, **naming: Any) -> list[Any]:
    """Gives the fields of a `Trace`. A skipped or failing case reaches what it ran so far.

    Where a second call does other work than the first, there is one for a call after its own
    `setup`, and then one for a looped call. A trace that `is_long` follows many looped calls.
    """
    run_as_python(roots.tree())
    with roots.temporary_folder() as folder:
        run = _Run(Tracer.create(Path(folder), Questions(watched, names)))
        ending = {"status": "ok"}
        try:
            run.follow(naming, is_long)
        except (Exception, SystemExit) as error:
            ending = describe_failure(error)
        return [run.report(phase) | ending for phase in run.timed]


def trace_import(files: list[str], watched: list[Place]) -> list[Any]:
    """Does the same for importing these modules, in a process that has imported none."""
    inherited = dict(os.environ)
    with roots.temporary_folder() as folder:
        run = _Run(Tracer.create(Path(folder), Questions(watched, [], of_import=True)))
        inherited["PYTHONPATH"] = os.environ["PYTHONPATH"]
        run.import_all(files)
        return [run.report(FIRST) | {"status": "ok", "state": state.snapshot(inherited)}]


class _Run:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.timed = [FIRST]
        self._seconds: dict[int, float] = defaultdict(float)
        self._started = time.time()
        # What was known before a long trace went on, for as many calls as the machine allowed.
        self._early: Facts | None = None
        plain = torch.fx.Tracer.trace

        @functools.wraps(plain)
        def into_graph(*arguments: Any, **keywords: Any) -> Any:
            before, tracer.phase = tracer.phase, tracer.phase or GRAPH
            try:
                return plain(*arguments, **keywords)
            finally:
                tracer.phase = before

        torch.fx.Tracer.trace = into_graph

    def import_all(self, files: list[str]) -> None:
        """A module that fails is missing from the state."""
        self._tracer.phase = FIRST
        self._tracer.start()
        for file in files:
            with suppress(Exception, SystemExit):
                name = file.removesuffix(".py").removesuffix("/__init__")
                importlib.import_module(name.replace("/", "."))
        self._tracer.stop()

    def follow(self, naming: dict[str, Any], is_long: bool) -> None:
        """The hook comes first, since a benchmark's module may start threads on import."""
        self._tracer.start()
        try:
            subject = Subject(**naming)
            try:
                self._follow_calls(subject, is_long)
            finally:
                self._tracer.stop()
                subject.close()
        finally:
            self._tracer.stop()

    def _follow_calls(self, subject: Subject, is_long: bool) -> None:
        subject.set_up()
        self._call(subject, FIRST)
        if subject.runs_apart or subject.kind == "track":
            return
        can_loop = False
        if not subject.needs_own_setup:
            with subject.second_call():
                self._call(subject, LOOPED)
                can_loop = True
        # A script's time and its memory share one trace.
        is_timed = subject.kind == "time" or subject.script
        is_unguarded = subject.script or (is_timed and not is_profiled(subject.benchmark))
        is_looped = can_loop and (is_unguarded or self._work(FIRST) == self._work(LOOPED))
        if can_loop and is_long and is_timed:
            self._go_on(subject)
        if not is_looped:
            subject.set_up()
            self._call(subject, AFRESH)
            self.timed += [LOOPED] if can_loop and is_timed else []

    def _go_on(self, subject: Subject) -> None:
        """Timing finds a later call that fails, and says what that means."""
        self._early = self._tracer.facts()
        deadline = time.monotonic() + MOST_FOLLOWED_SECONDS
        calls = calls_to_follow(self._seconds[LOOPED] / HOOK_SLOWDOWN) or SLOW_CALLS
        with suppress(Exception):
            for _ in range(calls):
                self._call(subject, LOOPED)
                if time.monotonic() > deadline:
                    break

    def _work(self, phase: int) -> list[set[Any]]:
        facts = self._tracer.facts()
        return [facts[phase, "place"], facts[phase, "span"], facts[phase, "read"]]

    def _call(self, subject: Subject, phase: int) -> None:
        self.timed, started = [phase], time.perf_counter()
        try:
            if subject.is_raw:
                subject.run_raw(f"import sitecustomize; sitecustomize.tracer.phase = {phase}")
            else:
                self._tracer.phase = phase
                subject.call()
        finally:
            self._tracer.phase = SETUP
            self._seconds[phase] += time.perf_counter() - started

    def report(self, phase: int) -> dict[str, Any]:
        facts = self._tracer.facts()

        def timed(kind: Fact) -> set[Any]:
            return facts[phase, kind] | facts[GRAPH, kind]

        def earlier(kind: Fact) -> set[Any]:
            return facts[SETUP, kind] | facts[FIRST, kind]

        spans = defaultdict(list)
        for path, name, *span in timed("span"):
            spans[path, name].append(span)
        total = self._seconds[phase] or 1
        own, outside = self._files(facts)
        _, early = self._files(self._early or facts)
        variables = facts[SETUP, "variable"] | inputs.read_on_import
        return {
            "timed": sorted(timed("place")),
            "setup": sorted(p for p in earlier("place") - timed("place") if p[1] != MODULE),
            "watched": [
                (place, run, min(1, self._tracer.seconds(phase, place) / total))
                for place, run in spans.items()
            ],
            "reads": sorted(timed("read")),
            "earlier_reads": sorted(earlier("read")),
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
