"""JSON messages and file descriptors over a Unix socket. Both ends use this."""

import json
import os
import socket
from multiprocessing.connection import Connection
from typing import Any


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._connection: Connection[Any, Any] = Connection(descriptor)

    def send(self, message: object) -> None:
        self._connection.send_bytes(json.dumps(message).encode())

    def receive(self) -> Any:
        return json.loads(self._connection.recv_bytes())

    def wait(self, seconds: float) -> bool:
        return self._connection.poll(seconds)

    def send_descriptor(self, descriptor: int) -> None:
        with self._socket() as carrier:
            socket.send_fds(carrier, [b"."], [descriptor])

    def receive_descriptor(self) -> int:
        with self._socket() as carrier:
            return socket.recv_fds(carrier, 1, 1)[1][0]

    def close(self) -> None:
        self._connection.close()

    def _socket(self) -> socket.socket:
        return socket.fromfd(self._connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
