"""Hooks on what makes a GPU job wait: values read into Python, collectives and compiling.

They are global, so they see every thread, and they are never removed. Each logs rows of a count's
name, an amount and a line. The controller imports this file, so torch is imported in the functions.
"""

import functools
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from traceback import walk_stack
from typing import Any

from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.shared_log import SharedLog

# A file, a function in it and a line.
_Line = tuple[str, str, int]

_READING_METHODS = (
    *("item", "tolist", "numpy", "is_nonzero"),
    *("__bool__", "__int__", "__index__", "__float__", "__complex__"),
)
_READING_OPERATORS = ("aten::equal", "aten::allclose")
_COLLECTIVE = re.compile(r"all_?to_?all|barrier|broadcast|gather|reduce|scatter|send|recv")

_libraries: list[object] = []
_inside = threading.local()


def note(log: SharedLog, name: str, amount: int) -> None:
    """Adds to a count at the line that is running, if this is the watched call."""
    if log.page[0]:
        frames = walk_stack(sys._getframe())
        stack = ((f.f_code.co_filename, f.f_code.co_qualname, line) for f, line in frames)
        log.append(name, amount, *_to_blame(stack))


def watch_reads(log: SharedLog) -> None:
    import torch
    from torch._subclasses.fake_tensor import is_fake

    def noting(read: Callable[..., Any]) -> Any:
        @torch.compiler.disable
        def method(tensor: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
            value = read(tensor, *arguments, **keywords)
            if not is_fake(tensor):  # A compiler's tensors hold nothing to wait for.
                note(log, "host_reads", 1)
            return value

        return method

    for name in _READING_METHODS:
        setattr(torch.Tensor, name, noting(getattr(torch.Tensor, name)))
    for name in _READING_OPERATORS:
        _before_operator(name, lambda _: note(log, "host_reads", 1))


def watch_collectives(log: SharedLog) -> None:
    """Hooks the operators of the real backends, and the methods of groups written in Python."""
    import torch
    from torch.utils._pytree import tree_leaves

    def bytes_sent(arguments: Sequence[Any]) -> int:
        # In every collective's signature, the inputs are the last argument that holds tensors.
        for argument in reversed(arguments):
            if tensors := [t for t in tree_leaves(argument) if isinstance(t, torch.Tensor)]:
                return sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        return 0

    def exchange(name: str, arguments: Sequence[Any]) -> None:
        note(log, "collective_calls", 1)
        note(log, "collective_bytes", 0 if "barrier" in name else bytes_sent(arguments))

    def noting(name: str, collective: Callable[..., Any]) -> Any:
        def method(group: object, *arguments: Any, **keywords: Any) -> Any:
            if getattr(_inside, "collective", False):
                return collective(group, *arguments, **keywords)
            exchange(name, arguments)
            _inside.collective = True
            try:
                return collective(group, *arguments, **keywords)
            finally:
                _inside.collective = False

        return method

    def watch_group(group: type[Any]) -> None:
        for name in filter(_COLLECTIVE.search, vars(group).keys() & vars(base).keys()):
            setattr(group, name, noting(name, vars(group)[name]))

    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("c10d::") and _COLLECTIVE.search(name):
            _before_operator(name, functools.partial(exchange, name))
    base = torch.distributed.ProcessGroup
    for group in base.__subclasses__():
        if not group.__module__.startswith("torch._C"):
            watch_group(group)
    base.__init_subclass__ = classmethod(watch_group)


def watch_compiler(log: SharedLog) -> None:
    """Logs each change in dynamo's own records, also outside the watched call."""
    from torch._dynamo import convert_frame

    compile_frame = convert_frame._compile
    known: Counter[tuple[str, _Line]] = Counter()

    def note_changes() -> None:
        nonlocal known
        now = _compiled_so_far()
        for name, line in now.keys() | known.keys():
            if gained := now[name, line] - known[name, line]:
                log.append(name, gained, *line)
        known = now

    def noting(*arguments: Any, **keywords: Any) -> Any:
        try:
            return compile_frame(*arguments, **keywords)
        finally:
            note_changes()

    convert_frame._compile = noting
    note_changes()


def _compiled_so_far() -> Counter[tuple[str, _Line]]:
    """Reads dynamo's counts by name and line. `torch.compiler.reset` clears them."""
    from torch._dynamo import utils

    counts: Counter[tuple[str, _Line]] = Counter()
    seen = set()
    for key, original in list(utils.orig_code_map.values.items()):
        line = original.co_filename, original.co_qualname, original.co_firstlineno
        names = utils.orig_code_map.refs[key]().co_names
        if any(name.startswith("__compiled_fn") for name in names):
            counts["graphs", line] += 1
        if id(original) in seen:
            counts["recompiles", line] += 1
        seen.add(id(original))
    for reason in utils.graph_break_reasons:
        stack = ((f.filename, f.name, f.lineno) for f in reversed(reason.user_stack))
        counts["graph_breaks", _to_blame(stack)] += 1
    return counts


def _to_blame(innermost_first: Iterable[_Line]) -> _Line:
    """Picks the innermost line of TorchRec, or else of the user's code, or else of the suite."""
    ranked = [(roots.rank_of(line[0]), line) for line in innermost_first]
    ours = [((rank != 0, rank == 1), line) for rank, line in ranked if rank is not None]
    return min(ours, key=lambda item: item[0])[1] if ours else ("", "", 0)


def _before_operator(name: str, action: Callable[[Sequence[Any]], None]) -> None:
    """Runs the action before each call of an operator.

    Every call passes the dispatch key BackendSelect, where these operators have no kernel.
    """
    import torch

    namespace, _, short = name.partition("::")
    operator = getattr(getattr(torch.ops, namespace), short).default

    @torch.compiler.disable
    def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        action(arguments)
        below = keys.remove(torch._C.DispatchKey.BackendSelect)
        return operator.redispatch(below, *arguments, **keywords)

    library = torch.library.Library(namespace, "IMPL")
    library.impl(short, kernel, "BackendSelect", with_keyset=True)
    _libraries.append(library)  # Its kernel lasts only as long as it does.
