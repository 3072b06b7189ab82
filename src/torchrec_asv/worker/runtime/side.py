"""Where one side's files are. The controller and its workers share this."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

_STANDARD_LIBRARY = os.path.realpath(os.path.dirname(os.__file__))


class Side(NamedTuple):
    """A target as its workers see it. Python looks for its modules in the `folders` of its `tree`.

    Of a user's repository, the tree stands in for the `working_trees`, and `release` is the folder
    of a TorchRec that is held still. `arguments` are for a script, after those of both sides.
    """

    tree: str
    folders: Sequence[str]
    release: str = ""
    working_trees: Sequence[str] = ()
    is_working_tree: bool = False
    arguments: Sequence[str] = ()

    @property
    def homes(self) -> list[str]:
        """The folders that it adds to the import path."""
        return [*self.folders, *filter(None, [self.release])]

    def own(self, path: str) -> str:
        """Gives the side's copy of a path into a working tree, and any other as it is."""
        inside = self.within_working_tree(path)
        return path if inside is None else os.path.normpath(f"{self.tree}/{inside}")

    def own_value(self, text: str) -> str:
        """Does the same for an argument or a variable's value, if it ends in an absolute path."""
        start, slash, rest = text.partition("/")
        is_path = slash and (not start or start.endswith("="))
        if not is_path or self.within_working_tree(slash + rest) is None:
            return text
        return start + self.own(slash + rest) + ("/" if rest.endswith("/") else "")

    def within_working_tree(self, path: str) -> str | None:
        """Gives the place in a working tree that a path leads to, if it does."""
        if not self.working_trees:
            return None
        return _within(os.path.abspath(path), tuple(self.working_trees), self.tree)


@cache
def _within(path: str, working_trees: tuple[str, ...], tree: str) -> str | None:
    # The cache, with all lanes and stacks, may lie in a working tree, and so may a virtualenv.
    folder, real = str(PurePosixPath(tree).parent), os.path.realpath(path)
    lane = os.path.dirname(folder)
    lanes = os.path.realpath(os.path.dirname(lane))
    around = [top for top in (*working_trees, lanes) if _is_below(real, top)]
    nearest = max(around, key=len, default=lanes)
    # A lane shows the worker's own package through a link.
    is_ours = nearest == lanes or (_is_below(path, lane) and not _is_below(path, folder))
    is_installed = "/site-packages" in real or _is_below(real, _STANDARD_LIBRARY)
    return None if is_ours or is_installed else os.path.relpath(real, nearest)


def _is_below(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")
