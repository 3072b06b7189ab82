"""A Python file as the names that it defines, with comments and formatting gone."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

Function = ast.FunctionDef | ast.AsyncFunctionDef
_IGNORED_FIELDS = {"ctx", "kind", "type_comment", "annotation", "returns", "type_params", "simple"}


class Import(NamedTuple):
    """One imported name, which is empty for the module itself. `level` counts leading dots."""

    module: str
    name: str
    level: int

    def parts(self, importer: str, submodule: str) -> list[str]:
        """Returns the parts of the path of the module, or of one in it, without a suffix."""
        folders = importer.split("/")[: -self.level] if self.level else []
        return [*folders, *filter(None, [*self.module.split("."), *submodule.split(".")])]


@dataclass(frozen=True, eq=False)
class Definition:
    """A statement's meaning as text, and what it refers to."""

    text: str
    names: frozenset[str]
    # Each `a.b.c`, as its parts.
    dotted: frozenset[tuple[str, ...]]
    attributes: frozenset[str]
    imports: frozenset[Import]
    # For a function, the names in its decorators and defaults, which run on import.
    run_on_import: frozenset[str] | None
    assigns_attribute: bool
    # The plain names that it calls, and an empty one for any other call.
    calls: frozenset[str]
    # They are no part of `text`, so that annotating a benchmark keeps its version.
    annotations: str
    # The name after `def` or `class`. Any other statement has an empty one.
    name: str
    # The statement's lines, as they were typed.
    source: bytes

    @property
    def is_function(self) -> bool:
        return self.run_on_import is not None

    @property
    def names_in_annotations(self) -> list[str]:
        return re.findall(r"Name\(id='(\w+)'\)", self.annotations)


@dataclass
class Class:
    """A class's members by name. `lines` selects it from the lines of its file."""

    header: Definition
    methods: dict[str, list[Definition]]
    values: dict[str, list[Definition]]
    lines: slice

    @property
    def definitions(self) -> tuple[Definition, ...]:
        return self.header, *chain(*self.methods.values(), *self.values.values())


@dataclass
class Outline:
    definitions: dict[str, list[Definition]] = field(default_factory=lambda: defaultdict(list))
    classes: dict[str, list[Class]] = field(default_factory=lambda: defaultdict(list))
    imports: dict[str, list[Import]] = field(default_factory=lambda: defaultdict(list))
    # What the file does on import, beside defining names.
    effects: list[Definition] = field(default_factory=list)
    is_broken: bool = False


_Define = Callable[[ast.stmt], Definition]
_by_source: WeakValueDictionary[object, Definition] = WeakValueDictionary()


@lru_cache(maxsize=2048)
def outline(source: bytes) -> Outline:
    result = Outline()
    try:
        _add_statements(result, ast.parse(source).body, partial(_recall, source.splitlines()))
    except (SyntaxError, ValueError):
        result.is_broken = True
    return result


@lru_cache(maxsize=16)
def parsed(source: bytes) -> ast.Module:
    """Parses a file. One that is no valid Python counts as empty."""
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def first_line(node: Any) -> int:
    """Returns the line on which a node starts, decorators included. A `case` has its pattern's."""
    parts = getattr(node, "pattern", None) or node, *getattr(node, "decorator_list", [])
    return int(min(part.lineno for part in parts))


def lines_of(node: ast.stmt) -> slice:
    return slice(first_line(node) - 1, node.end_lineno)


def _recall(lines: list[bytes], node: ast.stmt) -> Definition:
    """Returns a statement's definition, and makes it only if no outline has it yet.

    Two versions of a file share nearly every definition, and those take most of the time.
    """
    source = b"\n".join(lines[lines_of(node)])
    key = node.col_offset, node.end_col_offset, source
    return _by_source.get(key) or _by_source.setdefault(key, _define(node, source))


def _add_statements(result: Outline, statements: list[ast.stmt], define: _Define) -> None:
    for node in statements:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for bound, imported in bound_imports(node):
                result.imports[bound].append(imported)
        elif isinstance(node, ast.ClassDef):
            result.classes[node.name].append(_outline_class(node, define))
        elif isinstance(node, ast.If | ast.Try | ast.With):
            _add_block(result, node, define)
        elif names := bound_names(node):
            definition = define(node)
            for name in names:
                result.definitions[name].append(definition)
        elif not is_docstring(node):
            result.effects.append(define(node))


def _add_block(result: Outline, node: ast.If | ast.Try | ast.With, define: _Define) -> None:
    inner = Outline()
    for part in (node, *getattr(node, "handlers", ())):
        for branch in ("body", "orelse", "finalbody"):
            _add_statements(inner, getattr(part, branch, []), define)
    condition = [_define(node.test)] if isinstance(node, ast.If) else []
    for name, definitions in inner.definitions.items():
        result.definitions[name] += condition + definitions
    for name, classes in inner.classes.items():
        result.classes[name] += classes
    for name, imports in inner.imports.items():
        result.imports[name] += imports
    result.effects += inner.effects


def _outline_class(node: ast.ClassDef, define: _Define) -> Class:
    header = ast.Tuple([ast.Constant(node.name), *node.bases, *node.decorator_list])
    header.elts += [keyword.value for keyword in node.keywords]
    outlined = Class(_define(header), defaultdict(list), defaultdict(list), lines_of(node))
    for member in node.body:
        if not is_docstring(member):
            members = outlined.methods if isinstance(member, Function) else outlined.values
            for name in bound_names(member) or [""]:
                members[name].append(define(member))
    return outlined


def bound_names(node: ast.stmt) -> list[str]:
    if isinstance(node, Function | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        parts = [part for target in targets for part in ast.walk(target)]
        # `Class.method = wrapper` changes something else, so it is an effect.
        if not any(isinstance(part, ast.Attribute) for part in parts):
            return [part.id for part in parts if isinstance(part, ast.Name)]
    return []


def bound_imports(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Import]]:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, Import(node.module or "", alias.name, node.level)
        else:
            yield alias.asname or alias.name.split(".")[0], Import(alias.name, "", 0)


def is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def meaning(node: object, visited: list[ast.AST] | None = None) -> str:
    """Writes a node out as text that, unlike `ast.dump`'s, is the same on every Python."""
    if isinstance(node, list):
        return f"[{','.join(meaning(item, visited) for item in node if not is_docstring(item))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    if visited is not None:
        visited.append(node)
    fields = (
        f"{name}={meaning(value, visited)}"
        for name, value in ast.iter_fields(node)
        if name not in _IGNORED_FIELDS and value not in (None, [])
    )
    return f"{type(node).__name__}({','.join(fields)})"


def _define(root: ast.AST, source: bytes = b"") -> Definition:
    nodes: list[ast.AST] = []
    text = meaning(root, nodes)
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    name, on_import = getattr(root, "name", ""), None
    if isinstance(root, Function):
        outside = [*root.decorator_list, *root.args.defaults, *filter(None, root.args.kw_defaults)]
        parts = (part for expression in outside for part in ast.walk(expression))
        on_import = frozenset(part.id for part in parts if isinstance(part, ast.Name))
        names = names - _local_names(nodes) | on_import
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    statements = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    return Definition(
        text,
        frozenset(names),
        frozenset(filter(None, map(_dotted, attributes))),
        frozenset(attribute.attr for attribute in attributes),
        frozenset(imported for node in statements for _, imported in bound_imports(node)),
        on_import,
        "setattr" in names or any(isinstance(a.ctx, ast.Store) for a in attributes),
        frozenset(getattr(node.func, "id", "") for node in nodes if isinstance(node, ast.Call)),
        meaning([name, *filter(None, map(_annotation_of, nodes))]),
        name,
        source,
    )


def _dotted(node: ast.expr) -> tuple[str, ...]:
    """Splits `a.b.c` into its parts. It gives none where the dots do not start at a name."""
    if isinstance(node, ast.Attribute):
        start = _dotted(node.value)
        return (*start, node.attr) if start else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def _annotation_of(node: ast.AST) -> ast.expr | None:
    return getattr(node, "annotation", None) or getattr(node, "returns", None)


def _local_names(nodes: list[ast.AST]) -> set[str]:
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    declared = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
    return (stored | {n.arg for n in nodes if isinstance(n, ast.arg)}) - declared
