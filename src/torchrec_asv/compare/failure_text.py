"""What follows the reason of a failure: the command that shows it, and a script's last output."""

from collections.abc import Iterable, Iterator

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.records import Case


def debug_note(command: str) -> str:
    return f"To see it in full: {command}"


def failure_notes(case: Case, output: str, debug: str) -> Iterator[str]:
    if debug:
        lines = output.splitlines() if case.benchmark.script else []
        yield from (f"| {line}" for line in lines)
        yield debug_note(debug)


def failures_once(comparisons: Iterable[Comparison]) -> Iterator[tuple[str, list[str]]]:
    """Yields each failed case's name and notes. A script's cases fail together and share them."""
    seen = set()
    for item in comparisons:
        if (failure := item.failure) and failure.debug not in seen:
            seen.add(failure.debug)
            yield item.case.name, list(failure_notes(item.case, failure.output, failure.debug))
