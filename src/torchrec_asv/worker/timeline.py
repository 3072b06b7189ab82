"""One call as events in Chrome's trace format."""

import gc
import json
import tempfile
from pathlib import Path
from typing import Any

from torch.profiler import ProfilerActivity, profile, record_function

from .subject import ON_CUDA, current, synchronize

# The profiler itself is slow in its first session.
SESSIONS = 3


def trace_events(fresh: bool) -> list[dict[str, Any]]:
    """The spans inside the call, in microseconds from its start."""
    subject = current()
    if subject.is_raw:
        return []  # Its code runs in another interpreter.
    gc.disable()
    subject.set_up()
    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if ON_CUDA else [])]
    for _ in range(SESSIONS):
        if fresh:
            subject.set_up()
        with (
            profile(activities=activities, record_shapes=True, with_stack=True) as profiler,
            record_function(subject.benchmark.name),
        ):
            subject.call()
            synchronize()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        path = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(path))
        events = json.loads(path.read_bytes(), strict=False)["traceEvents"]
    spans = [event for event in events if event.get("ph") == "X"]
    whole = next(span for span in spans if span["name"] == subject.benchmark.name)
    start, end = whole["ts"], whole["ts"] + whole["dur"]
    return [
        span | {"ts": round(span["ts"] - start, 3)}
        for span in spans
        if start <= span["ts"] <= end - span["dur"] + 0.01
    ]
