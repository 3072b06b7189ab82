"""The bytes that this process holds together with all that it starts, such as ranks."""

import os
import socket
import struct
import threading
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

from torchrec_asv.worker.instruments.allocators import Held
from torchrec_asv.worker.runtime.shared_log import run_in_new_interpreters

_BYTES = struct.Struct("q")
# A process that is stopped, or that computes without ever letting a thread run, is left out.
ANSWER_SECONDS = 10

_IN_A_NEW_INTERPRETER = """\
from torchrec_asv.worker.instruments import census

census.answer({address!a})
census.answer_in_forks({address!a})
"""


class Census:
    """Each process that starts from now on gets a thread, which answers for it."""

    def __init__(self, folder: Path) -> None:
        address = f"\0torchrec-asv-census-{uuid.uuid4()}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(address)
        self._listener.listen()
        self._listener.setblocking(False)
        self._others: list[socket.socket] = []
        self._own = Held()
        answer_in_forks(address)
        run_in_new_interpreters(folder, _IN_A_NEW_INTERPRETER.format(address=address))

    @property
    def has_others(self) -> bool:
        return bool(self._others)

    def grown(self) -> int:
        """Each process counts from when it was first asked, and only while it lives."""
        with suppress(BlockingIOError):
            while True:
                self._others.append(self._listener.accept()[0])
        return sum(map(self._ask, list(self._others))) + self._own.grown()

    def _ask(self, other: socket.socket) -> int:
        try:
            other.settimeout(ANSWER_SECONDS)
            other.sendall(b"?")
            return int(_BYTES.unpack(other.recv(_BYTES.size))[0])
        except (OSError, struct.error):
            self._others.remove(other)
            other.close()
            return 0


def answer_in_forks(address: str) -> None:
    os.register_at_fork(after_in_child=partial(answer, address))


def answer(address: str) -> None:
    def serve() -> None:
        held = Held()
        with suppress(OSError), socket.socket(socket.AF_UNIX) as asker:
            asker.connect(address)
            while asker.recv(1):
                asker.sendall(_BYTES.pack(held.grown()))

    threading.Thread(target=serve, daemon=True).start()
