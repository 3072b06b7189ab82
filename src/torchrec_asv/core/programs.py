"""Running git, pip and other programs that must not outlive this process."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from torchrec_asv.core.errors import UserError
from torchrec_asv.worker.linux import die_with_parent


class ProgramError(UserError):
    """A program ended with an error. `complaint` is the line of its output that says why."""

    def __init__(self, doing: str, complaint: str) -> None:
        super().__init__(doing, complaint)
        self.doing = doing
        self.complaint = complaint

    def __str__(self) -> str:
        return f"Could not {self.doing}: {self.complaint}"


def run_program(
    command: Sequence[str | Path],
    doing: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
) -> bytes:
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, env=env, preexec_fn=die_with_parent
        )
    except OSError as error:
        raise ProgramError(doing, f"{command[0]}: {error.strerror}") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        errors = [line for line in lines if line.lower().startswith(("error", "fatal"))]
        raise ProgramError(doing, (errors[:1] or lines[-1:] or [f"exit {done.returncode}"])[0])
    return done.stdout
