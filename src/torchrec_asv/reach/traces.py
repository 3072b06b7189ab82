"""Traces of cases, taken on the engine. One holds for every tree in which it runs the same code."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from torchrec_asv.compare.counting import is_fresh
from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.case_names import short_name
from torchrec_asv.core.console import plural
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case
from torchrec_asv.core.timings import spending
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.reach.surroundings import surroundings_of, without_values
from torchrec_asv.reach.target_files import Tree
from torchrec_asv.reach.trace_cache import Shelf
from torchrec_asv.reach.trace_records import Questions, Trace
from torchrec_asv.worker.instruments.places import Place
from torchrec_asv.worker.runtime.long_job import Length
from torchrec_asv.workspace.bench import Bench

# Raise this when the tracer sees other things than before.
TRACE_VERSION = 7
# A trace is two `setup`s and three calls, each slowed by the hook.
TRACE_SLOWDOWN = 5
NOTHING_MORE = Questions()


class Imports(NamedTuple):
    """The `files` that some cases load, and the cases that are their scripts' `starts`."""

    files: Sequence[str]
    starts: Sequence[Case]


class Traces:
    """The traces of one target. If it `checks`, a trace of changed code checks the output too."""

    def __init__(
        self, bench: Bench, target: Target, tree: Tree | None = None, checks: bool = False
    ) -> None:
        self._bench = bench
        self._checks = checks
        self._target = target
        self._surroundings = surroundings_of(bench)
        self.conditions = target.conditions
        self.tree = tree or Tree(target.source, bench.workspace.project)
        self._shelf = Shelf(trace_setting(bench, target), self.tree.key)
        # The machine may be to blame for a failure, so it holds only for this command.
        self._failed: dict[str, Trace] = {}

    def of(
        self,
        cases: Sequence[Case],
        questions: Questions = NOTHING_MORE,
        before: Mapping[str, Trace] | None = None,
    ) -> dict[str, Trace]:
        """Gives the traces by case name.

        `before` has those of a tree that this one differs from in what the cases run. Then no
        other tree's trace is trusted, and a case that did nothing rare there is followed briefly.
        """
        if before is None:
            # What a script of the tree does at its top is no part of its trace's code.
            self._borrow([c for c in cases if not (self.tree.is_own and c.benchmark.script)])
        found, jobs, checks = {}, {}, self._checks and bool(before)
        # New interpreters and ranks take the longest. Started last, they would leave lanes idle.
        for case in sorted(cases, key=_is_quick):
            # Nothing is known of a user's code, and scripts often do more at every 100th step.
            asked = questions._replace(is_long=questions.is_long or case.benchmark.is_own)
            known = self._known(key := trace_key(self._bench, case))
            if known and known.answers(asked):
                found[key] = known
            elif key not in jobs:
                length = _length(case, asked, known or (before or {}).get(case.name))
                # Nothing is timed, so a case with ranks can share the machine.
                jobs[key] = self._start(
                    partial(_trace, case=case, length=length, checks=checks), asked
                )
        found |= self._collect(jobs)
        return {case.name: found[trace_key(self._bench, case)] for case in cases}

    def forget_failures(self) -> None:
        self._failed.clear()

    def imports_of(self, cases: Sequence[Case], files: Collection[str]) -> Imports:
        """Says how to import the files that these cases load, among which may be their scripts."""
        modules = {case.benchmark.module for case in cases} if self.tree.is_own else set()
        starting = (b for b in self._bench.benchmarks if b.is_one_shot and b.metric == "time")
        return Imports(sorted(files), [Case(b, ()) for b in starting if b.module in modules])

    def on_import(self, imports: Imports) -> Trace:
        """Gives what the imports run and load."""
        if not (trace := self._known(self._key_of(imports))):
            self.keep_import(imports, trace := self.start_import(imports, frozenset()).result())
        return trace

    def keep_import(self, imports: Imports, trace: Trace) -> None:
        self._keep({self._key_of(imports): replace(trace.on_other_lines(), state={})})

    def start_import(self, imports: Imports, watched: frozenset[Place]) -> Future[Trace]:
        """Starts tracing an import. Its state is never stored, since a module may hold a secret."""
        return self._start(partial(_trace_import, imports=imports), Questions(watched))

    def _key_of(self, imports: Imports) -> str:
        return digest(imports.files, *(trace_key(self._bench, case) for case in imports.starts))

    def inherit(self, cases: Sequence[Case], traces: Mapping[str, Trace]) -> None:
        """Takes over traces from a tree in which these cases run the same."""
        keys = {case.name: trace_key(self._bench, case) for case in cases}
        new = {key: traces[name] for name, key in keys.items() if not self._known(key)}
        self._keep({key: trace.on_other_lines() for key, trace in new.items()})

    def _known(self, key: str) -> Trace | None:
        trace = self._failed.get(key) or self._shelf.get(key)
        return trace if trace and self._still_holds(trace) else None

    def _still_holds(self, trace: Trace) -> bool:
        return trace.surroundings == self._surroundings.around(trace)

    def _borrow(self, cases: Sequence[Case]) -> None:
        """Takes over the traces of other trees, where the code that they ran is the same here."""

        def fits(trace: Trace | None) -> bool:
            is_sound = trace and trace.status == "ok" and self._still_holds(trace)
            return bool(trace and is_sound and trace.code == self.tree.code_of(trace))

        borrowed = {}
        for key in {trace_key(self._bench, case) for case in cases}:
            if not self._known(key):
                offers = (shelf.get(key) for shelf in self._neighbours)
                if trace := next(filter(fits, offers), None):
                    borrowed[key] = trace.on_other_lines()
        self._keep(borrowed)

    @cached_property
    def _neighbours(self) -> list[Shelf]:
        return self._shelf.neighbours()

    def _start(self, take: Callable[..., Trace], questions: Questions) -> Future[Trace]:
        job = partial(_answer, take=take, target=self._target, questions=questions)
        return self._bench.engine.submit(job)

    def _collect(self, jobs: Mapping[str, Future[Trace]]) -> dict[str, Trace]:
        """Waits for the traces. Those that are finished are kept even if the command is stopped."""
        taken = {}
        doing = f"Tracing {plural(len(jobs), 'case')} on {self._target.label}"
        try:
            with progress(doing, len(jobs), is_shown=len(jobs) > 1) as advance:
                for key, job in jobs.items():
                    trace = job.result()
                    used, code = self.tree.executed(trace.places), self.tree.code_of(trace)
                    taken[key] = replace(trace, code=code, names=used.names, files=used.files)
                    advance(1)
        finally:
            self._keep(taken)
        return taken

    def _keep(self, traces: Mapping[str, Trace]) -> None:
        sound: dict[str, Trace] = {}
        for key, trace in traces.items():
            self._failed.pop(key, None)
            kept = self._failed if trace.status == "failed" else sound
            is_marked = self._still_holds(trace)
            kept[key] = (
                trace
                if is_marked
                else replace(trace, surroundings=self._surroundings.around(trace))
            )
        self._shelf.put(sound)


def trace_setting(bench: Bench, target: Target) -> str:
    """Names all that decides a trace, apart from the tree and the case."""
    return digest(surroundings_of(bench).key(target.stack), TRACE_VERSION, *target.configuration)


def trace_key(bench: Bench, case: Case) -> str:
    """Names a case's trace. A user's has the suite's key too: an edit may keep its version."""
    # A script's time and memory come from the same run.
    name = short_name(case.benchmark) if case.benchmark.script else case.name
    suite = bench.suite_key if case.benchmark.is_own else ""
    return f"{name} {case.benchmark.version} {suite}"


@lru_cache(maxsize=4)
def traces_on(bench: Bench, target: Target) -> Traces:
    """Gives a target's traces. Shared, since a commit is a head and then the next base."""
    return Traces(bench, target)


def _is_quick(case: Case) -> bool:
    return not (case.benchmark.all_cores or case.benchmark.is_raw)


def _length(case: Case, asked: Questions, earlier: Trace | None) -> Length:
    if case.benchmark.runs_once:
        return "short"
    if asked.is_long or (earlier and earlier.rare):
        return "long"
    return "short" if earlier and earlier.status == "ok" else "while calls differ"


@spending("tracing")
def _answer(lane: Lane, take: Callable[..., Trace], target: Target, questions: Questions) -> Trace:
    try:
        trace = take(lane, target=target, questions=questions)
    except CaseError as error:
        ending = {name: getattr(error, name) for name in ("status", "reason", "transient")}
        return Trace(**ending, asked=Questions(is_long=True))
    return without_values(replace(trace, asked=trace.concerning(questions)))


def _trace(
    lane: Lane,
    case: Case,
    target: Target,
    questions: Questions,
    length: Length,
    checks: bool = False,
) -> Trace:
    def take(keeps_ledger: bool) -> list[Trace]:
        with lane.bare_worker(target, case) as worker:
            worker.timeout *= TRACE_SLOWDOWN
            found = worker.call(
                remote.tracing.trace,
                watched=sorted(questions.watched),
                names=sorted(questions.names),
                length=length,
                keeps_ledger=keeps_ledger,
                checks=checks,
                **lane.naming(target, case),
            )
        return msgspec.convert(found, list[Trace])

    first, *others = take(keeps_ledger=True)
    # Some code refuses to have its operators watched.
    if first.status == "failed" and any(item.operators for item in first.work):
        first, *others = take(keeps_ledger=False)
    for looped in others:
        # Asking how the case is timed runs it, so that is done only where an edit is at stake.
        if any(trace.watched or trace.reads for trace in (first, looped)):
            with suppress(CaseError):
                return first if is_fresh(lane, case, target) else looped
    return first


def _trace_import(lane: Lane, imports: Imports, target: Target, questions: Questions) -> Trace:
    with lane.bare_worker(target, next(iter(imports.starts), None), is_cold=True) as worker:
        worker.timeout *= TRACE_SLOWDOWN
        found = worker.call(
            remote.tracing.trace_import,
            files=[file for file in imports.files if file.endswith(".py")],
            starts=[lane.naming(target, case) for case in imports.starts],
            watched=sorted(questions.watched),
        )
    return msgspec.convert(found, Trace)
