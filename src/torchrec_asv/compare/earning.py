"""A verdict of "faster" is earned: by the same output, and by the same gain on new inputs."""

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, as_completed, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import median

from torchrec_asv.compare.comparison import Comparison, NewInputs, Output
from torchrec_asv.compare.estimate import estimate
from torchrec_asv.compare.output_jobs import (
    Both,
    Take,
    WrongOnHead,
    first_output,
    has_output,
    on_new_inputs,
    on_other_inputs,
    record_both,
)
from torchrec_asv.compare.pair import Pair
from torchrec_asv.compare.sampling import Sample, Sampling, take_turns
from torchrec_asv.compare.timed_sides import SideError, started_sides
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
    try:
        _Checks(lane, item := replace(timed), base, head).run()
    except WrongOnHead as wrong:
        reason = f"only on the head: {wrong}"
        return Comparison(timed.case, "failed", ("ok", "failed"), reason=reason)
    return item


def note_output(lane: Lane, case: Case, base: Target, head: Target) -> Output:
    """Compares the sides' first outputs alone."""
    with suppress(SideError, WrongOnHead):
        if has_output(case):
            return record_both(lane, case, first_output, base, head).output
    return Output()


class _Checks:
    """Puts what it finds into the `item`."""

    def __init__(self, lane: Lane, item: Comparison, base: Target, head: Target) -> None:
        self._lane, self._item, self._case = lane, item, item.case
        self._base, self._head = base, head

    def run(self) -> None:
        item, benchmark, first = self._item, self._case.benchmark, None
        try:
            if has_output(self._case):
                first = self._compare(first_output)
                item.output = first.output
        except SideError as failure:
            item.output = Output("unread", failure.error.reason)
        with suppress(SideError):
            if benchmark.other_inputs:
                self._compare(on_other_inputs)
        if item.verdict != "faster" or self._case.metric != "time":
            return
        if benchmark.script or not first:
            caveat = "a script makes its own" if benchmark.script else "its output is out of reach"
            item.new_inputs = NewInputs(caveat=caveat)
            return
        try:
            self._try_new_inputs(first)
        except SideError as failure:
            item.new_inputs = NewInputs(caveat=f"they could not be made: {failure.error.reason}")

    def _compare(self, take: Take) -> Both:
        """Notes the first difference. Between two configurations or stacks, one is meant."""
        item, both = self._item, record_both(self._lane, self._case, take, self._base, self._head)
        if both.output.status == "differs" != item.output.status:
            item.output = both.output
            is_code_alone = self._base.conditions == self._head.conditions
            if is_code_alone and item.verdict in ("same", "faster"):
                item.verdict = "output differs"
        return both

    def _try_new_inputs(self, first: Both) -> None:
        item, (before, after, _) = self._item, first
        is_slow = max(item.values or ()) > SLOW_SECONDS
        calls = CHECKED_SLOW_CALLS if is_slow else CHECKED_CALLS
        renewed = self._compare(partial(on_new_inputs, calls)).base
        if item.verdict != "faster":
            return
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
