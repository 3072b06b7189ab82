"""The command that every report of a failure names."""

import shlex
from collections.abc import Sequence

from torchrec_asv.core.records import Case


def debug_command(case: Case, target: str, options: Sequence[str] = ()) -> str:
    words = [*(case.benchmark.script or [case.workload]), "--target", target, *options]
    return " ".join(["torchrec-asv", "debug", *map(_quoted, words)])


def _quoted(word: str) -> str:
    """Quotes a word for a shell. `shlex` would make a parameter's single quotes unreadable."""
    is_safe_in_double = "'" in word and set(word).isdisjoint('"$`\\!')
    return f'"{word}"' if is_safe_in_double else shlex.quote(word)
