"""Progress: bars on a terminal, and in a log a line for each phase that finished."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.progress import (
    BarColumn,
    Progress,
    Task,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

from torchrec_asv.core.console import say, silent_seconds, stderr

# A log that has been silent for this long gets a line, to show that the command is alive.
LONGEST_SILENCE_SECONDS = 60.0
# Work that has not taken this long is not worth a line.
BRIEF_SECONDS = 3.0


@contextmanager
def progress(
    doing: str, total: float | None = None, is_shown: bool = True
) -> Iterator[Callable[[float], None]]:
    """Shows a phase of work. Phases may nest, and belong to different threads.

    Yields a function that takes the amount of work that was just finished.
    """
    if not is_shown:
        yield lambda amount: None
        return
    task, started = _display.add(doing, total), time.monotonic()
    try:
        yield lambda amount: _display.bars.advance(task, amount)
    finally:
        _display.remove(task)
    if not stderr.is_terminal and (seconds := time.monotonic() - started) > BRIEF_SECONDS:
        say(f"{doing}: done in {seconds:.0f} s")


def sign_of_life(tasks: Sequence[Task]) -> str:
    """Says how far each phase is. It gives no time left, since steps can differ a hundredfold."""

    def describe(task: Task) -> str:
        share = f"{task.percentage:.0f}%, " if task.total else ""
        return f"{task.description}: {share}{task.elapsed:.0f} s so far"

    # Lanes may all be in the same phase.
    return ". ".join({task.description: describe(task) for task in tasks}.values())


class _Display:
    """All open phases. It has a thread only while there are some."""

    def __init__(self) -> None:
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=stderr,
            transient=True,
            refresh_per_second=1,
            redirect_stdout=False,
        )
        self._lock = threading.Lock()
        self._stop: Callable[[], None] = self.bars.stop

    def add(self, doing: str, total: float | None) -> TaskID:
        with self._lock:
            if not self.bars.tasks:
                self._start()
            return self.bars.add_task(doing, total=total)

    def remove(self, task: TaskID) -> None:
        with self._lock:
            self.bars.remove_task(task)
            if not self.bars.tasks:
                self._stop()

    def _start(self) -> None:
        if stderr.is_terminal:
            self.bars.start()
            self._stop = self.bars.stop
            return
        has_ended = threading.Event()
        threading.Thread(target=self._write, args=(has_ended,), daemon=True).start()
        self._stop = has_ended.set

    def _write(self, has_ended: threading.Event) -> None:
        while not has_ended.wait(LONGEST_SILENCE_SECONDS / 10):
            if silent_seconds() > LONGEST_SILENCE_SECONDS and (
                line := sign_of_life(self.bars.tasks)
            ):
                say(line)


_display = _Display()
