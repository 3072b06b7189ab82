"""Hashing the definitions that some functions reach.

For the suite this is a benchmark's version. For TorchRec it tells a sweep which commits can
have changed what a case executes.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from torchrec_asv.code.outline import Class, Definition
from torchrec_asv.code.walker import ReadFile, SuiteWalk, Walk
from torchrec_asv.project import Project
from torchrec_asv.worker.instruments.places import MODULE, Place

_MAKERS = "__new__", "__init__", "__post_init__"


@dataclass(frozen=True)
class Fingerprint:
    """A hash of some code, which can only change when one of `files` does.

    `names` are the top-level names that the code uses.
    """

    digest: str
    files: frozenset[str]
    names: frozenset[Place]


def benchmark_version(
    read: ReadFile,
    functions: Iterable[Place],
    classes: Iterable[Place],
    *settings: object,
    alias: str = "",
    params_in: str = "",
) -> str:
    """Hashes the settings and the definitions that a benchmark's functions reach.

    `classes` are the benchmark's own. Of those, only the members that it uses count.
    `alias` is another name of the suite's package. Given their file, the parameters count too.
    """
    walk = SuiteWalk(read, set(classes), alias)
    for path, qualified_name in functions:
        walk.visit_function(path, qualified_name)
    if params_in:
        walk.visit_params(params_in)
    walk.texts.add(repr(settings))
    return _digest(walk)


def executed_code(
    read: ReadFile, traced: Iterable[Place], project: Project, folders: Sequence[str] = ()
) -> Fingerprint:
    """Hashes the traced functions, and what they depend on that a trace does not see."""
    places = sorted(traced)
    walk = _TracedWalk(read, folders)
    methods = {name.split(".")[1] for _, name in places if "." in name}
    for path, qualified_name in places:
        if qualified_name == MODULE:
            walk.visit_loading(path)
        walk.visit_function(path, qualified_name)
        # A class of the trace can take over a method that its base ran so far.
        for found in walk.outline(path).classes.get(qualified_name.split(".")[0], []):
            walk.texts.update(f"{path} has {name}" for name in methods & set(found.methods))
    files = {path for path, _ in places} | {project.init_file}
    packages = {f"{top}/__init__.py" for path in files for top in PurePosixPath(path).parents[:-1]}
    for path in files | packages:
        walk.visit_patches(path)
    return Fingerprint(_digest(walk), walk.files, frozenset(walk.names))


def names_behind(read: ReadFile, value: Place, folders: Sequence[str]) -> set[Place]:
    """Gives the top-level names that a value is made from on import, its own included."""
    walk = _TracedWalk(read, folders)
    walk.visit_function(*value)
    return walk.names


def _digest(walk: Walk) -> str:
    return hashlib.sha256("\n".join(sorted(walk.texts)).encode()).hexdigest()[:16]


class _TracedWalk(Walk):
    """Follows what ran on import, which a trace does not see. The trace names the functions."""

    def __init__(self, read: ReadFile, folders: Sequence[str]) -> None:
        super().__init__(read, folders)
        self._called_on_import: set[Definition] = set()
        self._patches_seen: set[str] = set()

    def visit_name(self, path: str, name: str) -> None:
        super().visit_name(path, name)
        file = self.outline(path)
        if any(not item.is_function for item in file.definitions.get(name, [])):
            # A later statement may fill the value in.
            self.visit_definitions(path, (item for item in file.effects if name in item.names))

    def visit_definition(self, path: str, definition: Definition) -> None:
        super().visit_definition(path, definition)
        self.texts.add(definition.annotations)

    def visit_class(self, path: str, name: str, found: Class) -> None:
        self.visit_definitions(path, [found.header])
        # A new special method runs without being named anywhere.
        self.texts.update(f"{name} has {m}" for m in found.methods if m.startswith("__"))
        for values in found.values.values():
            self.visit_definitions(path, values)

    def may_use(self, path: str, user: Definition, name: str) -> bool:
        is_called = name in user.calls and (not user.is_function or user in self._called_on_import)
        is_decorator = name in (user.run_on_import or ())
        file, home = self.outline(path), path
        for imported in file.imports.get(name, []):
            # The name may come to mean another function, which no trace has seen.
            self.names.add((path, name))
            self.texts.add(f"{path} takes {name} from {imported}")
            if module := self.module_path(path, imported):
                file, name = self.outline(module), imported.name
                home = module
        definitions = file.definitions.get(name, [])
        if is_called or is_decorator:
            self._called_on_import.update(definitions)
            for found in file.classes.get(name, []):
                building = [item for maker in _MAKERS for item in found.methods.get(maker, [])]
                self._called_on_import.update(building)
                self.visit_definitions(home, building)
        if is_called or is_decorator or not user.is_function:
            return True
        # A function that TorchScript compiled on import runs without a trace.
        return not definitions or any(
            not item.is_function or "script" in item.attributes for item in definitions
        )

    def visit_patches(self, path: str) -> None:
        """Visits what the file, and each file that it imports, does to other code on import."""
        imports = (item for items in self.outline(path).imports.values() for item in items)
        modules = (
            self.module_path(path, item, item.name) or self.module_path(path, item)
            for item in imports
        )
        for module in {path, *filter(None, modules)} - self._patches_seen:
            self._patches_seen.add(module)
            file = self.outline(module)
            if file.is_broken:
                self.texts.add(module)
            for effect in file.effects:
                if effect.assigns_attribute or not effect.calls.isdisjoint(file.definitions):
                    self.visit_definitions(module, [effect])

    def visit_loading(self, path: str) -> None:
        """Visits what can make the file slow to import: the modules that it loads, and calls."""
        file = self.outline(path)
        for item in (item for items in file.imports.values() for item in items):
            own = self.module_path(path, item, item.name) or self.module_path(path, item)
            self.texts.add(f"loads {own or item.module}")
        values = (d for found in file.definitions.values() for d in found if not d.is_function)
        self.visit_definitions(path, [*file.effects, *(value for value in values if value.calls)])
