"""The loop that every worker runs: call the named function of this package, or fork."""

import faulthandler
import importlib
import os
import signal
import sys
from typing import Any, NoReturn

from .channel import Channel
from .failures import describe_failure
from .linux import die_with_parent


def serve(channel: Channel) -> NoReturn:
    while True:
        try:
            operation, arguments = channel.receive()
            if operation != "fork":
                channel.send(answer(operation, arguments))
                continue
            descriptor = channel.receive_descriptor()
            if child := os.fork():
                os.close(descriptor)
                channel.send({"value": child})
            else:
                die_with_parent()
                channel.close()
                channel = Channel(descriptor)
        except (EOFError, ConnectionError):
            if os.getpid() == os.getpgrp():
                # The controller is gone: take along whatever the benchmarks started.
                os.killpg(0, signal.SIGKILL)
            os._exit(0)


def answer(operation: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        module, function = operation.split(".")
        run = getattr(importlib.import_module(f".{module}", __package__), function)
        return {"value": run(**arguments)}
    except (Exception, SystemExit) as error:
        return describe_failure(error)


faulthandler.enable()
serve(Channel(int(sys.argv[1])))
