"""Deciding where a package comes from, whatever the import path comes to hold."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from torchrec_asv.project import Project


def pin_package(project: Project, tree: str) -> None:
    """Has the package under test imported from this tree alone."""

    class Finder:
        def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
            return PathFinder.find_spec(name, [tree]) if name == project.package else None

    sys.meta_path.insert(0, Finder())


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


def require_package_from(project: Project, tree: str) -> None:
    for name, module in list(sys.modules.items()):
        if project.has_module(name):
            file = getattr(module, "__file__", None)
            if file and not file.startswith(f"{tree}/"):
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
