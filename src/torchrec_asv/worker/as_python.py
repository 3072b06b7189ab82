"""Running scripted and compiled code as Python, where a trace can see it.

The tree's code is still told that it is being scripted or compiled, so it takes the same branches.
"""

import copy
import functools
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

_inside: Counter[str] = Counter()


def run_as_python(tree: str) -> None:
    torch.jit._state.disable()
    torch.jit.script = lambda code, *_, **__: _pretending("script", code)
    torch.compile = _compile
    _answer(torch.jit.is_scripting, "script", tree)
    _answer(torch.compiler.is_compiling, "compile", tree)
    _answer(torch.compiler.is_dynamo_compiling, "compile", tree)
    for module in list(sys.modules.values()):
        if str(vars(module).get("__file__")).startswith(f"{tree}/"):
            for name, value in vars(module).items():
                if isinstance(value, torch.jit.ScriptFunction):  # Scripted on import.
                    original = getattr(value, "_torchdynamo_inline", value)
                    setattr(module, name, _pretending("script", original))


def _compile(code: Any = None, **_: Any) -> Any:
    return _compile if code is None else _pretending("compile", code)


def _pretending(mode: str, code: Any) -> Any:
    if isinstance(code, type):
        return code
    if isinstance(code, torch.nn.Module):
        module = copy.copy(code)
        module.forward = _pretending(mode, code.forward)
        return module

    @functools.wraps(code)
    def call(*arguments: Any, **keywords: Any) -> Any:
        _inside[mode] += 1
        try:
            return code(*arguments, **keywords)
        finally:
            _inside[mode] -= 1

    return call


def _answer(question: Callable[[], bool], mode: str, tree: str) -> None:
    """Through its code, since modules have imported the function under names of their own."""

    def answer() -> bool:
        return _inside[mode] > 0 and sys._getframe(2).f_code.co_filename.startswith(tree)

    hook = f"_torchrec_asv_{question.__name__}"
    question.__globals__[hook] = answer
    question.__code__ = eval(f"lambda: {hook}()").__code__
