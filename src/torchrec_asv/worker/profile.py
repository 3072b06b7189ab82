"""Where a call spends its time: a tree of Python functions, and the operators that it calls."""

import gc
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from types import CodeType, FrameType
from typing import Any

import torch

from . import linux
from .counts import profiler_events
from .subject import current

_MODULE_CALL = torch.nn.Module._call_impl.__code__
# The hook cannot see into a scripted module, whose time would pass for that of calling a module.
_SCRIPTED_CALL = _MODULE_CALL.replace(co_name="script", co_qualname="TorchScript's interpreter")


class Node:
    def __init__(self) -> None:
        self.children: dict[CodeType | str, Node] = defaultdict(Node)
        self.calls = 0
        self.events = 0
        self.nanoseconds = 0
        # Own time in each profiled call of the case.
        self.history: list[float] = []

    def close_call(self, overhead: float) -> None:
        self.history.append(max(0.0, self.nanoseconds - overhead * self.events) / 1e9)
        self.nanoseconds = self.events = 0
        for child in self.children.values():
            child.close_call(overhead)


def _trace(root: Node, call: Callable[[], object]) -> None:
    """Python's builtins count as their caller's own time, and torch's as leaves."""
    stack = [root]
    clock = time.perf_counter_ns
    left_at = 0

    def hook(frame: FrameType, event: str, function: Any) -> None:
        nonlocal left_at
        stack[-1].nanoseconds += clock() - left_at
        stack[-1].events += 1
        if event == "call":
            code = frame.f_code
            if code is _MODULE_CALL and isinstance(frame.f_locals["self"], torch.jit.ScriptModule):
                code = _SCRIPTED_CALL
            stack.append(stack[-1].children[code])
            stack[-1].calls += 1
        elif event == "c_call":
            owner = function.__module__ or type(function.__self__).__module__
            is_torch = owner.startswith("torch")
            stack.append(stack[-1].children[function.__name__] if is_torch else stack[-1])
            stack[-1].calls += is_torch
        elif len(stack) > 1:
            stack.pop()
        left_at = clock()

    left_at = clock()
    sys.setprofile(hook)
    try:
        call()
    finally:
        sys.setprofile(None)


def _hook_overhead() -> float:
    """Nanoseconds that each event adds outside the hook's own clock readings."""

    def nothing() -> None: ...

    def loop() -> None:
        for _ in range(300):
            nothing()

    started = time.perf_counter_ns()
    loop()
    plain = time.perf_counter_ns() - started
    root = Node()
    _trace(root, loop)
    outer = root.children[loop.__code__]
    return (outer.nanoseconds + outer.children[nothing.__code__].nanoseconds - plain) / 600


def _outermost_operators(call: Callable[[], object]) -> dict[str, list[float]]:
    """Calls, seconds and bytes. What an operator calls in turn counts as its own."""
    totals: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
    name, ends_at = "", 0
    for event in profiler_events(call):
        if event.name() == "[memory]":
            if event.start_ns() <= ends_at:
                totals[name][2] += max(0, event.nbytes())
        elif "::" in event.name() and event.start_ns() >= ends_at:
            name, ends_at = event.name(), event.start_ns() + event.duration_ns()
            totals[name][0] += 1
            totals[name][1] += event.duration_ns() / 1e9
    return totals


_root = Node()
_operators: list[dict[str, list[float]]] = []


def start() -> None:
    linux.keep_freed_memory()
    gc.disable()
    current().set_up()
    current().call()


def sample(fresh: bool, operators: bool) -> None:
    subject = current()
    if fresh:
        subject.set_up()
    if operators:
        _operators.append(_outermost_operators(subject.call))
    else:
        _trace(_root, subject.call)
        _root.close_call(min(_hook_overhead() for _ in range(3)))


def report(tree: str) -> dict[str, Any]:
    rounds = len(_root.history)

    def describe(code: CodeType | str, node: Node) -> dict[str, Any]:
        place: dict[str, Any] = {"name": code, "file": "", "line": 0}
        if isinstance(code, CodeType):
            file = code.co_filename.removeprefix(f"{tree}/")
            file = re.sub(r".*/(site-packages/|lib/python[\d.]+/|(?=benchmarks/))", "", file)
            place = {"name": code.co_qualname, "file": file, "line": code.co_firstlineno}
        return place | {
            "calls": node.calls / rounds,
            "seconds": median(node.history + [0.0] * (rounds - len(node.history))),
            "children": [describe(*child) for child in node.children.items()],
        }

    operators = {
        name: [median(totals[name][column] for totals in _operators) for column in range(3)]
        for name in list(_operators[-1])
    }
    return {"root": describe("one call", _root), "operators": operators}
