"""Users' and commits' text on a terminal and in Markdown, where it must stay text."""

import re
import shutil
from collections.abc import Iterable, Sequence

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchrec_asv.core.console import printable

# A log has no width, and a wrapped case name cannot be searched for.
LOG_WIDTH = 240


def stdout() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = shutil.get_terminal_size().columns if console.is_terminal else LOG_WIDTH
    return console


def print_line(text: str = "", style: str = "") -> None:
    stdout().print(printable(text), style=style, soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    stdout().print(table)


def code_span(text: str) -> str:
    """Wraps text in backticks, inside which GitHub renders no HTML, link or mention."""
    # GitHub takes a very long run of backticks for text, and so not for a fence.
    text = re.sub("`{20,}", "`" * 20, printable(text))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text or ' '}{fence}"


def markdown_item(note: str) -> str:
    """Writes a note as an item of a list. An indented note belongs to the one before."""
    indent = "  " if note.startswith("  ") else ""
    return f"{indent}- {code_span(note.strip())}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    return text.replace("\\|", "\\ |").replace("|", "\\|")


def print_json(content: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(content)).decode())
