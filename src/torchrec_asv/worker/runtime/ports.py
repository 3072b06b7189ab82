"""A port of its own for each process group, since both sides of a pair run at once."""

import importlib
import os
import random
import socket
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.shared_log import run_in_new_interpreters

LOOPBACK = "127.0.0.1"
# Below those that the kernel hands out by itself, as it does to gloo.
PORTS = range(20_000, 32_000)
_RENDEZVOUS = "torch.distributed.rendezvous"

_IN_A_NEW_INTERPRETER = """\
from torchrec_asv.worker.runtime.imports import after_import

def _meet():
    from torchrec_asv.worker.runtime import ports
    ports.meet_on({port})

after_import({module!a}, _meet)
"""

_port: list[int] = []


def claim_port(cleanup: ExitStack) -> int:
    """Takes a port on which this process and all that it starts meet, whichever one they name."""
    port = _free_port(cleanup)
    meet_on(port)
    folder = Path(cleanup.enter_context(roots.temporary_folder()))
    run_in_new_interpreters(folder, _IN_A_NEW_INTERPRETER.format(port=port, module=_RENDEZVOUS))
    return port


def meet_on(port: int) -> None:
    if not _port:
        _redirect_stores()
    _port[:] = [port]


def _free_port(cleanup: ExitStack) -> int:
    """Finds a free port, and keeps other runs off it with a socket that is named after it."""
    claim = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    for port in random.SystemRandom().sample(PORTS, 100):
        with suppress(OSError), socket.socket() as probe:
            probe.bind((LOOPBACK, port))
            claim.bind(f"\0torchrec-asv-port-{port}")
            return port
    raise RuntimeError(f"no port from {PORTS.start} to {PORTS.stop} is free")


def _redirect_stores() -> None:
    rendezvous: Any = importlib.import_module(_RENDEZVOUS)
    plain = rendezvous.TCPStore

    def store(*arguments: Any, **keywords: Any) -> Any:
        names = "host_name", "port", "world_size", "is_master", "timeout"
        keywords |= dict(zip(names, arguments, strict=False), host_name=LOOPBACK, port=_port[0])
        if keywords.get("is_master"):
            keywords["master_listen_fd"] = os.dup(_listener(_port[0]).fileno())
        return plain(**keywords)

    rendezvous.TCPStore = store


@cache
def _listener(port: int) -> socket.socket:
    """Listens on loopback. By itself, the store would listen on every interface."""
    return socket.create_server((LOOPBACK, port))
