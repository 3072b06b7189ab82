"""A definition as a row of statements, each of which either runs or does not."""

import ast
import copy
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from torchrec_asv.analysis.outline import Function, first_line, is_docstring
from torchrec_asv.core.edits import Role, Statement, encloses
from torchrec_asv.worker.instruction_watch import Span

BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_REPORTS = re.compile(
    r"print|(.*\.)?warn(ing)?(_once)?|.*log.*\.(debug|info|error|exception|critical|log)",
    re.IGNORECASE,
)
_Chooses = ast.If | ast.While | ast.For | ast.AsyncFor | ast.Match | ast.match_case
_OPTIONAL_FIELDS: dict[type, tuple[str, ...]] = {
    ast.Lambda: ("body",),
    ast.IfExp: ("body", "orelse"),
    ast.DictComp: ("value",),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp), ("elt",)),
}
# These have no instruction of their own that shows whether they ran.
_Structure = Function | ast.ClassDef | ast.Try | ast.TryStar | ast.ExceptHandler
_Declaration = ast.Global | ast.Nonlocal


class Row(NamedTuple):
    """A simple statement, the head of a block, or a part of an expression that may be passed over.

    `text` also says which blocks it stands in. `prepares` is the span of what it may be there for.
    """

    text: str
    statement: Statement
    prepares: Span | None = None


def rows_of(nodes: Sequence[ast.AST]) -> list[Row]:
    return [row for node in nodes for row in _rows(node, "", isinstance(node, Function), False)]


def differing(
    old: Sequence[Row], new: Sequence[Row]
) -> tuple[frozenset[Statement], frozenset[Statement]]:
    """Gives the removed statements and the added ones."""
    matcher = SequenceMatcher(None, [r.text for r in old], [r.text for r in new], autojunk=False)
    changes = [change for change in matcher.get_opcodes() if change[0] != "equal"]
    removed = [row for _, low, high, _, _ in changes for row in old[low:high]]
    added = [row for _, _, _, low, high in changes for row in new[low:high]]
    working = [row for row in added if row.statement.role is Role.WORKS]

    def as_added(row: Row) -> Statement:
        others = (other.statement.span for other in working if other is not row)
        if row.prepares and row in working and any(encloses(row.prepares, o) for o in others):
            return row.statement._replace(role=Role.PREPARES)
        return row.statement

    return frozenset(row.statement for row in removed), frozenset(map(as_added, added))


def span_of(node: Any) -> Span:
    if isinstance(node, ast.match_case):
        return *span_of(node.pattern)[:2], *span_of(node.body[-1])[2:]
    return first_line(node), node.col_offset, node.end_lineno, node.end_col_offset


def _rows(node: ast.AST, inside: str, is_in_function: bool, only_raises: bool) -> Iterator[Row]:
    if is_docstring(node) or isinstance(node, ast.Pass):
        return
    if inside and not is_in_function and isinstance(node, Function | ast.ClassDef):
        # It is an edit of its own. Here it only matters under which condition it is defined.
        if not inside.endswith("ClassDef.body "):
            yield Row(inside + node.name, Statement(span_of(node), Role.SILENT))
        return
    fields = dict(ast.iter_fields(node))
    blocks = {name: fields.pop(name) for name in BLOCKS if name in fields}
    head = copy.copy(node)
    vars(head).update({name: [] for name in blocks})
    is_silent = only_raises or _is_silent(node)
    if is_silent or not is_in_function:
        role = Role.SILENT if is_silent else Role.WORKS
        yield Row(inside + _text(head), Statement(_own_span(node), role), _prepared_by(node))
    else:
        yield from _with_branches(head, _own_span(node), _prepared_by(node), inside)
    for name, block in blocks.items():
        is_branch = isinstance(node, ast.If | ast.ExceptHandler | ast.match_case)
        raises = only_raises or bool(is_branch and block and isinstance(block[-1], ast.Raise))
        for child in block:
            yield from _rows(
                child, f"{inside}{type(node).__name__}.{name} ", is_in_function, raises
            )


def _with_branches(node: ast.AST, span: Span, prepares: Span | None, inside: str) -> Iterator[Row]:
    branches: list[ast.expr] = []
    yield Row(inside + _text(node, branches), Statement(span, Role.WORKS), prepares)
    for branch in branches:
        chooses = span_of(branch) if _only_chooses(branch) else None
        yield from _with_branches(branch, span_of(branch), chooses, f"{inside}branch ")


def _text(node: Any, branches: list[ast.expr] | None = None, is_optional: bool = False) -> str:
    """Writes a node out. Parts that call something and may be passed over go to `branches`."""
    if isinstance(node, list):
        return f"[{','.join([_text(item, branches) for item in node])}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    if is_optional and branches is not None and any(type(n) is ast.Call for n in ast.walk(node)):
        branches.append(node)  # type: ignore[arg-type]
        return "..."
    if isinstance(node, ast.BoolOp):
        parts = [_text(value, branches, index > 0) for index, value in enumerate(node.values)]
        return f"{type(node.op).__name__}({','.join(parts)})"
    optional = _OPTIONAL_FIELDS.get(type(node), ())
    parts = [
        # An assertion's message only raises.
        _text(getattr(node, name), None if name == "msg" else branches, name in optional)
        for name in node._fields
        if name not in ("ctx", "kind")
    ]
    return f"{type(node).__name__}({','.join(parts)})"


def _is_silent(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return bool(_REPORTS.fullmatch(ast.unparse(node.value.func)))
    is_bare_annotation = isinstance(node, ast.AnnAssign) and not node.value
    return is_bare_annotation or isinstance(node, ast.Raise | _Structure | _Declaration)


def _own_span(node: ast.AST) -> Span:
    """Leaves out the blocks below a head."""
    if isinstance(node, ast.With | ast.AsyncWith):
        return span_of(node.items[0].context_expr)
    if isinstance(node, _Chooses):
        parts = (getattr(node, name, None) for name in ("test", "iter", "subject", "pattern"))
        return span_of(next(filter(None, parts)))
    return span_of(node)


def _prepared_by(node: ast.AST) -> Span | None:
    """A condition is there for what stands below it, and an import for anything after it."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return node.lineno, 0, 2**31, 0
    is_condition = isinstance(node, _Chooses) or _only_chooses(getattr(node, "value", None))
    return span_of(node) if is_condition else None


def _only_chooses(value: object) -> bool:
    return isinstance(value, (ast.BoolOp, *_OPTIONAL_FIELDS))
