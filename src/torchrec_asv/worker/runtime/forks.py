"""Running a function in a fork of this process."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torchrec_asv.worker.runtime.failures import FROM_OUTSIDE, Described, describe_exit, reply_of
from torchrec_asv.worker.runtime.linux import die_with_parent
from torchrec_asv.worker.runtime.memory_files import memory_file

# In /proc/PID/stat, after the name.
_FLAGS, _IS_EXITING = 6, 4


def fork_for(function: Callable[[], object]) -> int:
    """Runs the function in a fork that ends with it or with this process. Returns the fork's id."""
    sys.stdout.flush()
    if child := os.fork():
        return child
    try:
        die_with_parent()
        function()
        sys.stdout.flush()
    finally:
        os._exit(0)


def exit_status(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def outside_kill(pid: int) -> dict[str, Any] | None:
    """Returns the failure of a fork that something else killed, and leaves it to be waited for."""
    # Its sockets close a moment before its status can be read.
    stat = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    waiting = 0 if int(stat[_FLAGS]) & _IS_EXITING else os.WNOHANG
    ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | waiting)
    if ended and ended.si_code != os.CLD_EXITED and ended.si_status in FROM_OUTSIDE:
        return describe_exit(-ended.si_status)
    return None


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def in_a_fork(function: Callable[[], object]) -> Any:
    """Runs the function in a fork, and returns its value, which travels as JSON."""
    with open(memory_file("reply"), "w+b") as file:

        def answer() -> None:
            file.write(json.dumps(reply_of(function)).encode())
            file.flush()

        status = exit_status(fork_for(answer))
        file.seek(0)
        reply = json.loads(file.read() or b"null") or describe_exit(status)
    if "value" not in reply:
        raise Described(reply)
    return reply["value"]
