"""Ctrl-C, and time limits that end work in the same way."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class OutOfTime(KeyboardInterrupt):
    """Unwinds as Ctrl-C does, which every part of measuring already survives."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises OutOfTime in the main thread after so long, unless it is 0."""

    def expire(*_: object) -> None:
        raise OutOfTime

    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@contextmanager
def on_interrupt(action: signal.Handlers) -> Iterator[None]:
    """Sets what Ctrl-C does: SIG_DFL ends the process at once and quietly, SIG_IGN nothing."""
    previous = signal.getsignal(signal.SIGINT)
    if previous != signal.SIG_IGN:  # A job in the background goes on ignoring it.
        signal.signal(signal.SIGINT, action)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
