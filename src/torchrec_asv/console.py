"""Progress and warnings. They go to stderr, so that stdout holds only results."""

from rich.console import Console

stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    stderr.print(message)


def warn(message: str) -> None:
    stderr.print(f"Warning: {message}", style="yellow")
