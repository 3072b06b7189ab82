"""Taking the exact counts that come from profilers. They do not depend on the host's load."""

import gc
import sys
from collections.abc import Callable

from torch.autograd import profiler

from torchrec_asv.worker.cases.loop import settle
from torchrec_asv.worker.cases.subject import current, synchronize
from torchrec_asv.worker.instruments.count_table import COUNTS, CountName, ProfiledCall


def _python_calls(call: Callable[[], object]) -> int:
    """Counts the calls of Python functions, and of C functions from Python."""
    calls = 0

    def count(frame: object, event: str, argument: object) -> None:
        nonlocal calls
        if event.endswith("call"):
            calls += 1

    sys.setprofile(count)
    try:
        call()
    finally:
        sys.setprofile(None)
    return calls - 1  # The call that removed the hook.


def _counts_of(call: Callable[[], object], python_calls: int) -> dict[CountName, int]:
    """Makes one call under torch's profiler, and works out each count from what that saw."""
    with profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
        synchronize()
    events = list(profile.kineto_results.events())
    names = [event.name() for event in events]
    memory = (event for event, name in zip(events, names, strict=True) if name == "[memory]")
    sizes = [event.nbytes() for event in sorted(memory, key=lambda event: event.start_ns())]
    seen = ProfiledCall(python_calls, names, sizes)
    return {name: count.from_profile(seen) for name, count in COUNTS.items() if count.from_profile}


def first_and_second_call() -> list[dict[CountName, int]]:
    """Returns the counts of the calls after one `setup`: two, unless the first uses it up."""
    subject = current()
    gc.disable()
    settle(subject)
    calls = [_python_calls(subject.call)]
    if not subject.needs_own_setup:
        with subject.second_call():
            calls.append(_python_calls(subject.call))
    subject.set_up()
    return [_counts_of(subject.call, python_calls) for python_calls in calls]
