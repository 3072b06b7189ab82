"""Deciding where modules come from, whatever the import path comes to hold."""

import importlib
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import distributions
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from torchrec_asv.project import Project
from torchrec_asv.worker.runtime.side import Side

SUITE_PACKAGE = "benchmarks"


def keep_to_side(project: Project, side: Side) -> None:
    """Has the code under test imported from this side alone."""
    pinned = {project.package, *_installed_copies(side)}

    class Finder(PathFinder):
        @classmethod
        def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
            entries = (
                entry for entry in (sys.path if path is None else path) if isinstance(entry, str)
            )
            folders = side.homes if name in pinned else list(map(side.own, entries))
            # The suite has taken a name that a repository may use too.
            if side.working_trees and name.rpartition(".")[0] == SUITE_PACKAGE:
                folders.append(f"{side.tree}/{SUITE_PACKAGE}")
            spec = super().find_spec(name, folders, target)
            is_untracked = spec and _is_of_the_working_tree(side, spec.origin)
            return None if is_untracked and not side.is_working_tree else spec

    sys.meta_path[:] = [Finder if item is PathFinder else item for item in sys.meta_path]


def _installed_copies(side: Side) -> Iterator[str]:
    """Yields the top-level names that pip has installed from the working tree."""
    for found in distributions() if side.working_trees else ():
        url = json.loads(found.read_text("direct_url.json") or "{}").get("url", "")
        if url.startswith("file:") and side.within_working_tree(unquote(urlsplit(url).path)) == ".":
            yield from (file.parts[0].removesuffix(".py") for file in found.files or ())


def _is_of_the_working_tree(side: Side, file: object) -> bool:
    """Says whether Python would come from there. Built code is data, which all sides share."""
    return str(file).endswith(".py") and side.within_working_tree(str(file)) is not None


def after_import(module: str, action: Callable[[], None]) -> None:
    """Runs the action once something imports that module. A later one takes its place."""

    def load_and_act(load: Callable[[ModuleType], None], loaded: ModuleType) -> None:
        load(loaded)
        action()

    class Finder:
        def find_spec(self, name: str, path: Any, *_: object) -> ModuleSpec | None:
            spec: Any = PathFinder.find_spec(name, path) if name == module else None
            if spec:
                spec.loader.exec_module = partial(load_and_act, spec.loader.exec_module)
            return spec  # type: ignore[no-any-return]

    sys.meta_path.insert(0, Finder())


def require_own_side(project: Project, side: Side) -> None:
    """Raises if code under test was loaded in a way that went past `keep_to_side`."""
    homes = tuple(f"{home}/" for home in side.homes)
    for name, module in list(sys.modules.items()):
        file = issubclass(type(module), ModuleType) and vars(module).get("__file__")
        if not isinstance(file, str) or file.startswith(homes):
            continue
        is_near = file.startswith(tuple(side.working_trees))
        if project.has_module(name) or (is_near and _is_of_the_working_tree(side, file)):
            raise RuntimeError(f"{name} was imported from {file}, not from the target")


def alias_package(alias: str, package: str) -> None:
    """Makes the alias give the same modules as the package's own name."""

    class Finder:
        def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
            is_alias = name.partition(".")[0] == alias
            return ModuleSpec(name, self) if is_alias else None  # type: ignore[arg-type]

        def create_module(self, spec: ModuleSpec) -> None:
            return None

        def exec_module(self, module: ModuleType) -> None:
            real = package + module.__name__.removeprefix(alias)
            sys.modules[module.__name__] = importlib.import_module(real)

    sys.meta_path.insert(0, Finder())
