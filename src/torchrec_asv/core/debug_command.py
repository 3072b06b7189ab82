"""The command that every report of a failure names."""

import shlex
from collections.abc import Sequence

from torchrec_asv.core.records import Case

_SCRIPT_ARGS = "--script-args="


def debug_command(
    case: Case, target: str, options: Sequence[str] = (), arguments: Sequence[str] = ()
) -> str:
    """Writes the command. A script gets the `arguments` after those that it has."""
    test = [f"--test={case.benchmark.test}"] if case.benchmark.test else []
    words = test or case.benchmark.script or [case.workload]
    if arguments and case.benchmark.script:
        shared = next((f"{w} " for w in words if w.startswith(_SCRIPT_ARGS)), _SCRIPT_ARGS)
        others = (word for word in words if not word.startswith(_SCRIPT_ARGS))
        words = [*others, shared + shlex.join(arguments)]
    words = [*words, "--target", target, *options]
    return " ".join(["torchrec-asv", "debug", *map(_quoted, words)])


def _quoted(word: str) -> str:
    """Quotes a word for a shell. `shlex` would make a parameter's single quotes unreadable."""
    is_safe_in_double = "'" in word and set(word).isdisjoint('"$`\\!')
    return f'"{word}"' if is_safe_in_double else shlex.quote(word)
