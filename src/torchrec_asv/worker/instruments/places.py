"""How a trace names a function: by its file in the tree, and its name there."""

from collections.abc import Callable
from inspect import CO_OPTIMIZED
from types import CodeType, FrameType
from typing import Any

from torchrec_asv.worker.runtime import roots

MODULE = "<module>"
# The lambdas of a file that stand in no function.
LAMBDA = "<lambda>"
# In place of a file, for a name that was read from something unknown.
ANYWHERE = ""
# A file of the tree, and the name of a function in it.
Place = tuple[str, str]
Enter = Callable[[FrameType], Any]
# Stands for all code that no function of the tree has called.
OUTSIDE: Place = "", ""


def place_in_tree(code: CodeType) -> Place | None:
    """Returns the place of the tree's code, and None for any other.

    A closure counts as the function that it stands in, and a class's body as its module.
    """
    if roots.rank_of(code.co_filename) != 0:
        return None
    name, is_inner, _ = code.co_qualname.partition(".<locals>")
    is_function = is_inner or code.co_flags & CO_OPTIMIZED
    name = LAMBDA if name.endswith(LAMBDA) else name
    return code.co_filename.removeprefix(f"{roots.tree()}/"), name if is_function else MODULE
