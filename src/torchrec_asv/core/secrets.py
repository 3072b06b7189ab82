"""Keeping a secret that was typed on the command line out of a report."""

import re

_NAMED_LIKE_ONE = re.compile(
    r"((?:TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(?:API|ACCESS|PRIVATE)[_-]?KEY)[= ])\S+",
    re.IGNORECASE,
)


def without_secret(word: str) -> str:
    """Hides the value in a text such as `HF_TOKEN=abc` or `--api-key abc`."""
    return _NAMED_LIKE_ONE.sub(r"\1...", word)
