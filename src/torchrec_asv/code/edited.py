"""Which functions, classes and values differ between two versions of a file, and in what.

Comments, docstrings and formatting do not count. Annotations do, since Python, dataclasses and
TorchScript act on them.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from torchrec_asv.code.outline import (
    Function,
    bound_imports,
    bound_names,
    is_docstring,
    lines_of,
)
from torchrec_asv.code.statements import BLOCKS, Difference, Row, differing, rows_of, span_of
from torchrec_asv.core.edit_records import Edit, Kind, Role, Statement
from torchrec_asv.worker.instruments.places import MODULE

_BESIDE_THE_LIBRARY = re.compile(
    r"/(tests?|test_utils|examples|benchmarks?|docs)/|/(test|benchmark)_[^/]*$"
    r"|_(test|benchmark)\.py$|\.(txt|lock)$|/\.|/(conftest\.py|asv\.conf\.jsonc?|accepted\.toml)$"
    r"|^/(setup\.(py|cfg)|pyproject\.toml|environment\.ya?ml|Makefile|Dockerfile)$"
)
_DOCUMENT = re.compile(r"(\.(md|rst|png|jpg|svg|gif|ipynb|pyi)|/[A-Z]+)$")
# A build writes this into the package of a working tree, and no commit has it.
_BUILT = "version.py"

_Key = tuple[Kind, str]
_Imports = ast.Import | ast.ImportFrom


def is_code(path: str) -> bool:
    return not _DOCUMENT.search(f"/{path}")


def is_library(path: str, loaded: Collection[str]) -> bool:
    """Tells whether a file is library code. A test or an example is only if a case loaded it."""
    return path in loaded or not _BESIDE_THE_LIBRARY.search(f"/{path}")


def is_library_edit(edit: Edit, loaded: Collection[str]) -> bool:
    """Tells whether an edit is to the library.

    A working tree also holds what was built in it, so other files than Python may be strays.
    """
    is_stray = edit.kind == "file" and not (edit.is_on_both_sides or edit.file.endswith(".py"))
    return edit.file in loaded if is_stray else is_library(edit.file, loaded)


def edits_in(path: str, before: bytes | None, after: bytes | None) -> list[Edit]:
    """Lists the definitions that differ.

    None stands for a file that does not exist on that side.
    """
    name = path.rpartition("/")[2]
    whole = Edit("file", name, path, 1, is_on_both_sides=None not in (before, after))
    if not path.endswith(".py"):
        return [whole]
    if path.partition("/")[2] == _BUILT and not whole.is_on_both_sides:
        return []
    try:
        old, new = _Definitions(before or b""), _Definitions(after or b"")
    except (SyntaxError, ValueError):
        return [whole]

    changed: dict[_Key, Difference] = {}
    for key in dict.fromkeys([*new.nodes, *old.nodes]):
        owner: _Key = "class", key[1].rpartition(".")[0]
        # The values of a class that comes or goes are no news of their own.
        homes = (key, owner) if key[0] == "value" else (key,)
        is_news = any(home in old.nodes and home in new.nodes for home in homes) or any(
            side.stands_alone(key) for side in (old, new)
        )
        if is_news and old.text(key) != new.text(key):
            changed[key] = differing(old.rows(key), new.rows(key))
    if not any(changed.get(("module", MODULE), ())):
        changed["module", MODULE] = differing(old.order(new), new.order(old))

    edits = []
    for key, (removed, added, asked, calls) in changed.items():
        if removed or added:
            if key[1] == MODULE:
                line = min(statement.span[0] for statement in added or removed)
            else:
                line = (new if key in new.nodes else old).nodes[key][0].lineno
            is_on_both = key[1] == MODULE or (key in old.nodes and key in new.nodes)
            edits.append(Edit(*key, path, line, (removed, added), is_on_both, asked, calls))
    return sorted(edits, key=lambda edit: edit.line)


class _Definitions:
    """A file's statements, by the thing that they define."""

    def __init__(self, source: bytes) -> None:
        self._lines = source.splitlines()
        self.nodes: dict[_Key, list[ast.stmt]] = defaultdict(list)
        self._add(ast.parse(source).body, owner="")

    def text(self, key: _Key) -> list[list[bytes]]:
        """Gives a definition as typed. Most are the same in this, which is far quicker to see."""
        nodes = self.nodes.get(key, [])
        return [self._lines[lines_of(node)] for node in nodes]

    def stands_alone(self, key: _Key) -> bool:
        """Tells whether adding or removing it is an edit. A class leaves that to its methods."""
        kind, name = key
        if kind == "value":
            is_imported = all(isinstance(node, _Imports) for node in self.nodes.get(key, []))
            return not is_imported and "." not in name
        functions = (other for what, other in self.nodes if what == "function")
        has_methods = kind == "class" and any(other.startswith(f"{name}.") for other in functions)
        return key in self.nodes and not has_methods

    def rows(self, key: _Key) -> list[Row]:
        kind, name = key
        rows = []
        for node in self.nodes.get(key, []):
            if kind == "value" and isinstance(node, _Imports):
                taken = (item for bound, item in bound_imports(node) if bound == name)
                rows += [Row(str(item), Statement(span_of(node), Role.WORKS)) for item in taken]
            else:
                rows += rows_of([node])
        return rows

    def order(self, other: "_Definitions") -> list[Row]:
        """Gives what both files define, in this one's order. It decides what an import sees."""
        shared = (
            (span_of(node), key)
            for key, nodes in self.nodes.items()
            if len(nodes) == len(other.nodes.get(key, []))
            for node in nodes
            if not isinstance(node, _Imports) or key[0] == "imports"
        )
        return [Row(str(key), Statement(span, Role.SILENT)) for span, key in sorted(shared)]

    def _add(self, statements: Sequence[ast.stmt], owner: str) -> None:
        for node in statements:
            if isinstance(node, Function):
                self.nodes["function", owner + node.name].append(node)
            elif isinstance(node, ast.ClassDef):
                self.nodes["class", owner + node.name].append(node)
                self._add(node.body, f"{owner}{node.name}.")
            elif names := bound_names(node):
                for name in names:
                    self.nodes["value", owner + name].append(node)
            elif owner or is_docstring(node):
                self._add_inner(node, owner)
            elif isinstance(node, _Imports):
                self.nodes["imports", MODULE].append(node)
                for name in dict(bound_imports(node)):
                    self.nodes["value", name].append(node)
            else:
                self.nodes["imports" if _only_binds(node) else "module", MODULE].append(node)
                self._add_inner(node, owner)

    def _add_inner(self, node: ast.AST, owner: str) -> None:
        for block in BLOCKS:
            inner = getattr(node, block, [])
            self._add(
                [s for case in inner for s in case.body] if block == "cases" else inner, owner
            )


def _only_binds(node: ast.AST) -> bool:
    """Tells whether a statement only gives names a meaning, as an import with a fallback does."""
    if isinstance(node, _Imports | Function | ast.ClassDef | ast.Pass):
        return True
    if isinstance(node, ast.Try | ast.ExceptHandler | ast.If):
        asks = isinstance(node, ast.If) and any(type(n) is ast.Call for n in ast.walk(node.test))
        inner = (child for block in BLOCKS for child in getattr(node, block, []))
        return not asks and all(map(_only_binds, inner))
    return isinstance(node, ast.stmt) and bool(bound_names(node))
