"""Giving a history's readings: those that are stored, and new ones where none will do."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import msgspec

from torchrec_asv.core.console import say
from torchrec_asv.core.records import Case, Commit, Reading
from torchrec_asv.results.lock import lock_results
from torchrec_asv.results.store import Store, all_stores
from torchrec_asv.timeline.epochs import current_epoch
from torchrec_asv.timeline.reading_queue import Measured, ReadingQueue
from torchrec_asv.timeline.selection import Selection
from torchrec_asv.workspace.bench import Bench, open_bench
from torchrec_asv.workspace.workspace import Workspace


class Recorder(Selection):
    """A selection of cases, with the store of their readings for this machine and epoch."""

    def __init__(self, bench: Bench, is_dry: bool) -> None:
        super().__init__(bench, is_dry)
        self.sampling = bench.sampling
        machine = bench.engine.machine
        if name := self.workspace.settings.machine:
            machine = msgspec.structs.replace(machine, name=name)
        self.store = Store(self.workspace.results, machine, current_epoch(bench))
        self._queue = ReadingQueue(bench, self.store, is_dry)
        self.notes, self.closest = self._queue.notes, self._queue.closest

    def select(self, patterns: Sequence[str]) -> list[Case]:
        """Selects the cases, and makes the store ready for their readings."""
        cases = super().select(patterns)
        if not self.is_dry:
            self.store.describe(self.bench.versions)
            self.store.restore_calibrations()
        return cases

    def stored(self, commit: Commit, cases: Iterable[Case]) -> dict[str, Reading]:
        """Returns the readings that were measured there for today's version of each case."""
        readings = {n: r for n, r in self.store.readings(commit.id).items() if not r.carried_from}
        found = ((case, readings.get(case.name)) for case in cases)
        return {c.name: r for c, r in found if r and r.version == c.benchmark.version}

    def reusable(self, commit: Commit, cases: Iterable[Case]) -> dict[str, Reading]:
        stored = self.stored(commit, cases)
        return {name: reading for name, reading in stored.items() if not self.is_stale(reading)}

    def is_stale(self, reading: Reading) -> bool:
        """Tells whether a reading lacks a value that another try could give.

        The machine may have been to blame, or the suite and its requirements as they were then.
        """
        if reading.status == "ok" or (reading.name, reading.measured_at) in self._queue.taken:
            return False
        return bool(reading.transient) or reading.suite != self.bench.suite_key

    def doubt(self, commit: Commit, case: Case, failure: Reading) -> None:
        """Has the next run take a reading again, since the case has now run there."""
        if not self.is_dry:
            self.store.save(commit, [(case, msgspec.structs.replace(failure, transient=True))])

    def prepare(self, commits: Iterable[Commit]) -> None:
        """Installs the commits' stacks, since an install would disturb the timing beside it."""
        if self.workspace.tracks_stacks:
            for commit in commits:
                self.bench.engine.prepare(self.workspace.target_at(commit).stack)

    def measure(
        self, work: Sequence[tuple[Commit, Sequence[Case]]]
    ) -> Iterator[tuple[Commit, Measured]]:
        """Yields each workload as it is finished, and stored."""
        self.prepare(commit for commit, _ in work)
        yield from self._queue.measure(work, self.sampling)

    def reading(self, commit: Commit, case: Case) -> Reading:
        """Returns the stored reading, or takes one. A new time comes with its counts and leak."""
        if found := self.reusable(commit, [case]):
            return found[case.name]
        ((_, measured),) = self.measure([(commit, self.with_companions([case]))])
        return next(reading for own, reading in measured if own.name == case.name)


def announce(workspace: Workspace, commits: Sequence[Commit]) -> None:
    say(f"Workspace: {workspace.root}")
    say(f"History:   {workspace.history_name}")
    if commits:
        say(f"From:      {commits[0]}")
        say(f"To:        {commits[-1]}")


@contextmanager
def open_recorder(workspace: Workspace, is_dry: bool = False) -> Iterator[Recorder]:
    """Opens a recorder that holds the lock on the results. A dry one writes nothing."""
    with ExitStack() as stack:
        if not is_dry:
            stack.enter_context(lock_results(workspace.results))
        bench = stack.enter_context(open_bench(workspace, workspace.witnesses))
        recorder = Recorder(bench, is_dry)
        store = recorder.store
        say(f"Series:    {store.machine.name}, epoch {store.epoch.name}")
        known = {(s.machine.name, s.epoch.name) for s in all_stores(workspace.results)}
        if known and (store.machine.name, store.epoch.name) not in known:
            say("This starts new lines. Those of other machines and epochs are kept.")
        yield recorder
