"""Stretches in which Ctrl-C raises no KeyboardInterrupt."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def on_interrupt(action: signal.Handlers) -> Iterator[None]:
    """With SIG_DFL, Ctrl-C ends the process at once and quietly. With SIG_IGN, it does nothing."""
    previous = signal.getsignal(signal.SIGINT)
    if previous != signal.SIG_IGN:  # A job in the background goes on ignoring it.
        signal.signal(signal.SIGINT, action)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
