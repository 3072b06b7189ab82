"""The jobs that compare what a case returns on two targets."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from torchrec_asv.compare.comparison import Output
from torchrec_asv.compare.output_difference import Recorded, differences
from torchrec_asv.compare.timed_sides import SideError, blaming
from torchrec_asv.core.records import Case
from torchrec_asv.core.timings import spending
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import Worker
from torchrec_asv.worker.instruments.reports import Outputs

# Has a worker write the numbers of some outputs into a file.
Take = Callable[[Worker, str], Outputs]


class Both(NamedTuple):
    base: Recorded
    head: Recorded
    output: Output


class WrongOnHead(Exception):
    """The head fails where the base does not. The argument is the reason."""


def has_output(case: Case) -> bool:
    """Says whether a call returns what it made. The suite's ranks check their own outputs."""
    benchmark = case.benchmark
    is_apart = benchmark.is_raw or benchmark.is_one_shot or benchmark.test
    is_in_ranks = benchmark.all_cores and not benchmark.is_own
    return case.metric in ("time", "memory") and not (is_apart or is_in_ranks)


@spending("checking")
def record(lane: Lane, case: Case, take: Take, target: Target) -> Recorded:
    with tempfile.NamedTemporaryFile(dir=lane.folder) as file, blaming(target):
        with _selected(lane, case, target, is_primed=take is not on_other_inputs) as worker:
            found = remote.received(take(worker, file.name), Outputs)
        return Recorded(found, Path(file.name).read_bytes())


def first_output(worker: Worker, file: str) -> Outputs:
    return worker.call(remote.outputs.take, file)


def on_new_inputs(calls: int, worker: Worker, file: str) -> Outputs:
    return worker.call(remote.outputs.take_on_new_inputs, file, calls)


def on_other_inputs(worker: Worker, file: str) -> Outputs:
    return worker.call(remote.outputs.take_on_other_inputs, file)


def record_both(lane: Lane, case: Case, take: Take, base: Target, head: Target) -> Both:
    """Raises `WrongOnHead` if only the head fails, and `SideError` if nothing can be told."""
    on = partial(record, lane, case, take)
    before = on(base)
    try:
        after = on(head)
    except SideError as failure:
        if failure.error.transient:
            raise
        raise WrongOnHead(failure.error.reason) from None
    if faults := after.new_faults(before):
        (name, reason), *others = faults.items()
        also = f". Also with {', '.join(other for other, _ in others)}" if others else ""
        raise WrongOnHead(f"with {name}, {reason}{also}")
    return Both(before, after, compare_outputs(before, after, partial(on, base)))


def compare_outputs(base: Recorded, head: Recorded, base_again: Callable[[], Recorded]) -> Output:
    """Compares the parts that do not vary on the base alone."""
    if not next(differences(base, head), None):
        return Output("none" if base.is_empty else "same")
    varying = dict(differences(base, base_again()))
    if first := next(differences(base, head, varying), None):
        return Output("differs", first[1])
    return Output("varies", next(iter(varying)))


def fault_on_other_inputs(lane: Lane, case: Case, base: Target, head: Target) -> str:
    """Says which of the inputs that a fast path forgets go wrong on the head alone, if any."""
    try:
        with suppress(SideError):
            record_both(lane, case, on_other_inputs, base, head)
    except WrongOnHead as wrong:
        return str(wrong)
    return ""


@contextmanager
def _selected(lane: Lane, case: Case, target: Target, is_primed: bool) -> Iterator[Worker]:
    """Gives a process with the case selected. A user's file may draw its inputs on import."""
    if is_primed and not case.benchmark.is_own:
        with lane.worker(target, case) as worker:
            yield worker
        return
    with lane.bare_worker(target, case) as worker:
        worker.call(remote.seeds.seed_all, 0)
        worker.call(remote.subject.select, **lane.naming(target, case))
        yield worker
        worker.call(remote.subject.finish)
