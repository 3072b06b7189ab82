"""Following names from a function to every definition that it reaches, in source alone."""

import posixpath
from collections.abc import Callable, Iterable, Sequence

from torchrec_asv.code.outline import Class, Definition, Import, Outline, outline
from torchrec_asv.worker.instruments.places import Place

ReadFile = Callable[[str], bytes | None]


class Walk:
    """Collects the `texts` of the definitions that it visits, and their top-level `names`.

    It follows imports within a file's own package, and to any module in the `folders`.
    """

    def __init__(self, read: ReadFile, folders: Sequence[str] = ()) -> None:
        self._read = read
        self._folders = folders
        self._seen: set[object] = set()
        self._files: dict[str, Outline | None] = {}
        self._modules: dict[tuple[str, Import, str], str | None] = {}
        self.texts: set[str] = set()
        self.names: set[Place] = set()

    @property
    def files(self) -> frozenset[str]:
        """The paths that it has tried to read, also those that do not exist."""
        return frozenset(self._files)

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
                starts = [imported]
                if imported.module.startswith(f"{name}."):
                    # `import a.b` binds `a`, so the dots may spell the module out again.
                    starts.append(Import(name, "", 0))
                for start in starts:
                    submodule = ".".join(filter(None, [start.name, *attributes[:-1]]))
                    if module := self.module_path(path, start, submodule):
                        self.visit_name(module, attributes[-1])

    def may_use(self, path: str, user: Definition, name: str) -> bool:
        return True

    def module_path(self, importer: str, imported: Import, submodule: str = "") -> str | None:
        """Returns the module's file, if it is one that this walk follows."""
        if (key := (importer, imported, submodule)) not in self._modules:
            self._modules[key] = self._find_module(*key)
        return self._modules[key]

    def _find_module(self, importer: str, imported: Import, submodule: str) -> str | None:
        parts = imported.parts(importer, submodule)
        folders = [""] if parts[:1] == importer.split("/")[:1] else []
        if self._folders:
            # A script finds its neighbours.
            folders = [""] if imported.level else [*self._folders, posixpath.dirname(importer)]
        for stem in (posixpath.join(folder, *parts) for folder in folders):
            for path in (f"{stem}.py", f"{stem}/__init__.py"):
                self.outline(path)
                if self._files[path]:
                    return path
        return None

    def is_new(self, *key: object) -> bool:
        known = key in self._seen
        self._seen.add(key)
        return not known


class SuiteWalk(Walk):
    """Walks a benchmark. No trace says which methods run, so a helper class counts whole."""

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
        """Visits the parameters on the module, a class, its decorator or a function."""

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
            self.visit_definitions(path, found.definitions)

    def visit_definition(self, path: str, definition: Definition) -> None:
        super().visit_definition(path, definition)
        for own_path, name in self._own_classes:
            for found in self.outline(own_path).classes.get(name, []):
                for attribute in definition.attributes:
                    self.visit_member(own_path, found, attribute)
