"""Traces of cases, taken on the engine and kept in the cache."""

import zlib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from torchrec_asv.analysis.fingerprint import executed_code
from torchrec_asv.analysis.rows import short_name
from torchrec_asv.core.cache import cache_dir, digest, exclusive
from torchrec_asv.core.console import plural
from torchrec_asv.core.files import write_atomically
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case
from torchrec_asv.engine.counts import is_fresh
from torchrec_asv.engine.lane import Lane
from torchrec_asv.engine.options import Target
from torchrec_asv.engine.workers import CaseError
from torchrec_asv.reach.surroundings import surroundings_of, without_values
from torchrec_asv.reach.trace import Questions, Trace
from torchrec_asv.reach.tree import Tree
from torchrec_asv.worker.tracer import Place
from torchrec_asv.workspace.bench import Bench

# Raise this when the tracer sees other things than before.
TRACE_VERSION = 5
TREES_KEPT = 200
# A trace is two `setup`s and three calls, each slowed by the hook.
TRACE_SLOWDOWN = 5
NOTHING_MORE = Questions()


class Traces:
    """The traces of one target."""

    def __init__(self, bench: Bench, target: Target, tree: Tree | None = None) -> None:
        self._bench = bench
        self._target = target
        self._surroundings = surroundings_of(bench)
        self.stack = target.stack
        self.tree = tree or Tree(target.source)
        key = digest(self.tree.key, self._surroundings.key(target.stack), TRACE_VERSION)
        self._path = cache_dir("traces") / key
        self._known = _read(self._path)

    def of(self, cases: Sequence[Case], questions: Questions = NOTHING_MORE) -> dict[str, Trace]:
        """Gives the traces by case name."""
        jobs = {}
        for case in cases:
            # Nothing is known of a user's code, and scripts often do more at every 100th step.
            asked = questions._replace(is_long=questions.is_long or case.benchmark.is_own)
            if (key := self._key(case)) not in jobs and not self._knows(key, asked):
                # Nothing is timed, so a case with ranks can share the machine.
                jobs[key] = self._start(partial(_trace, case=case), asked)
        taken = {}
        doing = f"Tracing {plural(len(jobs), 'case')} on {self._target.label}"
        # A sweep asks for one at a time, under a bar of its own.
        with progress(doing, len(jobs), is_shown=len(jobs) > 1) as advance:
            for key, job in jobs.items():
                trace = job.result()
                used = executed_code(self.tree.read, trace.places)
                taken[key] = replace(trace, names=used.names, files=used.files)
                advance(1)
        self._keep(taken)
        return {case.name: taken.get(key := self._key(case)) or self._known[key] for case in cases}

    def run_on_import(self, files: Collection[str]) -> frozenset[Place]:
        """Gives the functions that importing these modules runs."""
        if self._knows(key := digest(sorted(files)), NOTHING_MORE):
            return self._known[key].timed
        trace = self.start_import(files, frozenset()).result()
        self._keep({key: replace(trace, state={})})
        return trace.timed

    def start_import(self, files: Collection[str], watched: frozenset[Place]) -> Future[Trace]:
        """The state that it finds is never stored, since a module may hold a secret."""
        modules = sorted(file for file in files if file.endswith(".py"))
        return self._start(partial(_trace_import, files=modules), Questions(watched))

    def inherit(self, cases: Sequence[Case], traces: dict[str, Trace]) -> None:
        """Takes over traces from a tree in which these cases run the same, but for line numbers."""
        new = {self._key(c): traces[c.name] for c in cases if self._key(c) not in self._known}
        self._keep(
            {
                key: replace(trace, watched=(), asked=trace.asked._replace(watched=frozenset()))
                for key, trace in new.items()
            }
        )

    def _key(self, case: Case) -> str:
        """A user's benchmark that sets its own version keeps it through an edit."""
        # A script's time and memory come from the same run.
        name = short_name(case.benchmark) if case.benchmark.script else case.name
        suite = self._bench.suite_key if case.benchmark.is_own else ""
        return f"{name} {case.benchmark.version} {suite}"

    def _knows(self, key: str, questions: Questions) -> bool:
        trace = self._known.get(key)
        holds = trace and trace.surroundings == self._surroundings.around(trace)
        return bool(trace and holds and trace.answers(questions))

    def _start(self, take: Callable[..., Trace], questions: Questions) -> Future[Trace]:
        job = partial(_answer, take=take, target=self._target, questions=questions)
        return self._bench.engine.submit(job)

    def _keep(self, traces: dict[str, Trace]) -> None:
        sound = {
            key: replace(trace, surroundings=self._surroundings.around(trace))
            for key, trace in traces.items()
            # The machine may be to blame for a failure.
            if trace.status != "failed"
        }
        if not sound:
            return
        with exclusive(self._path.parent):
            self._known = _read(self._path) | self._known | sound
            write_atomically(self._path, zlib.compress(msgspec.msgpack.encode(self._known), 1))
            by_age = sorted(self._path.parent.iterdir(), key=lambda path: -path.stat().st_mtime)
            for path in by_age[TREES_KEPT:]:
                path.unlink()


@lru_cache(maxsize=8)
def traces_on(bench: Bench, target: Target) -> Traces:
    """Gives a target's traces.

    Shared, for a sweep's cases that come to one commit after each other.
    """
    return Traces(bench, target)


def _read(path: Path) -> dict[str, Trace]:
    try:
        return msgspec.msgpack.decode(zlib.decompress(path.read_bytes()), type=dict[str, Trace])
    except (FileNotFoundError, zlib.error, msgspec.DecodeError):
        return {}


def _answer(lane: Lane, take: Callable[..., Trace], target: Target, questions: Questions) -> Trace:
    try:
        trace = take(lane, target=target, questions=questions)
    except CaseError as error:
        ending = {name: getattr(error, name) for name in ("status", "reason", "transient")}
        return Trace(**ending, asked=Questions(is_long=True))
    return without_values(replace(trace, asked=trace.concerning(questions)))


def _trace(lane: Lane, case: Case, target: Target, questions: Questions) -> Trace:
    with lane.bare_worker(target, case) as worker:
        worker.timeout *= TRACE_SLOWDOWN
        found = worker.call(
            "reach.trace",
            watched=sorted(questions.watched),
            names=sorted(questions.names),
            is_long=questions.is_long,
            **lane.naming(target, case),
        )
    first, *others = msgspec.convert(found, list[Trace])
    # Asking how the case is timed runs it, so that is done only where an edit is at stake.
    for looped in others if first.watched or first.reads else ():
        with suppress(CaseError):
            return first if is_fresh(lane, case, target) else looped
    return first


def _trace_import(lane: Lane, files: list[str], target: Target, questions: Questions) -> Trace:
    with lane.bare_worker(target, is_cold=True) as worker:
        worker.timeout *= TRACE_SLOWDOWN
        (found,) = worker.call("reach.trace_import", files=files, watched=sorted(questions.watched))
    return msgspec.convert(found, Trace)
