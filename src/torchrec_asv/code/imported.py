"""The user's own files that a file imports, directly or through others."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from torchrec_asv.code.outline import Import, bound_imports, meaning
from torchrec_asv.code.walker import ReadFile
from torchrec_asv.project import Project


def imported_code(read: ReadFile, start: str, project: Project) -> dict[str, str]:
    """Maps `start` and each file that it imports to its meaning. Those under test are left out."""
    found: dict[str, str] = {}
    waiting = [start]
    while waiting:
        path = waiting.pop()
        if path not in found and (source := read(path)) is not None:
            found[path], imports = _parsed(source)
            waiting += (file for item in imports for file in _files_for(path, item, project))
    return dict(sorted(found.items()))


@lru_cache(maxsize=1024)
def _parsed(source: bytes) -> tuple[str, list[Import]]:
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):
        return repr(source), []
    statements = (n for n in ast.walk(module) if isinstance(n, ast.Import | ast.ImportFrom))
    return meaning(module), [item for node in statements for _, item in bound_imports(node)]


def _files_for(importer: str, imported: Import, project: Project) -> Iterator[str]:
    parts = imported.parts(importer, imported.name)
    if parts[:1] == [project.package]:
        return
    for depth in range(1, len(parts) + 1):
        yield "/".join(parts[:depth]) + ".py"
        yield "/".join(parts[:depth]) + "/__init__.py"
