"""Hashing the definitions that some functions reach.

For the suite this is a benchmark's version. For TorchRec it tells a sweep which commits can
have changed what a case executes.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from torchrec_asv.code.outline import Class, Definition, Import, Outline, outline
from torchrec_asv.worker.instruments.tracer import MODULE, Place

ReadFile = Callable[[str], bytes | None]
_MAKERS = "__new__", "__init__", "__post_init__"


@dataclass(frozen=True)
class Fingerprint:
    """`digest` can only change when one of `files` does. `names` are the top-level ones used."""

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
    """`classes` are the benchmark's own. Of those, only the members that it uses count.

    `alias` is another name of the suite's package. Given their file, the parameters count too.
    """
    walk = _SuiteWalk(read, set(classes), alias)
    for path, qualified_name in functions:
        walk.visit_function(path, qualified_name)
    if params_in:
        walk.visit_params(params_in)
    walk.texts.add(repr(settings))
    return walk.fingerprint().digest


def executed_code(read: ReadFile, traced: Iterable[Place]) -> Fingerprint:
    places = sorted(traced)
    walk = _TracedWalk(read)
    methods = {name.split(".")[1] for _, name in places if "." in name}
    for path, qualified_name in places:
        if qualified_name == MODULE:
            walk.visit_loading(path)
        walk.visit_function(path, qualified_name)
        # A class of the trace can take over a method that its base ran so far.
        for found in walk.outline(path).classes.get(qualified_name.split(".")[0], []):
            walk.texts.update(f"{path} has {name}" for name in methods & set(found.methods))
    files = {path for path, _ in places} | {"torchrec/__init__.py"}
    packages = {f"{top}/__init__.py" for path in files for top in PurePosixPath(path).parents[:-1]}
    for path in files | packages:
        walk.visit_patches(path)
    return walk.fingerprint()


def names_behind(read: ReadFile, value: Place) -> set[Place]:
    """Gives the top-level names that a value is made from on import, its own included."""
    walk = _TracedWalk(read)
    walk.visit_function(*value)
    return walk.names


class _Walk:
    def __init__(self, read: ReadFile) -> None:
        self._read = read
        self._seen: set[object] = set()
        self._files: dict[str, Outline | None] = {}
        self._modules: dict[tuple[str, Import, str], str | None] = {}
        self.texts: set[str] = set()
        self.names: set[Place] = set()

    def fingerprint(self) -> Fingerprint:
        digest = hashlib.sha256("\n".join(sorted(self.texts)).encode()).hexdigest()
        return Fingerprint(digest[:16], frozenset(self._files), frozenset(self.names))

    def outline(self, path: str) -> Outline:
        if path not in self._files:
            source = self._read(path)
            self._files[path] = None if source is None else outline(source)
        return self._files[path] or Outline()

    def visit_function(self, path: str, qualified_name: str) -> None:
        top, _, rest = qualified_name.partition(".")
        self.visit_name(path, top)
        for found in self.outline(path).classes.get(top, []):
            self.visit_member(path, found, rest.partition(".")[0])

    def visit_name(self, path: str, name: str) -> None:
        if not self.is_new(path, name):
            return
        file = self.outline(path)
        if name in file.definitions or name in file.classes or name in file.imports:
            self.names.add((path, name))
        self.visit_definitions(path, file.definitions.get(name, []))
        for found in file.classes.get(name, []):
            self.visit_class(path, name, found)
        for imported in file.imports.get(name, []):
            self.visit_import(path, imported)
        for star in file.imports.get("*", []):
            if module := self.module_path(path, star):
                self.visit_name(module, name)

    def visit_class(self, path: str, name: str, found: Class) -> None:
        raise NotImplementedError

    def visit_member(self, path: str, found: Class, name: str) -> None:
        self.visit_definitions(path, found.methods.get(name, []) + found.values.get(name, []))

    def visit_import(self, path: str, imported: Import) -> None:
        if module := self.module_path(path, imported):
            self.visit_name(module, imported.name)
        else:
            self.texts.add(f"import {imported.module} {imported.name}")

    def visit_definitions(self, path: str, definitions: Iterable[Definition]) -> None:
        for definition in definitions:
            if self.is_new(path, definition):
                self.visit_definition(path, definition)

    def visit_definition(self, path: str, definition: Definition) -> None:
        self.texts.add(definition.text)
        for name in definition.names:
            if self.may_use(path, definition, name):
                self.visit_name(path, name)
        for imported in definition.imports:
            self.visit_import(path, imported)
        for name, *attributes in definition.dotted:
            for imported in self.outline(path).imports.get(name, []):
                # `import a.b` binds `a`, so the dots may spell the module out again.
                starts = imported, Import(name, "", 0)
                for start in starts if imported.module.startswith(f"{name}.") else starts[:1]:
                    submodule = ".".join(filter(None, [start.name, *attributes[:-1]]))
                    if module := self.module_path(path, start, submodule):
                        self.visit_name(module, attributes[-1])

    def may_use(self, path: str, user: Definition, name: str) -> bool:
        return True

    def module_path(self, importer: str, imported: Import, submodule: str = "") -> str | None:
        """The file of a module of the importer's own package."""
        if (key := (importer, imported, submodule)) not in self._modules:
            self._modules[key] = self._find_module(*key)
        return self._modules[key]

    def _find_module(self, importer: str, imported: Import, submodule: str) -> str | None:
        parts = imported.parts(importer, submodule)
        if parts[:1] == importer.split("/")[:1]:
            for path in ("/".join(parts) + ".py", "/".join(parts) + "/__init__.py"):
                self.outline(path)
                if self._files[path]:
                    return path
        return None

    def is_new(self, *key: object) -> bool:
        known = key in self._seen
        self._seen.add(key)
        return not known


class _TracedWalk(_Walk):
    """Which functions and methods run, the trace says. It does not see what ran on import."""

    def __init__(self, read: ReadFile) -> None:
        super().__init__(read)
        self._called_on_import: set[Definition] = set()
        self._patches_seen: set[str] = set()

    def visit_name(self, path: str, name: str) -> None:
        super().visit_name(path, name)
        file = self.outline(path)
        if any(item.run_on_import is None for item in file.definitions.get(name, [])):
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
        is_called = name in user.calls and (
            user.run_on_import is None or user in self._called_on_import
        )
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
        if is_called or is_decorator or user.run_on_import is None:
            return True
        # A function that TorchScript compiled on import runs without a trace.
        return not definitions or any(
            item.run_on_import is None or "script" in item.attributes for item in definitions
        )

    def visit_patches(self, path: str) -> None:
        """What the file, and each file that it imports, does to other code when it is imported."""
        imports = (item for items in self.outline(path).imports.values() for item in items)
        modules = (
            self.module_path(path, item, item.name) or self.module_path(path, item)
            for item in imports
        )
        for module in {path, *filter(None, modules)} - self._patches_seen:
            self._patches_seen.add(module)
            file = self.outline(module)
            self.texts.update([module] if file.is_broken else [])
            for effect in file.effects:
                if effect.assigns_attribute or not effect.calls.isdisjoint(file.definitions):
                    self.visit_definitions(module, [effect])

    def visit_loading(self, path: str) -> None:
        """What can make importing the file take time: the modules that it loads, and its calls."""
        file = self.outline(path)
        for item in (item for items in file.imports.values() for item in items):
            own = self.module_path(path, item, item.name) or self.module_path(path, item)
            self.texts.add(f"loads {own or item.module}")
        values = (
            d for found in file.definitions.values() for d in found if d.run_on_import is None
        )
        self.visit_definitions(path, [*file.effects, *(value for value in values if value.calls)])


class _SuiteWalk(_Walk):
    """No trace is at hand, so a helper class counts whole."""

    def __init__(self, read: ReadFile, own_classes: set[Place], alias: str) -> None:
        super().__init__(read)
        self._own_classes = own_classes
        self._alias = alias

    def module_path(self, importer: str, imported: Import, submodule: str = "") -> str | None:
        top, dot, rest = imported.module.partition(".")
        if top and top == self._alias and not imported.level:
            imported = imported._replace(module=importer.partition("/")[0] + dot + rest)
        return super().module_path(importer, imported, submodule)

    def visit_params(self, path: str) -> None:
        """Wherever asv may find them: on the module, a class, its decorator or a function."""

        def setting_params(statements: Iterable[Definition]) -> Iterable[Definition]:
            return (item for item in statements if "params" in item.attributes)

        self.visit_name(path, "params")
        self.visit_definitions(path, setting_params(self.outline(path).effects))
        for own_path, name in self._own_classes:
            for found in self.outline(own_path).classes.get(name, []):
                self.visit_member(own_path, found, "params")
                others = setting_params(found.values.get("", []))
                self.visit_definitions(own_path, [found.header, *others])

    def visit_class(self, path: str, name: str, found: Class) -> None:
        if (path, name) not in self._own_classes:
            self.visit_definitions(path, [found.header])
            for member in (*found.methods, *found.values):
                self.visit_member(path, found, member)

    def visit_definition(self, path: str, definition: Definition) -> None:
        super().visit_definition(path, definition)
        for own_path, name in self._own_classes:
            for found in self.outline(own_path).classes.get(name, []):
                for attribute in definition.attributes:
                    self.visit_member(own_path, found, attribute)
