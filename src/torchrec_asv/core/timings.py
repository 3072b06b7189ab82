"""Where the lanes' time goes, for `--timings`."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, get_args

Phase = Literal["importing", "tracing", "setup", "sampling", "counting", "checking", "explaining"]

_spent: Counter[str] = Counter()
_lock = threading.Lock()
_thread = threading.local()


@contextmanager
def spending(phase: Phase) -> Iterator[None]:
    """Charges the time to the phase, apart from that of any phase inside it."""
    outer, started = getattr(_thread, "phase", None), time.monotonic()
    _thread.phase = phase
    try:
        yield
    finally:
        _thread.phase, seconds = outer, time.monotonic() - started
        add_spent({phase: seconds})
        if outer:
            add_spent({outer: -seconds})


def add_spent(seconds: Mapping[str, float]) -> None:
    with _lock:
        _spent.update(seconds)


def take_spent() -> dict[str, float]:
    """Returns the seconds of each phase since the last call."""
    with _lock:
        taken = dict[str, float](_spent)
        _spent.clear()
    return taken


def describe_spent(spent: Mapping[str, float], seconds: float, lanes: int) -> str:
    """Words the seconds of each phase, and those that lanes spent waiting.

    A lane that has no job is waiting: for this process, or for a case that has every core.
    """
    phases = {phase: max(0, spent.get(phase, 0)) for phase in get_args(Phase)}
    phases["waiting"] = max(0, lanes * seconds - sum(phases.values()))
    listed = ", ".join(f"{phase} {value:.1f}" for phase, value in phases.items())
    over = "one lane" if lanes == 1 else f"{lanes} lanes"
    return f"Timings: {seconds:.1f} s in all. Seconds on {over}: {listed}."
