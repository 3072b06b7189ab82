"""Running scripted and compiled code as Python, where a trace can see it.

The tree's code is still told that it is being scripted or compiled, so it takes the same branches.
"""

import copy
import functools
import sys
from collections import Counter
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch

from torchrec_asv.worker.instruments.state import tree_modules
from torchrec_asv.worker.instruments.tracer import is_importing

_inside: Counter[str] = Counter()
# The modes that have been pretended so far, and the compilers that were passed over.
entered: set[str] = set()
skipped: set[str] = set()


def run_as_python(tree: str) -> None:
    torch.jit._state.disable()
    torch.jit.script = _script
    torch.jit.trace = _skip_tracing
    torch.jit.freeze = torch.jit.optimize_for_inference = lambda module, *_, **__: module
    torch.compile = _compile
    _answer(torch.jit.is_scripting, "script", tree)
    _answer(torch.compiler.is_compiling, "compile", tree)
    _answer(torch.compiler.is_dynamo_compiling, "compile", tree)
    for module in tree_modules().values():
        for name, value in vars(module).items():
            if isinstance(value, torch.jit.ScriptFunction):  # Scripted on import.
                original = getattr(value, "_torchdynamo_inline", value)
                setattr(module, name, _pretending("script", original))


class _Compiled(torch.nn.Module):
    """Stands for a compiled module. It shares the original's state, as torch's wrapper does."""

    def __init__(self, original: torch.nn.Module) -> None:
        super().__init__()
        self._orig_mod = original
        self.forward = _pretending("compile", original.__call__)

    def __getattr__(self, name: str) -> Any:
        original = self._modules["_orig_mod"]
        return original if name == "_orig_mod" else getattr(original, name)


def _script(code: Any, *_: Any, **__: Any) -> Any:
    if not is_importing(sys._getframe()):  # Any case that is timed compiles those for real.
        skipped.add("script")
    return _pretending("script", code)


def _skip_tracing(code: Any, *_: Any, **__: Any) -> Any:
    skipped.add("trace")
    return code


def _compile(code: Any = None, **_: Any) -> Any:
    skipped.add("compile")
    if isinstance(code, torch.nn.Module):
        return _Compiled(code)
    return _compile if code is None else _pretending("compile", code)


def _pretending(mode: str, code: Any) -> Any:
    if isinstance(code, type):
        return code
    if isinstance(code, torch.nn.Module):
        # A scripted module is a copy, with a mode of its own.
        module, forward = copy.copy(code), code.forward
        if isinstance(forward, MethodType):
            forward = MethodType(forward.__func__, module)
        module.forward = _pretending(mode, forward)
        return module

    @functools.wraps(code)
    def call(*arguments: Any, **keywords: Any) -> Any:
        entered.add(mode)
        _inside[mode] += 1
        try:
            return code(*arguments, **keywords)
        finally:
            _inside[mode] -= 1

    return call


def _answer(question: Callable[[], bool], mode: str, tree: str) -> None:
    """Makes one of torch's questions say yes to the tree's code while the mode is pretended.

    It replaces the function's code, since modules have imported it under names of their own.
    """

    def answer() -> bool:
        return _inside[mode] > 0 and sys._getframe(2).f_code.co_filename.startswith(tree)

    hook = f"_torchrec_asv_{question.__name__}"
    question.__globals__[hook] = answer
    question.__code__ = eval(f"lambda: {hook}()").__code__
