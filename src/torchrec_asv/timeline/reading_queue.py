"""Measuring cases at commits, several at a time, each against its anchor."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

from torchrec_asv.compare.failure_text import failure_notes
from torchrec_asv.compare.jobs import measure_cases
from torchrec_asv.compare.noise import fit
from torchrec_asv.compare.pair import warn_if_crowded
from torchrec_asv.compare.readings import to_reading
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.core.console import say
from torchrec_asv.core.records import Case, Commit, Measurement, Reading, Side
from torchrec_asv.pool.targets import Target
from torchrec_asv.results.store import Store
from torchrec_asv.timeline.anchors import REFERENCE, Anchors, Pairing
from torchrec_asv.workspace.bench import Bench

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
    def leading(self) -> Case:
        """The case that decides on which lanes all of them run."""
        return max(self.cases, key=lambda case: case.benchmark.needs_every_core)

    @property
    def due(self) -> list[Case]:
        """The cases to measure next. Only the time depends on the anchor, so only it repeats."""
        return [self.timed] if self.timed and self.pairings else self.cases


class ReadingQueue:
    """Keeps the lanes busy with readings, and stores each one unless it `is_dry`."""

    def __init__(self, bench: Bench, store: Store, is_dry: bool) -> None:
        self._bench = bench
        self._workspace = bench.workspace
        self._store = store
        self._is_dry = is_dry
        self._anchors = Anchors(bench.workspace, store)
        # The case and the time of each reading without a value that this run took.
        self.taken: set[tuple[str, int]] = set()
        # By commit and case, what is not stored: how long it took, and the output of a failure.
        self.notes: dict[tuple[str, str], tuple[float, str]] = {}
        # The ids of commits, each with a case that comes closest to one of its edits.
        self.closest: set[tuple[str, str]] = set()
        self._shown: list[tuple[list[str], str]] = []

    def measure(
        self, work: Sequence[tuple[Commit, Sequence[Case]]], sampling: Sampling
    ) -> Iterator[tuple[Commit, Measured]]:
        """Yields each workload as it is finished, and stored."""
        new = self._tasks(work)
        again: list[_Task] = []
        running: dict[Future[list[Measurement]], _Task] = {}
        while True:
            # Only a few at a time, so that later commits know which anchor earlier ones needed.
            while len(running) < JOBS_PER_LANE * self._bench.engine.lanes and (
                task := again.pop() if again else next(new, None)
            ):
                running[self._submit(task, sampling)] = task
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
                if not self._is_dry:
                    self._store.save(task.commit, measured)
                yield task.commit, measured

    def _tasks(self, work: Iterable[tuple[Commit, Sequence[Case]]]) -> Iterator[_Task]:
        """Yields a task for each workload. It asks git for a tree only when its turn has come."""
        for commit, cases in work:
            target, workloads = self._workspace.target_at(commit), defaultdict(list)
            for case in cases:
                workloads[case.workload].append(case)
            tasks = (_Task(commit, target, group) for group in workloads.values())
            # One that needs every core would leave lanes idle before and after it.
            yield from sorted(tasks, key=lambda task: task.leading.benchmark.needs_every_core)

    def _submit(self, task: _Task, sampling: Sampling) -> Future[list[Measurement]]:
        # A dry run could not move on from an anchor that fails.
        if task.timed and not task.pairings and not self._is_dry:
            task.anchor = self._anchors.likely(task.timed, task.commit)
        base = None
        if self._workspace.settings.pairing:
            base = self._anchors.target(task.cases[0], task.anchor)
        if timed := task.timed:
            is_closest = (task.commit.id, timed.name) in self.closest
            manner = task.pairings[-1][1].manner if task.pairings else None
            noise = self._bench.noise.of(timed)
            sampling = replace(sampling, noise=noise, is_closest=is_closest, manner=manner)
        job = partial(
            measure_cases,
            cases=task.due,
            head=task.target,
            base=base,
            sampling=sampling,
            reimport=bool(task.pairings) and task.pairings[-1][0] == task.anchor,
        )
        return self._bench.engine.submit(job, task.leading)

    def _needs_pairing_again(self, task: _Task) -> bool:
        if not task.timed or self._is_dry:
            return False
        measured = task.results[task.timed.name]
        warn_if_crowded(measured)
        if measured.ratios and measured.base and task.anchor == REFERENCE:
            self._store.calibrate(task.timed, median(measured.base.values))
        # An anchor among stacks would have to stay installed for good.
        if self._workspace.tracks_stacks:
            return False
        task.pairings.append((task.anchor, measured))
        better = self._anchors.better(task.timed, task.commit, task.pairings)
        task.anchor = task.anchor if better is None else better
        return better is not None

    def _reading(self, task: _Task, case: Case) -> Reading:
        measured, calibrations = task.results[case.name], self._store.calibrations(case)
        self.notes[task.commit.id, case.name] = measured.seconds, measured.head.output
        noise = self._bench.noise.of(case)
        reading = to_reading(case, measured, task.anchor, calibrations, int(time.time()), noise)
        if measured.ratios:
            self._bench.noise.learn(case, fit([measured.ratios], noise).noise)
        if reading.status != "ok":
            reading.suite = self._bench.suite_key
            self.taken.add((case.name, reading.measured_at))
        if reading.status == "failed":
            self._show_script_failure(task, case, measured.head)
        return reading

    def _show_script_failure(self, task: _Task, case: Case, failed: Side) -> None:
        """Prints a script's failure once, though its other cases and later commits fail alike."""
        failure = case.benchmark.script, failed.reason
        if case.benchmark.script and failure not in self._shown:
            self._shown.append(failure)
            say(f"{case.name} failed at {task.commit.label}: {failed.reason}")
            for line in failure_notes(case, failed.output, task.target.debug_command(case)):
                say(f"  {line}")
