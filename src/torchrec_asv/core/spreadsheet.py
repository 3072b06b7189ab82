"""Writing CSV in which text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, TextIO

# A spreadsheet would run such text as a formula, or turn it into a number or a date. A commit's id
# with any letter but e is safe. The site's scripts use this pattern too.
NOT_KEPT_AS_TEXT = re.compile(r"^(?!(?=.*[a-df])[0-9a-f]{12,}$)(\s*[-=+@]|\s*\.?\d|[\t\r])")


def write_csv(file: TextIO, names: Collection[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Writes rows of like fields. A field `params` becomes one column for each of the `names`."""
    writer = csv.writer(file)
    for number, row in enumerate(rows):
        headings: list[str] = []
        cells: list[object] = []
        for field, value in row.items():
            if field == "params":
                headings += (f"param_{name}" if name in row else name for name in names)
                cells += map(value.get, names)
            else:
                headings.append(field)
                cells.append(value)
        if not number:
            writer.writerow(map(_cell, headings))
        writer.writerow(map(_cell, cells))


def csv_text(names: Collection[str], rows: Iterable[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    write_csv(text, names, rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if NOT_KEPT_AS_TEXT.match(value) else value
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return int(value) if isinstance(value, float) and value.is_integer() else value
