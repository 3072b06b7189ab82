"""Turning an exception, or the end of a process, into a status and a reason of one line."""

import re
import signal
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torchrec_asv.worker.runtime import roots

# torch's CPU allocator has no exception of its own.
OUT_OF_MEMORY = re.compile("can't allocate memory|Cannot allocate memory|bad_alloc")
# A script's rank that has failed ends rank 0 with this, which may wait for it where Python cannot.
RANK_FAILED_SIGNAL = signal.SIGRTMIN
RANK_FAILED = "a rank failed"
KILLED = "was killed by"
OUT_OF_MEMORY_REASON = "ran out of memory"
ADD_THE_PACKAGE = (
    ". Add it to the setting `requirements`, or its folder to `pythonpath`. The command is "
    "`export TORCHREC_ASV_REQUIREMENTS=requirements.txt`, or the same with a package's name"
)
USED_UP = "its calls use up what `setup` made"
RAN_DRY = (
    "its last calls no longer did the work of its first, as when an iterator has run dry. "
    "Give it input without an end, such as `itertools.cycle`"
)
# No fault in a program raises these.
FROM_OUTSIDE = signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGXCPU


class Skip(Exception):
    """The case does not apply to this target."""


class WrongOutput(Exception):
    """The benchmark's own check refused its output."""


class Described(Exception):
    """A failure whose traceback is printed already. Its argument is its description."""


def refusal(reason: str) -> Described:
    """Returns the failure of a case that ran, but cannot be measured."""
    return Described({"status": "failed", "reason": reason})


def reply_of(operation: Callable[[], object]) -> dict[str, Any]:
    try:
        return {"value": operation()}
    except (Exception, SystemExit) as error:
        return describe_failure(error)


def describe_failure(error: BaseException) -> dict[str, Any]:
    """Returns the arguments of the controller's `CaseError`, and prints the traceback."""
    if isinstance(error, Described):
        return dict(error.args[0])
    message = " ".join(str(error).split())
    if _is_skip(error):
        return {"status": "skipped", "reason": message or "the benchmark skipped itself"}
    _print_traceback((error.__cause__ or error) if isinstance(error, WrongOutput) else error)
    if isinstance(error, WrongOutput):
        return {"status": "failed", "reason": f"wrong output: {message:.400}"}
    if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(message):
        reason = f"{OUT_OF_MEMORY_REASON} (see memory_limit_gb)"
        return {"status": "failed", "reason": reason, "transient": True}
    # Paths of the stack and of the unpacked tree mean nothing to the reader of a result.
    message = _without_the_tree(message)
    message = re.sub(
        rf"/[^'\"()]*/(?={roots.project().package}/)|/[^'\"()]*/site-packages/", "", message
    )
    frame = _innermost_in_a_root(error)
    place = f" at {roots.relative(frame.filename)}:{frame.lineno}" if frame else ""
    raised = f"{type(error).__name__}: {message:.400}{place}"
    if _blames_the_stack(
        error, is_users=bool(frame and not roots.is_in_the_package(frame.filename))
    ):
        reason = f"needs a newer stack, or an older one: {raised}"
        return {"status": "needs_stack", "reason": reason, "raised": raised}
    is_of_torchrec = isinstance(error, ImportError) and roots.project().has_module(error.name or "")
    if is_of_torchrec and roots.SIDE.release:
        raised += ". Another release of TorchRec may have it: name one with --torchrec, or pin it"
    elif isinstance(error, ModuleNotFoundError) and _package_of(error) not in sys.modules:
        raised += ADD_THE_PACKAGE
    return {"status": "failed", "reason": raised}


def describe_exit(status: int) -> dict[str, Any]:
    """Returns the arguments of a `CaseError`, for a process that gave no reply."""
    if -status in FROM_OUTSIDE:
        reason = f"{KILLED} {signal.Signals(-status).name}"
    elif status == -RANK_FAILED_SIGNAL:
        reason = RANK_FAILED
    elif status < 0:
        reason = f"crashed the interpreter with {signal.Signals(-status).name}"
    else:
        reason = f"ended the interpreter with status {status}"
    return {"status": "failed", "reason": reason, "transient": -status in FROM_OUTSIDE}


def _is_skip(error: BaseException) -> bool:
    # Not imported, since a stack that lacks asv_runner must still be able to say so.
    marks = sys.modules.get("asv_runner.benchmarks.mark")
    return isinstance(error, (Skip, marks.SkipNotImplemented) if marks else Skip)


def _print_traceback(error: BaseException) -> None:
    """Prints a traceback without the frames of ours that lead to the user's."""
    frames = error.__traceback__
    while frames and frames.tb_next:
        file = frames.tb_frame.f_code.co_filename
        is_generated = roots.rank_of(file) == 1 and "/benchmarks/script_" in file
        if not (is_generated or file.startswith(f"{roots.WORKER}/")):
            break
        frames = frames.tb_next
    sys.stdout.flush()
    text = "".join(traceback.format_exception(type(error), error, frames))
    print(_without_the_tree(text), end="", file=sys.stderr, flush=True)


def _without_the_tree(text: str) -> str:
    return text.replace(f"{roots.tree()}/", "") if roots.ALL else text


def _innermost_in_a_root(error: BaseException) -> traceback.FrameSummary | None:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return next((frame for frame in frames if roots.relative(frame.filename)), None)


def _package_of(error: ImportError) -> str:
    return (error.name or roots.project().package).partition(".")[0]


def _blames_the_stack(error: BaseException, is_users: bool) -> bool:
    """Says whether the stack lacks something that it should hold.

    It holds what the package under test imports, and not what a benchmark or a script does.
    """
    project = roots.project()
    if isinstance(error, ImportError):
        package = _package_of(error)
        return project.holds_still(package) or not (is_users or project.has_module(package))
    if isinstance(error, AttributeError):
        # A namespace of operators, such as torch.ops.fbgemm, is a module too.
        owner = error.obj
        return isinstance(owner, ModuleType) and project.holds_still(owner.__name__)
    return False
