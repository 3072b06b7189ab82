"""Errors that are shown as one line, without a traceback."""

import platform
from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Something the user can mend. The message names the cause and the remedy."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> UserError:
    choices = sorted(valid)
    nearest = get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return UserError(f"Unknown {kind} {name!r}. {hint}Valid: {', '.join(choices)}.")


def require_linux() -> None:
    if (system := platform.system()) != "Linux":
        raise UserError(f"Measuring needs Linux, and this is {system}.")
