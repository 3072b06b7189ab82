"""What stands between a function's start and one of its statements: a switch, or a GPU."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from torchrec_asv.code.outline import Function, parsed
from torchrec_asv.code.walker import ReadFile
from torchrec_asv.core.edit_records import Edit

# A condition reads an attribute, which came from a function of another file, and so on.
STEPS_BEHIND = 7
_LEAVING = ast.Return, ast.Continue, ast.Break, ast.Raise
_IS_A_GPU = re.compile(r"\.is_cuda$|cuda\.is_available\(\)$|== 'cuda'$")
_IS_NO_GPU = re.compile(r"!= 'cuda'$")
_USES_A_GPU = re.compile(r"torch\.cuda\.(?!is_|device_count|nvtx)\w+\(|\.cuda\(\)|\btl\.\w+\(")


class Guard(NamedTuple):
    """A statement runs only where this `test` is true or, unless it `holds`, false."""

    test: ast.expr
    holds: bool


def guards_of(source: bytes, line: int) -> list[Guard]:
    """Lists the conditions around a line, and those of the early exits before it."""
    found: list[Guard] = []
    node: ast.AST | None = parsed(source)
    while node:
        outer, node = node, None
        for field, block in ast.iter_fields(outer):
            statements = [s for s in block if hasattr(s, "lineno")] if type(block) is list else []
            for index, statement in enumerate(statements):
                if statement.lineno <= line <= statement.end_lineno:
                    node, exits = statement, filter(_is_an_exit, statements[:index])
                    found += [Guard(earlier.test, False) for earlier in exits]
                    found += [Guard(outer.test, field == "body")] if type(outer) is ast.If else []
    return found


def _is_an_exit(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and isinstance(node.body[-1], _LEAVING)


def text_behind(read: ReadFile, file: str, guards: list[Guard]) -> str:
    """Writes the conditions out, with the definitions of the names that they use."""
    nodes: list[tuple[str, ast.AST]] = [(file, guard.test) for guard in guards]
    seen, texts = set[tuple[str, str]](), []
    for _ in range(STEPS_BEHIND):
        texts += [ast.unparse(node) for _, node in nodes]
        names = {(path, name) for path, node in nodes for name in _names_in(node)} - seen
        seen |= names
        nodes = [found for path, name in names for found in _definitions(read, path, name)]
    return "\n".join(texts)


def _names_in(node: ast.AST) -> Iterator[str]:
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            yield part.id
        elif isinstance(part, ast.Attribute) and ast.unparse(part.value) == "self":
            yield part.attr


def _definitions(read: ReadFile, file: str, name: str) -> Iterator[tuple[str, ast.AST]]:
    for node in _bindings(read(file) or b"").get(name, ()):
        if isinstance(node, ast.ImportFrom):
            yield f"{(node.module or '').replace('.', '/')}.py", ast.Name(name)
        else:
            yield file, node


@lru_cache(maxsize=16)
def _bindings(source: bytes) -> dict[str, list[ast.AST]]:
    """Gives all that a file binds to each name or attribute, in any scope."""
    found = defaultdict[str, list[ast.AST]](list)
    for node in ast.walk(parsed(source)):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                found[ast.unparse(target).rpartition(".")[2]].append(node.value)
        elif isinstance(node, Function):
            found[node.name].append(node)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                found[alias.name].append(node)
    return found


def needs_gpu(source: bytes, edit: Edit) -> bool:
    """Says whether the head's code shows that only a GPU can run an edited function's new lines."""
    if edit.kind != "function" or not (node := _functions_by_line(source).get(edit.line)):
        return False
    if edit.name.startswith("Triton") or re.search(rb"^(import|from) triton\b", source, re.M):
        return True
    lines = [span[0] for side, span in edit.work if side == 1]
    if lines and all(any(map(_means_a_gpu, guards_of(source, line))) for line in lines):
        return True
    uses = (
        n for n in ast.walk(node) if isinstance(n, ast.Call) and _USES_A_GPU.search(ast.unparse(n))
    )
    return any(not guards_of(source, call.lineno) for call in uses)


@lru_cache(maxsize=16)
def _functions_by_line(source: bytes) -> dict[int, Function]:
    return {node.lineno: node for node in ast.walk(parsed(source)) if isinstance(node, Function)}


def _means_a_gpu(guard: Guard) -> bool:
    test, holds = guard
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _means_a_gpu(Guard(test.operand, not holds))
    if isinstance(test, ast.BoolOp):
        needs = any if isinstance(test.op, ast.And) == holds else all
        return needs(_means_a_gpu(Guard(value, holds)) for value in test.values)
    return bool((_IS_A_GPU if holds else _IS_NO_GPU).search(ast.unparse(test)))
