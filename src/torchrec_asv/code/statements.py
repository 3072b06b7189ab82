"""A definition as a row of statements, each of which either runs or does not."""

import ast
import copy
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from torchrec_asv.code.outline import Function, bound_names, first_line, is_docstring
from torchrec_asv.core.edit_records import Role, Statement, encloses
from torchrec_asv.worker.instruments.instruction_watch import Span

BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_REPORTS = re.compile(
    r"print|(.*\.)?warn(ing)?(_once)?|.*log.*\.(debug|info|error|exception|critical|log)",
    re.IGNORECASE,
)
_Chooses = ast.If | ast.While | ast.For | ast.AsyncFor | ast.Match | ast.match_case
_Computes = ast.Call | ast.BinOp | ast.comprehension
_Fields = Mapping[type, tuple[str, ...]]
_NOWHERE: _Fields = {}
_IN_A_LAMBDA: _Fields = {ast.Lambda: ("body",)}
_OPTIONAL_FIELDS: _Fields = {
    **_IN_A_LAMBDA,
    ast.BoolOp: ("values",),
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
    node: ast.AST | None = None


def rows_of(nodes: Sequence[ast.AST]) -> list[Row]:
    return [row for node in nodes for row in _rows(node, "", isinstance(node, Function), False)]


class Difference(NamedTuple):
    removed: frozenset[Statement] = frozenset()
    added: frozenset[Statement] = frozenset()
    conditions_call: frozenset[str] = frozenset()
    calls: frozenset[str] = frozenset()


def differing(old: Sequence[Row], new: Sequence[Row]) -> Difference:
    matcher = SequenceMatcher(None, [r.text for r in old], [r.text for r in new], autojunk=False)
    changes = [change for change in matcher.get_opcodes() if change[0] != "equal"]
    removed = [row for _, low, high, _, _ in changes for row in old[low:high]]
    added = [row for _, _, _, low, high in changes for row in new[low:high]]
    working = [row for row in added if row.statement.role is Role.WORKS]

    def has_work_below(row: Row) -> bool:
        others = (other.statement.span for other in working if other is not row)
        return bool(row.prepares and any(encloses(row.prepares, other) for other in others))

    preparing = list(filter(has_work_below, working))
    branches = [row for row in preparing if not isinstance(row.node, ast.Import | ast.ImportFrom)]
    if spans := [branch.prepares for branch in branches if branch.prepares]:
        reads = _reads_by_name(new)
        preparing += [row for row in working if _names_a_flag(row, spans, reads)]
    demoted = {row.statement: row.statement._replace(role=Role.PREPARES) for row in preparing}
    return Difference(
        frozenset(row.statement for row in removed),
        frozenset(demoted.get(row.statement, row.statement) for row in added),
        _called_in(preparing),
        _called_in([*removed, *added]),
    )


def _called_in(rows: Sequence[Row]) -> frozenset[str]:
    calls = (n.func for row in rows for n in _parts_of(row) if isinstance(n, ast.Call))
    return frozenset(ast.unparse(function).rpartition(".")[2] for function in calls)


def _reads_by_name(rows: Sequence[Row]) -> dict[str, list[Span]]:
    reads = defaultdict(list)
    for part in (part for row in rows for part in _parts_of(row)):
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load):
            reads[part.id].append(span_of(part))
    return reads


def _names_a_flag(row: Row, branches: Sequence[Span], reads: Mapping[str, list[Span]]) -> bool:
    """Tells whether a row sets a variable that nothing reads but the new branches."""
    if not isinstance(row.node, ast.Assign | ast.AnnAssign):
        return False
    own = [read for name in bound_names(row.node) for read in reads.get(name, [])]
    return bool(own) and all(any(encloses(branch, read) for branch in branches) for read in own)


def _parts_of(row: Row) -> Iterable[ast.AST]:
    return ast.walk(row.node) if row.node else ()


def span_of(node: Any) -> Span:
    if isinstance(node, ast.match_case):
        return *span_of(node.pattern)[:2], *span_of(node.body[-1])[2:]
    return first_line(node), node.col_offset, node.end_lineno, node.end_col_offset


def _rows(node: ast.AST, inside: str, is_in_function: bool, only_raises: bool) -> Iterator[Row]:
    if is_docstring(node) or isinstance(node, ast.Pass):
        return
    is_member = (
        inside.endswith("ClassDef.body ") and isinstance(node, ast.stmt) and bound_names(node)
    )
    if inside and not is_in_function and (is_member or isinstance(node, Function | ast.ClassDef)):
        # It is an edit of its own. Here it only matters under which condition it is defined.
        if not is_member and isinstance(node, Function | ast.ClassDef):
            yield Row(inside + node.name, Statement(span_of(node), Role.SILENT))
        return
    fields = dict(ast.iter_fields(node))
    blocks = {name: fields.pop(name) for name in BLOCKS if name in fields}
    head = copy.copy(node)
    vars(head).update({name: [] for name in blocks})
    if only_raises or _is_silent(node):
        yield Row(inside + _text(head), Statement(_own_span(node), Role.SILENT), node=head)
    else:
        # Outside a function, all but a lambda has run or not by the end of the import.
        optional = _OPTIONAL_FIELDS if is_in_function else _IN_A_LAMBDA
        yield from _with_branches(head, _own_span(node), _prepared_by(node), inside, optional)
    for name, block in blocks.items():
        is_branch = isinstance(node, ast.If | ast.ExceptHandler | ast.match_case)
        raises = only_raises or bool(is_branch and block and isinstance(block[-1], ast.Raise))
        for child in block:
            yield from _rows(
                child, f"{inside}{type(node).__name__}.{name} ", is_in_function, raises
            )


def _with_branches(
    node: ast.AST, span: Span, prepares: Span | None, inside: str, optional: _Fields
) -> Iterator[Row]:
    branches: list[ast.AST] = []
    text = _text(node, optional, branches)
    yield Row(inside + text, Statement(span, Role.WORKS), prepares, node)
    for branch in branches:
        own, where = span_of(branch), f"{inside}branch "
        chooses = own if _only_chooses(branch) else None
        yield from _with_branches(branch, own, chooses, where, _OPTIONAL_FIELDS)


def _text(node: Any, optional: _Fields = _NOWHERE, branches: list[ast.AST] | None = None) -> str:
    """Writes a node out. What stands in an `optional` field and computes goes to `branches`."""
    if isinstance(node, list):
        return f"[{','.join([_text(item, optional, branches) for item in node])}]"
    if not isinstance(node, ast.AST):
        return repr(node)

    def cut(part: ast.AST) -> str:
        if branches is None or not any(isinstance(n, _Computes) for n in ast.walk(part)):
            return _text(part)
        branches.append(part)
        return "..."

    parts = []
    for name in node._fields:
        value: Any = getattr(node, name, None)
        if name in optional.get(type(node), ()):
            if isinstance(value, list):
                # Of `a and b`, the first part always runs.
                parts += [_text(value[0], optional, branches), *map(cut, value[1:])]
            else:
                parts.append(cut(value))
        elif name not in ("ctx", "kind"):
            # An assertion's message only raises.
            parts.append(_text(value) if name == "msg" else _text(value, optional, branches))
    return f"{type(node).__name__}({','.join(parts)})"


def _is_silent(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return bool(_REPORTS.fullmatch(ast.unparse(node.value.func)))
    is_bare_annotation = isinstance(node, ast.AnnAssign) and not node.value
    return is_bare_annotation or isinstance(node, ast.Raise | _Structure | _Declaration)


def _own_span(node: ast.AST) -> Span:
    """Returns the span of a statement without the blocks below its head."""
    if isinstance(node, ast.With | ast.AsyncWith):
        return span_of(node.items[0].context_expr)
    if isinstance(node, _Chooses):
        parts = (getattr(node, name, None) for name in ("test", "iter", "subject", "pattern"))
        return span_of(next(filter(None, parts)))
    return span_of(node)


def _prepared_by(node: ast.AST) -> Span | None:
    """Returns the span that a node serves: a condition's blocks, or all after an import."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return node.lineno, 0, 2**31, 0
    is_condition = isinstance(node, _Chooses) or _only_chooses(getattr(node, "value", None))
    return span_of(node) if is_condition else None


def _only_chooses(value: object) -> bool:
    return isinstance(value, tuple(_OPTIONAL_FIELDS))
