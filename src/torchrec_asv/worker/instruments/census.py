"""The bytes that this process holds together with all that it starts, such as ranks."""

import os
import socket
import struct
import threading
from contextlib import suppress

from torchrec_asv.worker.instruments.allocators import Held
from torchrec_asv.worker.runtime.instrument import Instrument

_BYTES = struct.Struct("q")
# A process that is stopped, or that computes without ever letting a thread run, is left out.
ANSWER_SECONDS = 10


class Census(Instrument[int]):
    """Gives each new process a thread, which says at `address` by how much it has grown."""

    def __init__(self, folder: str, address: str) -> None:
        super().__init__(folder)
        self._address = address
        self._others: list[socket.socket] = []
        self._own = Held()
        os.register_at_fork(after_in_child=self._answer)

    def enter(self) -> None:
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self._address)
        self._listener.listen()
        self._listener.setblocking(False)

    def enter_new_interpreter(self) -> None:
        self._answer()

    @property
    def has_others(self) -> bool:
        return bool(self._others)

    def report(self) -> int:
        """Returns the bytes that each living process has gained since it was first asked."""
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

    def _answer(self) -> None:
        def serve() -> None:
            held = Held()
            with suppress(OSError), socket.socket(socket.AF_UNIX) as asker:
                asker.connect(self._address)
                while asker.recv(1):
                    asker.sendall(_BYTES.pack(held.grown()))

        threading.Thread(target=serve, daemon=True).start()
