"""Exact counts of what one call does. They do not depend on the host's load."""

import gc
import sys
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from torch.autograd import profiler

from torchrec_asv.worker.cases.loop import settle
from torchrec_asv.worker.cases.subject import current, synchronize


def python_calls(call: Callable[[], object]) -> int:
    """Calls of Python functions, and of C functions from Python."""
    calls = 0

    def count(frame: object, event: str, argument: object) -> None:
        nonlocal calls
        calls += event.endswith("call")

    sys.setprofile(count)
    try:
        call()
    finally:
        sys.setprofile(None)
    return calls - 1  # The call that removed the hook.


def _profiler_events(call: Callable[[], object]) -> list[Any]:
    with profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
        synchronize()
    return list(profile.kineto_results.events())


def tensor_counts(call: Callable[[], object]) -> dict[str, int]:
    events = _profiler_events(call)
    names = [event.name() for event in events]
    memory = (event for event, name in zip(events, names, strict=True) if name == "[memory]")
    changes = [event.nbytes() for event in sorted(memory, key=lambda event: event.start_ns())]
    return {
        "operator_calls": sum("::" in name for name in names),
        "tensor_bytes": sum(change for change in changes if change > 0),
        "peak_tensor_bytes": max(accumulate(changes, initial=0)),
    }


def first_and_second_call() -> list[dict[str, int]]:
    """Counts of the calls after one `setup`: two, unless the first uses it up."""
    subject = current()
    gc.disable()
    settle(subject)
    calls = [python_calls(subject.call)]
    if not subject.needs_own_setup:
        with subject.second_call():
            calls.append(python_calls(subject.call))
    subject.set_up()
    return [{"python_calls": count, **tensor_counts(subject.call)} for count in calls]
