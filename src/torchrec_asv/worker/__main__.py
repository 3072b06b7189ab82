"""The loop that every worker runs: call the named function of this package, or fork."""

import faulthandler
import importlib
import os
import sys
from functools import partial
from typing import Any, NoReturn

from .channel import Channel, to_controller
from .failures import reply_of
from .linux import adopt_orphans, die_with_parent


def serve(channel: Channel) -> NoReturn:
    while True:
        to_controller[:] = [channel]
        try:
            operation, arguments = channel.receive()
            if operation != "fork":
                channel.send(reply_of(partial(run, operation, arguments)))
                continue
            descriptor, *streams = channel.receive_descriptors()
            adopt_orphans(False)  # Those of its forks go to the keeper, which reaps them.
            if child := os.fork():
                os.close(descriptor)
                channel.send({"value": child})
            else:
                die_with_parent()
                adopt_orphans(True)
                channel.close()
                channel = Channel(descriptor)
                os.environ.update(arguments)
                for stream, number in zip(streams, (1, 2, 0), strict=False):
                    os.dup2(stream, number)
            for stream in streams:
                os.close(stream)
        except (EOFError, ConnectionError):
            os._exit(0)


def run(operation: str, arguments: dict[str, Any]) -> object:
    module, function = operation.split(".")
    return getattr(importlib.import_module(f".{module}", __package__), function)(**arguments)


# What was printed before a crash or a hang is then in the log.
sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
faulthandler.enable()
serve(Channel(int(sys.argv[1])))
