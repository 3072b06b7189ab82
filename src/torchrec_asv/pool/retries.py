"""Running a job until it is known whether a failure is the machine's or the commit's."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from torchrec_asv.core.cache_folder import cache_dir
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.records import Case
from torchrec_asv.core.timings import spending
from torchrec_asv.pool.faults import (
    MORE_MEMORY,
    CaseDoesNotFit,
    MachineFault,
    remedy_if_in_doubt,
    require_sound_machine,
)
from torchrec_asv.pool.lane import InDoubt, Lane, UsedUp
from torchrec_asv.pool.lane_options import Witness
from torchrec_asv.pool.workers import CaseError, WorkerLost
from torchrec_asv.worker.runtime.failures import KILLED

T = TypeVar("T")


@spending("sampling")
def run_job(lane: Lane, job: Callable[[Lane], T]) -> T:
    """Runs a job. What may be the machine's fault gets a second try, and then a witness decides."""
    try:
        return _run_until_settled(lane, job)
    except WorkerLost as error:
        lane.restart()
        require_sound_machine(str(error), cache_dir("scratch"), on_gpu=False)
        remedy = remedy_if_in_doubt(str(error), lane.memory_limit, lane.was_short_of_memory())
        raise MachineFault(f"workers keep ending ({error})", remedy or MORE_MEMORY) from None
    except MachineFault:
        raise
    except (OSError, UserError) as error:
        # Such as from unpacking a tree.
        require_sound_machine(str(error), cache_dir("scratch"), on_gpu=False)
        raise
    finally:
        lane.end_job()


def _run_until_settled(lane: Lane, job: Callable[[Lane], T]) -> T:
    doubts: Counter[object] = Counter()
    has_lost_workers = False
    while True:
        lane.begin_try()
        try:
            return job(lane)
        except WorkerLost:
            if has_lost_workers:
                raise
            has_lost_workers = True
            lane.restart()
        except UsedUp:
            continue
        except InDoubt as doubt:
            doubts[doubt.key] += 1
            if lane.was_short_of_memory():
                lane.restart()  # What it keeps for other cases may have taken the room.
            if doubts[doubt.key] > 1:
                lane.blamed[doubt.key] = _verdict(lane, doubt)


def _verdict(lane: Lane, doubt: InDoubt) -> CaseError:
    """Returns the commit's failure if another target runs the case here, and else raises."""
    error, target, case = doubt.error, doubt.target, doubt.case
    for witness in lane.options.witnesses:
        if witness.target != target and _runs(lane, witness, case):
            reason = f"{error.reason}, twice, while {witness.target.label} runs"
            return replace(error, reason=reason, transient=KILLED not in error.reason)
    cause = f"{case.name if case else 'loading'} at {target.label} {_as_clause(error)}, twice"
    raise CaseDoesNotFit(f"{cause}, and no other target runs it here", doubt.remedy)


def _as_clause(error: CaseError) -> str:
    is_clause = error.reason.startswith(("was ", "ran ", "crashed "))
    return error.reason if is_clause else f"failed ({error.reason})"


def _runs(lane: Lane, witness: Witness, case: Case | None) -> bool:
    lane.begin_try()
    try:
        if case:
            return witness.runs(lane, case, witness.target)
        with lane.bare_worker(witness.target):
            return True
    except UsedUp:
        return _runs(lane, witness, case)
    except (CaseError, InDoubt):
        return False
