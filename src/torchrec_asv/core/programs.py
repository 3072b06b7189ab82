"""Running git, pip and other programs that must not outlive this process."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import PIPE, Popen

from torchrec_asv.core.errors import UserError
from torchrec_asv.core.keeper import keeper_command

# ssh gives its reason before git's "fatal", which only says that nothing could be read.
_COMPLAINT = re.compile(r"error|fatal|ssh:|host key|\S+: permission denied \(", re.IGNORECASE)


class ProgramError(UserError):
    """A program ended with an error. `complaint` is the line of its `stderr` that says why."""

    def __init__(
        self, doing: str, complaint: str, stderr: str = "", stdout: bytes = b"", status: int = -1
    ) -> None:
        super().__init__(doing, complaint, stderr, stdout, status)
        self.doing = doing
        self.complaint = complaint
        self.stderr = stderr
        self.stdout = stdout
        self.status = status

    def __str__(self) -> str:
        return f"Could not {self.doing}: {self.complaint}"


def run_program(
    command: Sequence[str | Path],
    doing: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    is_brief: bool = False,
) -> bytes:
    """Runs a program, and returns its output. It and all that it starts end with this process.

    One that `is_brief` soon ends by itself, so it is spared the cost of a keeper.
    """
    words = command if is_brief else [*keeper_command(), *command]
    try:
        process = Popen(words, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env)
    except OSError as error:
        raise ProgramError(doing, f"{command[0]}: {error.strerror}") from None
    with process:
        try:
            output, errors = process.communicate(stdin)
        except BaseException:
            process.terminate()
            process.wait()
            raise
    if process.returncode:
        stderr = errors.decode(errors="replace").strip()
        lines = stderr.splitlines() or [f"exit {process.returncode}"]
        complaint = next(filter(_COMPLAINT.match, lines), lines[-1])
        raise ProgramError(doing, complaint, stderr, output, process.returncode)
    return output
