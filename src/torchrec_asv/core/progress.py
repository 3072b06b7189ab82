"""Progress with the time left: a bar on a terminal, and a few plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from torchrec_asv.core.console import say, stderr

LOG_EVERY_SECONDS = 30


@contextmanager
def progress(doing: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the amount of work that was just finished."""
    columns = TextColumn(doing, markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(
        *columns,
        TimeRemainingColumn(),
        console=stderr,
        transient=True,
        refresh_per_second=1,
        speed_estimate_period=600,
        disable=not stderr.is_terminal,
    )
    task = bar.add_task(doing, total=total)
    logged = time.monotonic()

    def advance(amount: float) -> None:
        nonlocal logged
        bar.advance(task, amount)
        state = bar.tasks[0]
        is_due = time.monotonic() - logged > LOG_EVERY_SECONDS
        if bar.disable and is_due and state.time_remaining:
            logged = time.monotonic()
            left = timedelta(seconds=state.time_remaining)
            say(f"{doing}: {state.percentage:.0f}%, about {left} left")

    if bar.disable:
        yield advance
    else:
        with bar:
            yield advance
