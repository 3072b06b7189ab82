"""Turning an exception into a status and a reason of one line."""

import re
import traceback

NEEDS_STACK = "needs a newer stack, or an older one: "
NO_ANSWER = "gave no answer in"
NO_MEMORY = "ran out of memory (see memory_limit_gb)"
KILLED = "was killed, most likely for lack of memory"
STACK_PACKAGES = re.compile(r"torch(?!rec)|fbgemm|_OpNamespace")
OUT_OF_MEMORY = re.compile("can't allocate memory|Cannot allocate memory|bad_alloc")


class Skip(Exception):
    """The case does not apply to this target."""


class WrongOutput(Exception):
    """The benchmark's own check refused its output."""


def describe_failure(error: BaseException) -> dict[str, str]:
    message = " ".join(str(error).split())
    if isinstance(error, Skip) or type(error).__name__ == "SkipNotImplemented":
        return {"status": "skipped", "reason": message or "the benchmark skipped itself"}
    traceback.print_exception(error)
    if isinstance(error, WrongOutput):
        return {"status": "failed", "reason": f"wrong output: {message:.400}"}
    if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(message):
        return {"status": "failed", "reason": NO_MEMORY}
    # Paths of the stack and of the unpacked tree mean nothing to the reader of a result.
    message = re.sub(r"/[^'\"()]*/(?=torchrec/)|/[^'\"()]*/site-packages/", "", message)
    reason = f"{type(error).__name__}: {message:.400}{_place(error)}"
    if _blames_the_stack(error):
        return {"status": "needs_stack", "reason": NEEDS_STACK + reason}
    return {"status": "failed", "reason": reason}


def may_be_transient(reason: str) -> bool:
    """Whether a busy machine or a low limit could be to blame, and not the code."""
    return any(text in reason for text in (NO_ANSWER, NO_MEMORY, KILLED))


def _place(error: BaseException) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if found := re.search(r".*/((?:torchrec|benchmarks)/.*)", frame.filename):
            return f" at {found[1]}:{frame.lineno}"
    return ""


def _blames_the_stack(error: BaseException) -> bool:
    if isinstance(error, ImportError):
        return (error.name or "torchrec").split(".")[0] not in ("torchrec", "benchmarks")
    if isinstance(error, AttributeError):
        owner = re.match(r"module '([\w.]+)'|'(_OpNamespace)'", str(error))
        return bool(owner and STACK_PACKAGES.match(owner[1] or owner[2]))
    return False
