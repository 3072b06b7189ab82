"""The controller's handle on one worker process."""

import re
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import psutil

from torchrec_asv.core.keeper import keeper_command
from torchrec_asv.core.records import Side, Status
from torchrec_asv.pool import remote
from torchrec_asv.pool.logs import Log, Logs
from torchrec_asv.worker.runtime.channel import STILL_WORKING, Channel
from torchrec_asv.worker.runtime.failures import RANK_FAILED, describe_exit

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(eq=False)
class CaseError(Exception):
    """A worker could not give a value: the case was skipped, or it failed.

    `raised` is the exception alone, where `reason` adds a diagnosis to it. `output` is the end of
    what the worker printed.
    """

    status: Status
    reason: str
    transient: bool = False
    raised: str = ""
    output: str = ""

    def as_side(self) -> Side:
        return Side(
            status=self.status, reason=self.reason, transient=self.transient, output=self.output
        )


class WorkerLost(Exception):
    """Something outside the case ended a worker, so this says nothing about the commit."""


class Worker:
    """One worker process. `log` has what it prints, and its forks get theirs from `logs`.

    `examine` sees each failure first, and raises something else if the machine may be at fault.
    """

    def __init__(self, channel: Channel, pid: int, timeout: float, log: Log, logs: Logs) -> None:
        self._channel = channel
        self._log = log
        self._logs = logs
        self.pid = pid
        self.timeout = timeout
        self.is_alive = True
        self.may_have_children = True
        self.examine: Callable[[CaseError], None] = lambda error: None

    def call(self, operation: Callable[P, T], *positional: P.args, **named: P.kwargs) -> T:
        """Runs a function of `remote` there. Values travel as JSON, so tuples arrive as lists."""
        return self.begin(operation, *positional, **named)()

    def begin(
        self, operation: Callable[P, T], *positional: P.args, **named: P.kwargs
    ) -> Callable[[], T]:
        """Starts such a call, and returns a function that waits for its value."""
        self._send(operation, *positional, **named)
        return self._examined_reply

    def fork(self, timeout: float, variables: Mapping[str, str], in_foreground: bool) -> "Worker":
        """Forks the worker. A fork `in_foreground` has this process's standard streams."""
        ours, theirs = socket.socketpair()
        with ours, theirs, ExitStack() as on_error:
            log = on_error.enter_context(closing(self._logs.new()))
            streams = (1, 2, 0) if in_foreground else (log.descriptor, log.descriptor)
            try:
                self._channel.send(["fork", [], variables])
                self._channel.send_descriptors([theirs.fileno(), *streams])
                pid = self._reply()
            except (OSError, CaseError) as error:
                raise self._lost("could not fork", error) from None
            fork = _Fork(Channel(ours.detach()), pid, timeout, log, self)
            on_error.pop_all()
        return fork

    def close(self) -> None:
        with closing(self._log):
            if self.is_alive:
                self._end()

    def _send(self, operation: Callable[P, Any], *positional: P.args, **named: P.kwargs) -> None:
        try:
            self._channel.send([operation, positional, named])
        except OSError:
            raise WorkerLost("one ended while it was idle") from None

    def _exit_status(self, fork: int) -> int:
        self._send(remote.forks.exit_status, fork)
        try:
            return int(self._reply())
        except CaseError as error:
            raise self._lost("could not wait for its fork", error) from None

    def _lost(self, what: str, error: OSError | CaseError) -> WorkerLost:
        if isinstance(error, OSError):
            return WorkerLost(f"one {what}: {error.strerror or error}")
        last_words = error.output.rpartition("\n")[2]
        return WorkerLost(f"one {what}, and {error.reason}. {last_words:.200}".strip(". "))

    def _examined_reply(self) -> Any:
        try:
            return self._reply()
        except CaseError as error:
            if error.status != "skipped":
                self.examine(error)
            raise

    def _reply(self) -> Any:
        reply = self._answer()
        if "value" in reply:
            return reply["value"]
        error = CaseError(**reply, output=self._log.end())
        if error.reason == RANK_FAILED:
            error.reason = [error.reason, *re.findall(r"rank \d+ failed: .*", error.output)][-1]
        raise error

    def _answer(self) -> Any:
        while self._channel.wait(self.timeout):
            try:
                if (answer := self._channel.receive()) != STILL_WORKING:
                    return answer
            except (EOFError, OSError):
                return describe_exit(self._end())
        self._end()
        reason = f"gave no answer in {self.timeout:g} s"
        return {"status": "failed", "reason": reason, "transient": True}

    def _end(self) -> int:
        self.is_alive = False
        try:
            return self._kill()
        finally:
            self._channel.close()

    def _kill(self) -> int:
        raise NotImplementedError


class Interpreter(Worker):
    """A freshly started worker, on the cores of the calling thread. `pid` is its keeper's."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], folder: Path, timeout: float
    ) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs, ExitStack() as on_error:
            logs = on_error.enter_context(closing(Logs()))
            log = logs.new()
            self._keeper = subprocess.Popen(
                [*keeper_command(), *command, "-m", "torchrec_asv.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log.descriptor,
                stderr=log.descriptor,
                pass_fds=[theirs.fileno()],
                env=env,
                cwd=folder,
                start_new_session=True,
            )
            super().__init__(Channel(ours.detach()), self._keeper.pid, timeout, log, logs)
            on_error.pop_all()

    def interrupt(self) -> None:
        """Ends all its processes. Safe from another thread, which may wait for a reply."""
        self._keeper.terminate()

    def close(self) -> None:
        with closing(self._logs):
            super().close()

    def _kill(self) -> int:
        self.interrupt()
        return self._keeper.wait()


class _Fork(Worker):
    def __init__(
        self, channel: Channel, pid: int, timeout: float, log: Log, parent: Worker
    ) -> None:
        super().__init__(channel, pid, timeout, log, parent._logs)
        self._parent = parent
        try:
            self._process = psutil.Process(pid)  # It notices a reused id.
        except psutil.NoSuchProcess:
            raise WorkerLost("one ended at once") from None

    def _kill(self) -> int:
        with suppress(psutil.NoSuchProcess):
            # Looking for them reads all of /proc, which is too slow for every sample.
            children = self._process.children(recursive=True) if self.may_have_children else []
            for process in [self._process, *children]:
                with suppress(psutil.Error):
                    if process is self._process or not _ends_by_itself(process):
                        process.kill()
        return self._parent._exit_status(self.pid)


def _ends_by_itself(process: psutil.Process) -> bool:
    """Says whether it is one of the two that first remove what the others left in /dev/shm."""
    command = " ".join(process.cmdline())
    return "multiprocessing.resource_tracker" in command or "torch_shm_manager" in command
