"""Measuring commits against the reference, and storing the readings."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

import msgspec

from torchrec_asv.compare.failure_text import failure_notes
from torchrec_asv.compare.jobs import measure_cases
from torchrec_asv.compare.noise import fit
from torchrec_asv.compare.pair import warn_if_crowded
from torchrec_asv.compare.readings import to_reading
from torchrec_asv.compare.sampling import METHOD_VERSION
from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.console import say
from torchrec_asv.core.records import Case, Commit, Epoch, Measurement, Reading, Side
from torchrec_asv.pool.targets import Target
from torchrec_asv.reach.data_files import with_data_in_version
from torchrec_asv.results.catalog import write_catalog
from torchrec_asv.results.lock import lock_results
from torchrec_asv.results.store import Store, all_stores
from torchrec_asv.suite.assembly import select_cases
from torchrec_asv.timeline.anchors import REFERENCE, Anchors, Pairing
from torchrec_asv.workspace.bench import Bench, open_bench
from torchrec_asv.workspace.workspace import Workspace

Measured = list[tuple[Case, Reading]]

JOBS_PER_LANE = 3


@dataclass
class _Task:
    """The cases of one workload at one commit."""

    commit: Commit
    target: Target
    cases: list[Case]
    anchor: str = REFERENCE
    pairings: list[Pairing] = field(default_factory=list)
    results: dict[str, Measurement] = field(default_factory=dict)

    @property
    def timed(self) -> Case | None:
        return next((case for case in self.cases if case.metric == "time"), None)

    @property
    def due(self) -> list[Case]:
        """Only the time depends on the anchor."""
        return [self.timed] if self.timed and self.pairings else self.cases


class Recorder:
    def __init__(self, bench: Bench, is_dry: bool) -> None:
        self.bench = bench
        self.workspace = bench.workspace
        self.sampling = bench.sampling
        self.is_dry = is_dry
        # The case and the time of each reading without a value that this run took.
        self._taken: set[tuple[str, int]] = set()
        machine = bench.engine.machine
        if name := self.workspace.settings.machine:
            machine = msgspec.structs.replace(machine, name=name)
        self.store = Store(self.workspace.results, machine, current_epoch(bench))
        self._anchors = Anchors(self.workspace, self.store)
        # By commit and case, what is not stored: how long it took, and the output of a failure.
        self.notes: dict[tuple[str, str], tuple[float, str]] = {}
        # The ids of commits, each with a case that comes closest to one of its edits.
        self.closest: set[tuple[str, str]] = set()
        self._listed: set[str] = set()
        self._shown: list[tuple[list[str], str]] = []

    def select(self, patterns: Sequence[str]) -> list[Case]:
        selected = self.bench.select(patterns, kernels=self.workspace.tracks_stacks)
        cases = self.with_leaks(self._with_data_in_versions(selected))
        if not patterns and self.workspace.settings.tier == "core":
            rest = "-b REGEX or TORCHREC_ASV_TIER=full reaches the rest"
            if self._follows_edits(patterns):
                rest = "Other cases are measured where a commit's edits reach them"
            say(f"Running the core tier. {rest}.")
        self.put_on_the_list(cases)
        if not self.is_dry:
            self.store.describe(self.bench.versions)
            self.store.restore_calibrations()
        return cases

    def others(self, patterns: Sequence[str]) -> list[Case]:
        """Lists the cases outside the core tier, unless the user has selected some."""
        if not self._follows_edits(patterns):
            return []
        every = select_cases(self.bench.benchmarks, [], "full", kernels=False, instructions=False)
        rest = (case for case in every if case.decides and case.benchmark.tier == "full")
        return [case for case in rest if not case.benchmark.script]

    def _follows_edits(self, patterns: Sequence[str]) -> bool:
        has_tier = "tier" in self.workspace.settings.model_fields_set
        return not (patterns or has_tier or self.workspace.is_built_in)

    def put_on_the_list(self, cases: Sequence[Case]) -> None:
        """Adds their benchmarks to those that asv and the site show."""
        names = self._listed | {case.benchmark.name for case in cases}
        if names != self._listed and not self.is_dry:
            self._listed = names
            # The version of a script that is not selected is not known.
            methods = {b.method for b in self.bench.benchmarks if b.name in names}
            known = [b for b in self.bench.benchmarks if not b.script or b.method in methods]
            write_catalog(self.workspace.results, known, names)

    def _with_data_in_versions(self, cases: Sequence[Case]) -> list[Case]:
        bench, scripts = self.bench, {c.benchmark.method for c in cases if c.benchmark.script}
        bench.benchmarks = [
            with_data_in_version(bench, b, _witnesses(self.workspace)) if b.method in scripts else b
            for b in bench.benchmarks
        ]
        renewed = {b.name: b for b in bench.benchmarks if b.method in scripts}
        return [Case(renewed.get(c.benchmark.name, c.benchmark), c.params) for c in cases]

    def with_leaks(self, cases: Sequence[Case]) -> list[Case]:
        leaks = (c for case in cases for c in self._companions(case) if c.can_regress)
        return list({case.name: case for case in [*cases, *leaks]}.values())

    def with_companions(self, cases: Sequence[Case]) -> list[Case]:
        """Adds each time's counts and its leak."""
        every = (c for case in cases for c in (case, *self._companions(case)))
        return list({case.name: case for case in every}.values())

    def deciding(self, case: Case) -> Case:
        """Gives the time that a count belongs to, and any other case as it is."""
        (benchmark,) = (b for b in self.bench.benchmarks if b.name == case.benchmark.method)
        return Case(benchmark, case.params)

    def _companions(self, case: Case) -> list[Case]:
        return [
            Case(benchmark, case.params)
            for benchmark in self.bench.benchmarks
            if benchmark.method == case.benchmark.name != benchmark.name
            and benchmark.metric != "instructions"
        ]

    def stored(self, commit: Commit, cases: Iterable[Case]) -> dict[str, Reading]:
        """The readings that were measured there for today's version of each case."""
        readings = {n: r for n, r in self.store.readings(commit.id).items() if not r.carried_from}
        found = ((case, readings.get(case.name)) for case in cases)
        return {c.name: r for c, r in found if r and r.version == c.benchmark.version}

    def reusable(self, commit: Commit, cases: Iterable[Case]) -> dict[str, Reading]:
        stored = self.stored(commit, cases)
        return {name: reading for name, reading in stored.items() if not self.is_stale(reading)}

    def is_stale(self, reading: Reading) -> bool:
        """Whether it lacks a value that another try could give.

        The machine may have been to blame, or the suite and its requirements as they were then.
        """
        if reading.status == "ok" or (reading.name, reading.measured_at) in self._taken:
            return False
        return bool(reading.transient) or reading.suite != self.bench.suite_key

    def doubt(self, commit: Commit, case: Case, failure: Reading) -> None:
        """Has the next run take a reading again, since the case has now run there."""
        if not self.is_dry:
            self.store.save(commit, [(case, msgspec.structs.replace(failure, transient=True))])

    def prepare(self, commits: Iterable[Commit]) -> None:
        """Installs their stacks first, since an install would disturb the timing beside it."""
        for commit in commits if self.workspace.tracks_stacks else ():
            self.bench.engine.prepare(self.workspace.target_at(commit).stack)

    def measure(
        self, work: Sequence[tuple[Commit, Sequence[Case]]]
    ) -> Iterator[tuple[Commit, Measured]]:
        """Yields each workload as it is finished, and stored."""
        self.prepare(commit for commit, _ in work)
        new = self._tasks(work)
        again: list[_Task] = []
        running: dict[Future[list[Measurement]], _Task] = {}
        while True:
            # Only a few at a time, so that later commits know which anchor earlier ones needed.
            while len(running) < JOBS_PER_LANE * self.bench.engine.lanes and (
                task := again.pop() if again else next(new, None)
            ):
                running[self._submit(task)] = task
            if not running:
                return
            finished = wait(running, return_when=FIRST_COMPLETED).done
            # A fault of the machine ends the run, so what finished beside it is stored first.
            for done in sorted(finished, key=lambda future: bool(future.exception())):
                task = running.pop(done)
                task.results.update(zip((c.name for c in task.due), done.result(), strict=True))
                if self._needs_pairing_again(task):
                    again.append(task)
                    continue
                measured = [(case, self._reading(task, case)) for case in task.cases]
                if not self.is_dry:
                    self.store.save(task.commit, measured)
                yield task.commit, measured

    def _tasks(self, work: Iterable[tuple[Commit, Sequence[Case]]]) -> Iterator[_Task]:
        """Asks git for a commit's tree only when its turn has come."""
        for commit, cases in work:
            target, workloads = self.workspace.target_at(commit), defaultdict(list)
            for case in cases:
                workloads[case.workload].append(case)
            yield from (_Task(commit, target, group) for group in workloads.values())

    def reading(self, commit: Commit, case: Case) -> Reading:
        """The stored reading, or a new one. A new time comes with its counts and its leak."""
        if found := self.reusable(commit, [case]):
            return found[case.name]
        ((_, measured),) = self.measure([(commit, self.with_companions([case]))])
        return measured[0][1]

    def _submit(self, task: _Task) -> Future[list[Measurement]]:
        # A dry run could not move on from an anchor that fails.
        if task.timed and not task.pairings and not self.is_dry:
            task.anchor = self._anchors.likely(task.timed, task.commit)
        base = self._anchors.target(task.anchor) if self.workspace.settings.pairing else None
        sampling = self.sampling
        if timed := task.timed:
            is_closest = (task.commit.id, timed.name) in self.closest
            manner = task.pairings[-1][1].manner if task.pairings else None
            noise = self.bench.noise.of(timed)
            sampling = replace(sampling, noise=noise, is_closest=is_closest, manner=manner)
        job = partial(
            measure_cases,
            cases=task.due,
            head=task.target,
            base=base,
            sampling=sampling,
            reimport=bool(task.pairings) and task.pairings[-1][0] == task.anchor,
        )
        return self.bench.engine.submit(job, task.cases[0])

    def _needs_pairing_again(self, task: _Task) -> bool:
        if not task.timed or self.is_dry:
            return False
        measured = task.results[task.timed.name]
        warn_if_crowded(measured)
        if measured.ratios and measured.base and task.anchor == REFERENCE:
            self.store.calibrate(task.timed, median(measured.base.values))
        # An anchor among stacks would have to stay installed for good.
        if self.workspace.tracks_stacks:
            return False
        task.pairings.append((task.anchor, measured))
        better = self._anchors.better(task.timed, task.commit, task.pairings)
        task.anchor = task.anchor if better is None else better
        return better is not None

    def _reading(self, task: _Task, case: Case) -> Reading:
        measured, calibrations = task.results[case.name], self.store.calibrations(case)
        self.notes[task.commit.id, case.name] = measured.seconds, measured.head.output
        noise = self.bench.noise.of(case)
        reading = to_reading(case, measured, task.anchor, calibrations, int(time.time()), noise)
        if measured.ratios:
            self.bench.noise.learn(case, fit([measured.ratios], noise).noise)
        if reading.status != "ok":
            reading.suite = self.bench.suite_key
            self._taken.add((case.name, reading.measured_at))
        if reading.status == "failed":
            self._show_script_failure(task, case, measured.head)
        return reading

    def _show_script_failure(self, task: _Task, case: Case, failed: Side) -> None:
        """Once, though its other cases and later commits fail alike."""
        failure = case.benchmark.script, failed.reason
        if case.benchmark.script and failure not in self._shown:
            self._shown.append(failure)
            say(f"{case.name} failed at {task.commit.label}: {failed.reason}")
            for line in failure_notes(case, failed.output, task.target.debug_command(case)):
                say(f"  {line}")


def current_epoch(bench: Bench) -> Epoch:
    settings, reference = bench.workspace.settings, bench.workspace.reference
    stack = reference.stack
    # Someone else's interpreter can change under the same path.
    contents = sorted(bench.versions.items()) if stack.python else stack.key
    paired_with = reference.source.key if settings.pairing else None
    identity = contents, stack.device, settings.threads, paired_with, METHOD_VERSION, settings.epoch
    words = f"stack{stack.name:.20}", stack.device, settings.epoch[:20], digest(identity)[:6]
    return Epoch(
        name=re.sub(r"[^A-Za-z0-9.-]", "_", "-".join(filter(None, words))),
        stack=str(stack),
        python=bench.versions["python"].rpartition(".")[0],
        device=stack.device,
        threads=settings.threads,
        reference=reference.label if settings.pairing else "",
        method=METHOD_VERSION,
    )


def announce(workspace: Workspace, commits: Sequence[Commit]) -> None:
    say(f"Workspace: {workspace.root}")
    say(f"History:   {workspace.history_name}")
    if commits:
        say(f"From:      {commits[0]}")
        say(f"To:        {commits[-1]}")


def _witnesses(workspace: Workspace) -> list[Target]:
    """The targets that the suite is tried on, since it may need what only the tip has."""
    tip = workspace.target_at(workspace.history.commit("HEAD"), workspace.settings.stack)
    return [workspace.reference, tip]


@contextmanager
def open_recorder(workspace: Workspace, is_dry: bool = False) -> Iterator[Recorder]:
    """Holds the lock on the results. A dry recorder writes nothing."""
    with ExitStack() as stack:
        if not is_dry:
            stack.enter_context(lock_results(workspace.results))
        bench = stack.enter_context(open_bench(workspace, _witnesses(workspace)))
        recorder = Recorder(bench, is_dry)
        store = recorder.store
        say(f"Series:    {store.machine.name}, epoch {store.epoch.name}")
        known = {(s.machine.name, s.epoch.name) for s in all_stores(workspace.results)}
        if known and (store.machine.name, store.epoch.name) not in known:
            say("This starts new lines. Those of other machines and epochs are kept.")
        yield recorder
