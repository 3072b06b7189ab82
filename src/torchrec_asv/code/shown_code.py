"""A benchmark's code as the site shows it: with the helpers through which it reaches TorchRec."""

import textwrap
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from torchrec_asv.code.outline import Class, Definition, Import
from torchrec_asv.code.walker import ReadFile, SuiteWalk
from torchrec_asv.project import Project
from torchrec_asv.worker.instruments.places import Place


class _Part(NamedTuple):
    """A function, a whole class, or a value. A value is followed, and has no `text` to show."""

    path: str
    name: str
    text: str
    definitions: tuple[Definition, ...]


def with_helpers(
    code: str,
    read: ReadFile,
    hooks: Iterable[Place],
    classes: Iterable[Place],
    project: Project,
    alias: str = "",
) -> str:
    """Appends the helpers that lead to TorchRec or lie in the benchmark's file, nearest first.

    `hooks` are the functions that `code` shows already, and `classes` are the benchmark's own.
    """
    steps = _Steps(read, set(classes), project, alias)
    shown = [part for hook in hooks for part in steps.function_at(hook)]
    reached, uses = list(shown), {}
    for part in reached:
        uses[part] = steps.used_by(part)
        reached += (used for used in uses[part] if used not in reached)
    beside = {part.path for part in shown if not _is_shared(part.path)}
    wanted = {p for p in reached if p in steps.naming_a_library or (p.text and p.path in beside)}
    while leading := {p for p in reached if p not in wanted and wanted.intersection(uses[p])}:
        wanted |= leading
    helpers = (part.text for part in reached if part in wanted and part not in shown)
    return "\n\n".join([code, *filter(None, helpers)])


def _is_shared(path: str) -> bool:
    """Tells whether it is a file of helpers, most of which only make inputs."""
    return PurePosixPath(path).name.startswith("_")


class _Steps(SuiteWalk):
    """Takes the walk of a benchmark's version one step at a time, to see what uses what."""

    def __init__(
        self, read: ReadFile, own_classes: set[Place], project: Project, alias: str
    ) -> None:
        super().__init__(read, own_classes, alias)
        # Nearly every helper names torch.
        self._libraries = {project.package, *project.held_still} - {"torch"}
        self.naming_a_library: set[_Part] = set()
        self._parts: list[_Part] = []
        self._modules_named: set[str] = set()

    def function_at(self, place: Place) -> list[_Part]:
        self._start_step()
        self.visit_function(*place)
        return [part for part in self._parts if part.name == place[1].rpartition(".")[2]]

    def used_by(self, user: _Part) -> list[_Part]:
        """Lists the parts that it refers to, in the order in which it names them."""
        self._start_step()
        for definition in user.definitions:
            self.visit_definition(user.path, definition)
            # A helper that is handed a KJT may name TorchRec nowhere else.
            for name in definition.names_in_annotations:
                self.visit_name(user.path, name)
        calls_a_kernel = any("fbgemm" in item.attributes for item in user.definitions)
        if calls_a_kernel or self._modules_named & self._libraries:
            self.naming_a_library.add(user)
        parts = dict.fromkeys(self._parts)
        return sorted(parts, key=lambda part: (user.text.find(part.name), part.path, part.text))

    def _start_step(self) -> None:
        self._seen.clear()
        self._parts.clear()
        self._modules_named.clear()

    def visit_definitions(self, path: str, definitions: Iterable[Definition]) -> None:
        for item in definitions:
            text = _as_text(item.source) if item.is_function else ""
            self._parts.append(_Part(path, item.name, text, (item,)))

    def visit_class(self, path: str, name: str, found: Class) -> None:
        if (path, name) not in self._own_classes:
            text = _as_text(b"\n".join((self._read(path) or b"").splitlines()[found.lines]))
            self._parts.append(_Part(path, name, text, found.definitions))

    def visit_import(self, path: str, imported: Import) -> None:
        super().visit_import(path, imported)
        if not imported.level:
            self._modules_named.add(imported.module.partition(".")[0])


def _as_text(source: bytes) -> str:
    return textwrap.dedent(source.decode(errors="replace")).rstrip()
