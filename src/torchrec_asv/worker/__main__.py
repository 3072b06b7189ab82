"""The loop that every worker runs: call the named function of this package, or fork."""

import faulthandler
import importlib
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from torchrec_asv.worker.runtime.channel import Channel, to_controller
from torchrec_asv.worker.runtime.failures import reply_of
from torchrec_asv.worker.runtime.linux import adopt_orphans, die_with_parent

# No two of the worker's files share a name.
_MODULES = {
    path.stem: f"{__package__}.{path.parent.name}.{path.stem}"
    for path in Path(__file__).parent.glob("*/*.py")
}


def serve(channel: Channel) -> NoReturn:
    while True:
        to_controller[:] = [channel]
        try:
            operation, positional, named = channel.receive()
            if operation != "fork":
                channel.send(reply_of(partial(run, operation, positional, named)))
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
                os.environ.update(named)
                for stream, number in zip(streams, (1, 2, 0), strict=False):
                    os.dup2(stream, number)
            for stream in streams:
                os.close(stream)
        except (EOFError, ConnectionError):
            os._exit(0)


def run(operation: str, positional: list[Any], named: dict[str, Any]) -> object:
    module, function = operation.split(".")
    return getattr(importlib.import_module(_MODULES[module]), function)(*positional, **named)


# What was printed before a crash or a hang is then in the log.
sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
faulthandler.enable()
serve(Channel(int(sys.argv[1])))
