"""TorchScript and torch.compile, paid for once and inherited by every forked process."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from tqdm import tqdm

# torch.compile's hidden progress bar would leave a thread behind, and a fork must find none.
tqdm.monitor_interval = 0


def warmed(runner: Callable[..., Any], arguments: Callable[[], tuple[Any, ...]]) -> Any:
    # TorchScript profiles its first call and optimises during the second.
    for _ in range(3):
        runner(*arguments())
    return runner


@functools.cache
def translated(mode: str, function: Callable[..., Any]) -> Any:
    """`function` in the given mode, for a `setup` that can afford to warm it every time."""
    if mode == "script":
        return torch.jit.script(function)
    if mode == "compile":
        return torch.compile(function, backend="aot_eager")
    raise ValueError(f"unknown mode {mode!r}: use eager, script or compile")
