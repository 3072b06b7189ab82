"""Hooks on what makes a GPU job wait: values read into Python, and collectives.

They are global, so they see every thread, and they are never removed.
"""

import functools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_leaves

# Is told a count's name, and how much to add to it.
Note = Callable[[str, int], None]

_READING_METHODS = (
    *("item", "tolist", "numpy", "is_nonzero"),
    *("__bool__", "__int__", "__index__", "__float__", "__complex__"),
)
_READING_OPERATORS = ("aten::equal", "aten::allclose")
_COLLECTIVE = re.compile(r"all_?to_?all|barrier|broadcast|gather|reduce|scatter|send|recv")

_kernels: list[torch.library.Library] = []
_inside = threading.local()


def watch_reads(note: Note) -> None:
    def noting(read: Callable[..., Any]) -> Any:
        @torch.compiler.disable
        def method(tensor: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
            value = read(tensor, *arguments, **keywords)
            if not is_fake(tensor):  # A compiler's tensors hold nothing to wait for.
                note("host_reads", 1)
            return value

        return method

    for name in _READING_METHODS:
        setattr(torch.Tensor, name, noting(getattr(torch.Tensor, name)))
    for name in _READING_OPERATORS:
        _before_operator(name, lambda _: note("host_reads", 1))


def watch_collectives(note: Note) -> None:
    """A real backend is reached through operators, and a group in Python through its methods."""

    def exchange(name: str, arguments: Sequence[Any]) -> None:
        note("collective_calls", 1)
        note("collective_bytes", 0 if "barrier" in name else _bytes_sent(arguments))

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


def _bytes_sent(arguments: Sequence[Any]) -> int:
    """In every collective's signature, the inputs are the last argument that holds tensors."""
    for argument in reversed(arguments):
        if tensors := [leaf for leaf in tree_leaves(argument) if isinstance(leaf, torch.Tensor)]:
            return sum(tensor.numel() * tensor.element_size() for tensor in tensors)
    return 0


def _before_operator(name: str, action: Callable[[Sequence[Any]], None]) -> None:
    """Every call passes the dispatch key BackendSelect, where these operators have no kernel."""
    namespace, _, short = name.partition("::")
    operator = getattr(getattr(torch.ops, namespace), short).default

    @torch.compiler.disable
    def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        action(arguments)
        below = keys.remove(torch._C.DispatchKey.BackendSelect)
        return operator.redispatch(below, *arguments, **keywords)

    _kernels.append(torch.library.Library(namespace, "IMPL"))
    _kernels[-1].impl(short, kernel, "BackendSelect", with_keyset=True)
