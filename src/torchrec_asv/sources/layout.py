"""Which folder of a repository is the package, in a commit and in a working tree alike."""

import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torchrec_asv.core.errors import UserError
from torchrec_asv.project import TORCHREC, Project
from torchrec_asv.sources.commit_tree import is_within


class WhichPackage(UserError):
    """Only the setting `package` can say which folder is meant."""


@dataclass(frozen=True)
class Layout:
    """Where to look for a project's package.

    `named` are the folders of the setting, and exclude all others. Otherwise `first` is tried,
    then the repository's top, and then `usual`.
    """

    project: Project = TORCHREC
    named: tuple[str, ...] = ()
    first: tuple[str, ...] = ()
    usual: tuple[str, ...] = ()

    @property
    def candidates(self) -> list[str]:
        """Lists the folders to try, in order.

        A setting may name the package, or the folder that holds it.
        """
        package = self.project.package
        both = ((name, posixpath.normpath(f"{name}/{package}")) for name in self.named)
        named = [path for pair in both for path in pair if posixpath.basename(path) == package]
        return named or [*self.first, package, *self.usual]

    def choose(
        self, is_package: Callable[[str], bool], search: Callable[[], Iterable[str]], where: str
    ) -> str | None:
        """Picks the package's folder. `search` gives every path that has the package's name."""
        if found := next(filter(is_package, self.candidates), None):
            return found

        def is_namesake(path: str) -> bool:
            """Says whether it is a part of another package, which only has the same name."""
            is_inside = is_package(posixpath.dirname(path) or ".")
            return is_inside and not is_package(f"{path}/{self.project.landmark}")

        every = sorted(path for path in filter(is_package, search()) if not is_namesake(path))
        outer = [one for one in every if not any(is_within(one, o) for o in every if o != one)]
        if outer and self.named:
            raise WhichPackage(
                f"{where} has no package at {' or '.join(self.named)}, which the setting `package` "
                f"names, but it has {', '.join(outer)}. If it moved, set a list of both folders."
            )
        if outer[1:]:
            raise WhichPackage(
                f"{where} has several copies of TorchRec: {', '.join(outer)}. Name one with the "
                f"setting `package`, as in TORCHREC_ASV_PACKAGE={outer[0]}"
            )
        return outer[0] if outer else None
