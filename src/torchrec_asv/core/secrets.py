"""Keeping a secret that was typed on the command line out of reports and results."""

import re
import shlex
from collections.abc import Iterable

HIDDEN = "..."
_NAMED_LIKE_ONE = re.compile(
    r"[\w.-]*(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE)[_-]?KEY)",
    re.IGNORECASE,
)


def without_secrets(words: Iterable[str]) -> list[str]:
    """Hides the values in words such as `HF_TOKEN=abc` and `--api-key abc`."""
    shown, is_value = list[str](), False
    for word in words:
        shown.append(HIDDEN if is_value else _without_secret(word))
        is_value = word.startswith("-") and bool(_NAMED_LIKE_ONE.fullmatch(word))
    return shown


def _without_secret(word: str) -> str:
    name, equals, value = word.partition("=")
    if equals and " " not in name:
        return f"{name}={HIDDEN if _NAMED_LIKE_ONE.fullmatch(name) else _without_secret(value)}"
    # An option's value may be a whole command line.
    try:
        inner = shlex.split(word)
    except ValueError:
        return word
    hidden = without_secrets(inner) if inner[1:] else inner
    return word if hidden == inner else shlex.join(hidden)
