"""JSON messages and file descriptors over a Unix socket. Both ends use this."""

import json
import os
import socket
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

LONGEST_POLL_SECONDS = 2**31 // 1000
# A channel, and the three standard streams.
MOST_DESCRIPTORS = 4
STILL_WORKING = "still working"

# In a worker, its channel.
to_controller: list["Channel"] = []


def keep_alive() -> None:
    """Starts the timeout anew, which is meant for one call of a case and not for many."""
    for channel in to_controller:
        channel.send(STILL_WORKING)


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._connection: Connection[Any, Any] = Connection(descriptor)

    def send(self, message: object) -> None:
        self._connection.send_bytes(json.dumps(message).encode())

    def receive(self) -> Any:
        return json.loads(self._connection.recv_bytes())

    def wait(self, seconds: float) -> bool:
        return self._connection.poll(min(seconds, LONGEST_POLL_SECONDS))

    def send_descriptors(self, descriptors: Sequence[int]) -> None:
        with self._socket() as carrier:
            socket.send_fds(carrier, [b"."], descriptors)

    def receive_descriptors(self) -> list[int]:
        with self._socket() as carrier:
            return socket.recv_fds(carrier, 1, MOST_DESCRIPTORS)[1]

    def close(self) -> None:
        self._connection.close()

    def _socket(self) -> socket.socket:
        return socket.fromfd(self._connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
