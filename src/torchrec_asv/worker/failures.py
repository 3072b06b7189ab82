"""Turning an exception into a status and a reason of one line."""

import re
import sys
import traceback
from types import ModuleType
from typing import Any

STACK_PACKAGES = re.compile(r"torch(?!rec)|fbgemm")
# torch's CPU allocator has no exception of its own.
OUT_OF_MEMORY = re.compile("can't allocate memory|Cannot allocate memory|bad_alloc")


class Skip(Exception):
    """The case does not apply to this target."""


class WrongOutput(Exception):
    """The benchmark's own check refused its output."""


def describe_failure(error: BaseException) -> dict[str, Any]:
    """The arguments of the controller's `CaseError`."""
    message = " ".join(str(error).split())
    if _is_skip(error):
        return {"status": "skipped", "reason": message or "the benchmark skipped itself"}
    traceback.print_exception(error)
    if isinstance(error, WrongOutput):
        return {"status": "failed", "reason": f"wrong output: {message:.400}"}
    if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(message):
        reason = "ran out of memory (see memory_limit_gb)"
        return {"status": "failed", "reason": reason, "transient": True}
    # Paths of the stack and of the unpacked tree mean nothing to the reader of a result.
    message = re.sub(r"/[^'\"()]*/(?=torchrec/)|/[^'\"()]*/site-packages/", "", message)
    raised = f"{type(error).__name__}: {message:.400}{_place(error)}"
    if _blames_the_stack(error):
        reason = f"needs a newer stack, or an older one: {raised}"
        return {"status": "needs_stack", "reason": reason, "raised": raised}
    return {"status": "failed", "reason": raised}


def _is_skip(error: BaseException) -> bool:
    # Not imported, since a stack that lacks asv_runner must still be able to say so.
    marks = sys.modules.get("asv_runner.benchmarks.mark")
    return isinstance(error, (Skip, marks.SkipNotImplemented) if marks else Skip)


def _place(error: BaseException) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if found := re.search(r".*/((?:torchrec|benchmarks)/.*)", frame.filename):
            return f" at {found[1]}:{frame.lineno}"
    return ""


def _blames_the_stack(error: BaseException) -> bool:
    if isinstance(error, ImportError):
        return (error.name or "torchrec").split(".")[0] not in ("torchrec", "benchmarks")
    if isinstance(error, AttributeError):
        # A namespace of operators, such as torch.ops.fbgemm, is a module too.
        owner = error.obj
        return isinstance(owner, ModuleType) and bool(STACK_PACKAGES.match(owner.__name__))
    return False
