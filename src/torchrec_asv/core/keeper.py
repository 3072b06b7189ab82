"""A process that runs one command, and ends everything that the command started.

It does so when the command ends, when it is told to end, and when its own parent dies. Processes
that start a session of their own, or lose their parent, stay below it. It runs as a script, and
imports only the standard library.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36
_PARENT_ENDED = signal.SIGUSR1
_AWAITED = {signal.SIGCHLD, _PARENT_ENDED, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_NOT_RUN = 127


def keeper_command() -> list[str]:
    """Returns the words that go before a command to have it kept.

    SIGTERM ends it all, and the exit status is the command's.
    """
    return [sys.executable, "-I", "-S", __file__, str(os.getpid())]


def _keep(parent: int, command: list[str]) -> int:
    # A signal that the parent ignores, as under nohup, must not end its work.
    ignored = {s for s in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_IGN}
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED - ignored)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    _prctl(_PR_SET_PDEATHSIG, _PARENT_ENDED)
    child = _start(command)
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    statuses: dict[int, int] = {}
    # The kernel also reports the end of the parent's thread, so the id decides.
    while child not in statuses and os.getppid() == parent:
        if signal.sigwait(_AWAITED - ignored) not in (signal.SIGCHLD, _PARENT_ENDED):
            break
        statuses = _reap()
    # Each round makes the next generation this process's children.
    while killed := list(filter(_kill, _children())):
        statuses |= (os.waitpid(pid, 0) for pid in killed)
    return os.waitstatus_to_exitcode(statuses.get(child, signal.SIGKILL))


def _start(command: list[str]) -> int:
    if child := os.fork():
        return child
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(_NOT_RUN)


def _reap() -> dict[int, int]:
    statuses = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = ended[1]
    except ChildProcessError:
        pass
    return statuses


def _children() -> list[int]:
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))
    return [pid for pid in pids if _parent_of(pid) == os.getpid()]


def _parent_of(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except PermissionError:  # It became another user's, as under sudo.
        return False
    return True


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _exit_as(status: int) -> None:
    if status < 0:
        _prctl(_PR_SET_DUMPABLE, 0)
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    _exit_as(_keep(int(sys.argv[1]), sys.argv[2:]))
