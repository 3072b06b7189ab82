"""The jobs that compare what a case returns on two targets."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from torchrec_asv.compare.comparison import Output
from torchrec_asv.compare.output_difference import Recorded, differences
from torchrec_asv.core.records import Case
from torchrec_asv.core.timings import spending
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError, Worker
from torchrec_asv.worker.instruments.reports import Outputs

Record = Callable[[Target], Recorded]


def has_output(case: Case) -> bool:
    """Says whether a call returns what it made. The suite's ranks check their own outputs."""
    benchmark = case.benchmark
    is_apart = benchmark.is_raw or benchmark.is_one_shot
    is_in_ranks = benchmark.all_cores and not benchmark.is_own
    return case.metric in ("time", "memory") and not (is_apart or is_in_ranks)


def recorder(lane: Lane, case: Case, new_inputs: int = 0) -> Record:
    """Returns what records a target's first output, or those on so many new inputs."""

    @spending("checking")
    def record(target: Target) -> Recorded:
        with (
            tempfile.NamedTemporaryFile(dir=lane.folder) as file,
            _seeded(lane, case, target) as worker,
        ):
            if new_inputs:
                found = worker.call(remote.outputs.take_on_new_inputs, file.name, new_inputs)
            else:
                found = worker.call(remote.outputs.take, file.name)
            return Recorded(remote.received(found, Outputs), Path(file.name).read_bytes())

    return record


def compare_outputs(base: Recorded, head: Recorded, base_again: Callable[[], Recorded]) -> Output:
    """Compares the parts that do not vary on the base alone."""
    if not next(differences(base, head), None):
        return Output("none" if base.is_empty else "same")
    varying = dict(differences(base, base_again()))
    if first := next(differences(base, head, varying), None):
        return Output("differs", first[1])
    return Output("varies", next(iter(varying)))


@spending("checking")
def fault_on_other_inputs(lane: Lane, case: Case, base: Target, head: Target) -> str:
    """Says which of the inputs that a fast path forgets go wrong on the head alone, if any."""

    def faults(target: Target) -> Mapping[str, str]:
        with lane.bare_worker(target, case) as worker:
            worker.call(remote.subject.select, **lane.naming(target, case))
            return worker.call(remote.outputs.check_other_inputs)

    if not case.benchmark.other_inputs:
        return ""
    try:
        failed = {name: reason for name, reason in faults(head).items() if reason}
    except CaseError as error:
        failed = {} if error.transient else {"other inputs": error.reason}
    try:
        known = faults(base) if failed else {}
    except CaseError:
        return ""
    new = [name for name in failed if not known.get(name)]
    others = f". Also with {', '.join(new[1:])}" if new[1:] else ""
    return f"with {new[0]}, {failed[new[0]]}{others}" if new else ""


@contextmanager
def _seeded(lane: Lane, case: Case, target: Target) -> Iterator[Worker]:
    """Gives a process with the case selected. A user's file may draw its inputs on import."""
    if not case.benchmark.is_own:
        with lane.worker(target, case) as worker:
            yield worker
        return
    with lane.bare_worker(target, case) as worker:
        worker.call(remote.seeds.seed_all, 0)
        worker.call(remote.subject.select, **lane.naming(target, case))
        yield worker
        worker.call(remote.subject.finish)
