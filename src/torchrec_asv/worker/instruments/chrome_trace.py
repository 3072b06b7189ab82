"""One call on a GPU as events in Chrome's trace format. The line timer cannot see kernels."""

import gc
import json
from pathlib import Path
from typing import Any

from torch.profiler import ProfilerActivity, profile, record_function

from torchrec_asv.worker.cases.subject import Call, current, synchronize
from torchrec_asv.worker.runtime import roots

# The profiler itself is slow in its first session.
WARM_UP_SESSIONS = 2


def trace_events(fresh: bool) -> list[dict[str, Any]]:
    """Returns the spans inside one call, in microseconds from its start."""
    subject = current()
    if subject.is_raw:
        return []  # Its code runs in another interpreter.
    gc.disable()
    subject.set_up()
    if not subject.is_one_shot:
        for _ in range(WARM_UP_SESSIONS):
            _session(subject.call)
            if fresh:
                subject.set_up()
    return list(subject.observe(_spans_of))


def _session(call: Call) -> Any:
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
    with (
        profile(activities=activities, record_shapes=True, with_stack=True) as profiler,
        record_function(current().benchmark.name),
    ):
        call()
        synchronize()
    return profiler


def _spans_of(call: Call) -> list[dict[str, Any]]:
    with roots.temporary_folder() as folder:
        path = Path(folder, "trace.json")
        _session(call).export_chrome_trace(str(path))
        events = json.loads(path.read_bytes(), strict=False)["traceEvents"]
    spans = [event for event in events if event.get("ph") == "X"]
    whole = next(span for span in spans if span["name"] == current().benchmark.name)
    start, end = whole["ts"], whole["ts"] + whole["dur"]
    return [
        span | {"ts": round(span["ts"] - start, 3)}
        for span in spans
        if start <= span["ts"] <= end - span["dur"] + 0.01
    ]
