"""A log that this process shares with every one that it starts.

Each appends what it sees, and reads the phase from one page of memory. So a rank can be killed at
any moment, and nothing is lost.
"""

import json
import mmap
import os
from collections import Counter
from pathlib import Path
from typing import Any

_programs: list[str] = []


class SharedLog:
    """A log and a page. The page's first byte is the phase, and `spare` is for shared sums."""

    def __init__(self, folder: str, spare_bytes: int = 0) -> None:
        self._path = Path(folder, "log")
        self._log = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        with Path(folder, "page").open("a+b") as file:
            file.truncate(8 + spare_bytes)
            self.page = mmap.mmap(file.fileno(), 0)
        self.spare = memoryview(self.page)[8:]

    def append(self, *row: object) -> None:
        os.write(self._log, json.dumps(row).encode() + b"\n")

    def in_order(self) -> list[Any]:
        lines = self._path.read_bytes().splitlines()
        return list(json.loads(b"[%s]" % b",".join(lines)))

    def rows(self) -> list[tuple[Any, int]]:
        """Returns each row, and how often it was appended."""
        lines = Counter(self._path.read_bytes().splitlines())
        return [(json.loads(line), times) for line, times in lines.items()]


def run_in_new_interpreters(folder: Path, program: str) -> None:
    """Has every later interpreter begin with the program, in its module `sitecustomize`."""
    _programs.append(program)
    (folder / "sitecustomize.py").write_text("\n".join(_programs))
    paths = str(folder), os.environ["PYTHONPATH"], str(Path(__file__).parents[3])
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
