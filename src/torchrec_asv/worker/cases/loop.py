"""Calling a case again and again, so that each call is the work that was traced."""

import time
from collections.abc import Callable

from torch._dynamo.utils import counters

from torchrec_asv.worker.cases.subject import Subject
from torchrec_asv.worker.cases.work import Work, work_of
from torchrec_asv.worker.runtime.channel import keep_alive
from torchrec_asv.worker.runtime.failures import RAN_DRY, USED_UP, refusal
from torchrec_asv.worker.runtime.long_job import FOLLOWED_CALLS

# How long a loop waits for something that may only be rare: a compilation, or a part of the work.
PATIENCE_SECONDS = 1.0
# After this many calls that compile, compiling is taken for a part of the work.
MOST_COMPILING_CALLS = 32
# Where one call is counted or weighed, it must be the same one on both sides, whatever the clock.
SETTLED_CALLS = 16

# Says from the calls so far, and the time at which they started, whether to make another.
_Patience = Callable[[int, float], bool]


def _is_patient(calls: int, started: float) -> bool:
    is_early = time.monotonic() - started < PATIENCE_SECONDS
    return calls < 3 or (calls < FOLLOWED_CALLS and is_early)


class Loop:
    """The calls after `setup`. With `fresh`, each gets a `setup` of its own.

    A user's loop is checked when its process finishes. The installed suite has no input to use up.
    That needs a look at its first calls, which are `looked_at` and not timed.
    """

    def __init__(self, subject: Subject, fresh: bool, may_look: bool = True) -> None:
        self._subject = subject
        self._fresh = fresh
        self._graphs = 0 if subject.is_own else _graphs()
        self._first: Work | None = None
        self.looked_at = 0
        if may_look and subject.is_own and not subject.runs_apart:
            self._first = self._first_work()
            subject.at_finish = self.check_last_call

    def prepare(self) -> None:
        if self._fresh:
            self._subject.set_up()

    def step(self) -> None:
        self.prepare()
        self._subject.call()

    def outlast_compiling(self, is_patient: _Patience = _is_patient) -> bool:
        """Calls until torch has compiled nothing for a while. Returns whether it had to."""
        if self._fresh or self._subject.runs_apart or _graphs() == self._graphs:
            return False
        for _ in range(MOST_COMPILING_CALLS):
            self._graphs, calls, started = _graphs(), 0, time.monotonic()
            while _graphs() == self._graphs:
                if not is_patient(calls, started):
                    return True
                self.step()
                keep_alive()
                calls += 1
        return True

    def check_last_call(self) -> None:
        """Raises if the calls no longer do what the first did, and that is the loop's fault."""
        first, self._first = self._first, None
        if not first:
            return
        subject, last, calls, started = self._subject, self._next_work(), 1, time.monotonic()
        while last.is_less_than(first) and _is_patient(calls, started):
            last = last.joined(self._next_work())
            calls += 1
        if last.is_less_than(first) and subject.may_use_up_setup and not self._fresh:
            raise refusal(USED_UP)
        if last.is_dry_after(first):
            raise refusal(RAN_DRY)

    def _first_work(self) -> Work:
        """Returns what the first two calls both do, and any that follow them and compile."""
        work = self._next_work()
        for _ in range(MOST_COMPILING_CALLS):
            keep_alive()
            graphs = _graphs()
            work = work.shared_with(self._next_work())
            if self._fresh or _graphs() == graphs:
                break
        return work

    def _next_work(self) -> Work:
        self.prepare()
        self.looked_at += 1
        return work_of(self._subject.call)


def settle(subject: Subject) -> None:
    """Gets past what happens once in a process, and leaves the case as `setup` does."""
    subject.set_up()
    subject.call()
    if subject.script and _graphs():  # No `setup` takes it back to its first input.
        Loop(subject, fresh=False).outlast_compiling(lambda calls, _: calls < SETTLED_CALLS)
    subject.set_up()


def _graphs() -> int:
    return int(counters["stats"]["unique_graphs"])
