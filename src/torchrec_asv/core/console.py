"""Progress and warnings. They go to stderr, so that stdout holds only results."""

import time
from functools import cache

from rich.console import Console

stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_last_said = [time.monotonic()]


def printable(text: str) -> str:
    """Replaces control characters with spaces. A commit's subject must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def say(message: str) -> None:
    _last_said[0] = time.monotonic()
    stderr.print(printable(message))


def silent_seconds() -> float:
    return time.monotonic() - _last_said[0]


def warn(message: str) -> None:
    stderr.print(f"Warning: {printable(message)}", style="yellow")


warn_once = cache(warn)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
