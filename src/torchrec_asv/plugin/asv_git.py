"""asv's calls of git, made as ours are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from asv import util

from torchrec_asv.core.programs import ProgramError
from torchrec_asv.sources.git import git

_git: ContextVar[Callable[..., bytes]] = ContextVar("git", default=git)


@contextmanager
def answers_kept() -> Iterator[None]:
    """Remembers git's answers. In a publish, asv asks about each tag and step again and again."""
    token = _git.set(cache(git))
    try:
        yield
    finally:
        _git.reset(token)


def check_output(original: Callable[..., Any], command: Any, **options: Any) -> Any:
    """Runs git for asv, and returns what asv's own function would.

    That one forks this large process, during which a Ctrl-C is lost, and polls in a way that a
    Ctrl-C can deadlock. Its git also obeys a hook's variables and safe.bareRepository.
    """
    if Path(command[0]).name != "git":
        return original(command, **options)
    run, folder = _git.get(), Path(options.get("cwd") or ".")
    try:
        stdout, stderr, status = run(folder, *command[1:]), "", 0
    except ProgramError as error:
        stdout, stderr, status = error.stdout, error.stderr, error.status
        valid = options.get("valid_return_codes", (0,))
        if valid is not None and status not in valid:
            if options.get("display_error", True):
                raise
            # asv hides only the errors that it goes on to handle.
            text = stdout.decode(errors="replace")
            raise util.ProcessError(command, status, text, stderr) from None
    text = stdout.decode(errors="replace")
    return (text, stderr, status) if options.get("return_stderr") else text
