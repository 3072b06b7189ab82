"""A verdict of "faster" is earned: by the same output, and by the same gain on new inputs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, as_completed, wait
from dataclasses import replace
from functools import partial
from statistics import median

from torchrec_asv.compare.comparison import Comparison, NewInputs, Output
from torchrec_asv.compare.estimate import estimate
from torchrec_asv.compare.output_difference import Recorded
from torchrec_asv.compare.output_jobs import (
    compare_outputs,
    fault_on_other_inputs,
    has_output,
    recorder,
)
from torchrec_asv.compare.pair import Pair
from torchrec_asv.compare.sampling import Sample, Sampling, take_turns
from torchrec_asv.compare.timed_sides import SideError, blaming, started_sides
from torchrec_asv.core.records import Case
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import Worker

# A gain holds if this part of it is left, in seconds or as a share. A call on new inputs finds
# the caches cold, which lengthens it and so shrinks the share.
LEAST_PART_LEFT = 0.5
# A result that is remembered by `id` goes stale once an address is used again.
CHECKED_CALLS, CHECKED_SLOW_CALLS, SLOW_SECONDS = 8, 3, 0.01
# Where it is still open after this long whether the gain holds, the estimate decides.
MOST_SECONDS = 12
_SAMPLING = Sampling(seconds_per_pair=(0.15, 0.6))


class _Wrong(Exception):
    """The head fails where the base does not. The argument is the reason."""


def earned(
    pair: Pair, comparisons: Iterable[Comparison], on_timed: Callable[[Comparison], None]
) -> Iterator[Comparison]:
    """Yields each comparison once it is checked, with the verdict that then stands."""
    jobs: set[Future[Comparison]] = set()
    for timed in comparisons:
        if timed.values:
            on_timed(timed)
            job = partial(_earn, timed=timed, base=pair.base, head=pair.head)
            jobs.add(pair.engine.submit(job, timed.case))
        else:
            yield timed
        done, jobs = wait(jobs, timeout=0)
        yield from (job.result() for job in done)
    yield from (job.result() for job in as_completed(jobs))


def _earn(lane: Lane, timed: Comparison, base: Target, head: Target) -> Comparison:
    case, item = timed.case, replace(timed)
    try:
        if reason := fault_on_other_inputs(lane, case, base, head):
            raise _Wrong(reason)
        _Checks(lane, item, base, head).run()
    except _Wrong as wrong:
        return Comparison(case, "failed", ("ok", "failed"), reason=f"only on the head: {wrong}")
    return item


def note_output(lane: Lane, case: Case, base: Target, head: Target) -> Output:
    """Compares the sides' first outputs alone."""
    checks = _Checks(lane, item := Comparison(case, "same"), base, head)
    checks.compare_first_outputs()
    return item.output


class _Checks:
    """Puts what it finds into the `item`."""

    def __init__(self, lane: Lane, item: Comparison, base: Target, head: Target) -> None:
        self._lane, self._item, self._case = lane, item, item.case
        self._base, self._head = base, head

    def run(self) -> None:
        item, firsts = self._item, self.compare_first_outputs()
        self._judge_output()
        if item.verdict != "faster" or self._case.metric != "time":
            return
        if self._case.benchmark.script:
            item.new_inputs = NewInputs(caveat="a script makes its own")
        elif not firsts:
            item.new_inputs = NewInputs(caveat="its output cannot be read here")
        else:
            self._try_new_inputs(*firsts)

    def compare_first_outputs(self) -> Sequence[Recorded]:
        if not has_output(self._case):
            return ()
        try:
            sides, self._item.output = self._record(new_inputs=0)
        except SideError as failure:
            reason = failure.error.reason
            if failure.target is self._head and not failure.error.transient:
                self._item.output = Output("differs", f"it cannot be read on the head: {reason}")
            else:
                self._item.output = Output("unread", reason)
            return ()
        return sides

    def _record(self, new_inputs: int) -> tuple[Sequence[Recorded], Output]:
        def record(target: Target) -> Recorded:
            with blaming(target):
                return recorder(self._lane, self._case, new_inputs)(target)

        before, after = record(self._base), record(self._head)
        return (before, after), compare_outputs(before, after, partial(record, self._base))

    def _judge_output(self) -> None:
        """Between two configurations or stacks, outputs are meant to differ."""
        item = self._item
        is_other = item.output.status == "differs"
        is_code_alone = self._base.conditions == self._head.conditions
        if is_other and is_code_alone and item.verdict in ("same", "faster"):
            item.verdict = "output differs"

    def _try_new_inputs(self, before: Recorded, after: Recorded) -> None:
        item = self._item
        assert item.values
        is_slow = item.values[0] > SLOW_SECONDS
        try:
            (old, new), output = self._record(CHECKED_SLOW_CALLS if is_slow else CHECKED_CALLS)
            faults = zip(old.outputs.faults, new.outputs.faults, strict=True)
            if fault := next((own for known, own in faults if own and not known), ""):
                raise _Wrong(f"on new inputs, {fault}")
            if output.status == "differs" and item.output.status != "differs":
                item.output = output
                self._judge_output()
            if item.verdict == "faster":
                self._judge_gain(old, before, after)
        except SideError as failure:
            reason = failure.error.reason
            if failure.target is self._head and not failure.error.transient:
                raise _Wrong(f"on new inputs, {reason}") from None
            item.new_inputs = NewInputs(caveat=f"they could not be made: {reason}")

    def _judge_gain(self, renewed: Recorded, before: Recorded, after: Recorded) -> None:
        item = self._item
        if renewed.outputs.is_warmed:
            item.new_inputs = NewInputs(caveat="its `setup` makes the same call")
            return
        # Reading adds noise, so it is timed only where the head may have left work to it.
        is_dearer = after.outputs.reading_calls > before.outputs.reading_calls
        reads = is_dearer or not before.ready <= after.ready
        found, holds = self._time_on_new_inputs(before.ready if reads else None)
        caveat = "" if renewed.outputs.has_drawn else "its `setup` draws no new values"
        item.new_inputs = replace(found, reads_output=reads, caveat=caveat)
        if not holds:
            item.verdict = "work put off" if reads else "repeated inputs only"

    def _time_on_new_inputs(self, ready: Collection[str] | None) -> tuple[NewInputs, bool]:
        """Takes couples of pairs until it is clear whether the gain holds."""
        assert self._item.values
        (old, new), clock = self._item.values, self._lane.clock
        deadline, samples = clock() + MOST_SECONDS, list[Sample]()
        while True:
            samples += [self._pair(step, ready) for step in (1, -1)]
            ratio = estimate([sample.typical for sample in samples])
            base_seconds = median(sample.costs[1] for sample in samples)
            bound = 1 - LEAST_PART_LEFT * (old - new) / max(old, base_seconds)
            is_clear = len(samples) > 2 and not ratio.low <= bound <= ratio.high
            if is_clear or clock() > deadline:
                found = NewInputs((base_seconds, base_seconds * ratio.value), ratio)
                return found, ratio.value <= bound

    def _pair(self, step: int, ready: Collection[str] | None) -> Sample:
        def renew(worker: Worker) -> None:
            worker.call(remote.renewal.from_now_on, None if ready is None else sorted(ready))

        targets, lane = [self._head, self._base][::step], self._lane
        with started_sides(lane, self._case, targets, True, False, 1, renew) as sides:
            return take_turns([side.take_slice for side in sides[::step]], _SAMPLING, lane.clock)
