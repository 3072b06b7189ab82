"""Adding a line to a function of a release."""

import ast
import textwrap
from collections.abc import Mapping

from torchrec_asv.code.outline import Function, is_docstring
from torchrec_asv.worker.instruments.places import Place

Files = dict[str, bytes]
# It costs a few nanoseconds, and TorchScript takes it.
HARMLESS = "_harmless = {}"


def with_line(files: Mapping[str, bytes], place: Place, code: str, is_last: bool = False) -> Files:
    """Puts the code before the function's first statement or, if it `is_last`, after its last."""
    file, name = place
    node: ast.AST = ast.parse(files[file])
    for part in name.split("."):
        inner = (n for n in ast.walk(node) if isinstance(n, Function | ast.ClassDef))
        node = [n for n in inner if n.name == part and n is not node][-1]
    assert isinstance(node, Function)
    first = next((item for item in node.body if not is_docstring(item)), node.body[-1])
    start = min(part.lineno for part in (first, *getattr(first, "decorator_list", ())))
    lines = files[file].split(b"\n")
    indented = textwrap.indent(code, " " * first.col_offset)
    lines.insert((node.end_lineno or 0) if is_last else start - 1, indented.encode())
    return {**files, file: b"\n".join(lines)}


def unless_scripted(code: str) -> str:
    block = f"\n{textwrap.indent(code, '    ')}" if "\n" in code else f" {code}"
    return f"if not torch.jit.is_scripting():{block}"
