"""Finding named columns in a CSV file, as a spreadsheet or a person saves it."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchrec_asv.core.errors import UserError

MAX_BYTES = 2**20
DELIMITERS = ",;\t|"
Columns = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Sheet:
    """The table in a CSV file.

    `rows` maps a row's number, as a spreadsheet shows it, to its cells by column.
    """

    delimiter: str
    rows: dict[int, dict[str, str]]


def read_sheet(path: Path, columns: Columns) -> Sheet:
    """Reads a CSV file's table.

    `columns` maps each required column to the headings that it may have.
    """
    text = _read_text(path)
    closest: tuple[int, list[str]] = (1, list(columns))
    for delimiter in DELIMITERS:
        records = _records(text, delimiter)
        for number, cells in enumerate(records, 1):
            headings = set(map(_simplified, cells))
            missing = [name for name in columns if headings.isdisjoint(columns[name])]
            if not missing:
                return Sheet(delimiter, _body(records, number, columns))
            if len(missing) < len(closest[1]):
                closest = number, missing
    number, missing = closest
    wanted = f"It needs a header row with {', '.join(columns)}."
    if len(missing) == len(columns):
        raise UserError(f"no row is a header. {wanted}")
    raise UserError(f"row {number}: the header has no column for {', '.join(missing)}. {wanted}")


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UserError(f"it is larger than the limit of {MAX_BYTES // 2**20} MB.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise UserError(f"it cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f'line {line} is not UTF-8 text. Save the file as "CSV UTF-8".') from None


def _records(text: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        return [[cell.strip() for cell in cells] for cells in reader]
    except csv.Error as error:
        raise UserError(f"line {reader.line_num}: {error}. Is a quote left open?") from None


def _simplified(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _body(records: list[list[str]], header_row: int, columns: Columns) -> dict[int, dict[str, str]]:
    header = records[header_row - 1]
    places = {name: _place(name, columns[name], header, header_row) for name in columns}
    body = {
        number: cells
        for number, cells in enumerate(records[header_row:], header_row + 1)
        if any(cells) and cells != header and not _is_comment(cells)
    }
    # Some programs end every row but the header with a delimiter.
    width = max(len(header), min(map(len, body.values()), default=0))
    for number, cells in body.items():
        if len(cells) > width or any(cells[len(header) :]):
            raise UserError(
                f"row {number} has {len(cells)} cells, and the header has {len(header)}. "
                'Put quotes around a value that holds the delimiter, as in "1,000".'
            )
        if any(_swallows_rows(cell, len(columns)) for cell in cells):
            raise UserError(f"row {number}: a quote is left open, and takes in the next rows.")
    return {
        number: {name: cells[place] if place < len(cells) else "" for name, place in places.items()}
        for number, cells in body.items()
    }


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#")


def _swallows_rows(cell: str, columns: int) -> bool:
    """Says whether an open quote has taken in later rows.

    A note may have several lines, but not ones that are made of delimited numbers.
    """
    field = rf"[{DELIMITERS}]\s*\d"
    return any(len(re.findall(field, line)) >= columns - 1 for line in cell.splitlines()[1:])


def _place(name: str, headings: Sequence[str], header: list[str], row: int) -> int:
    found = [index for index, cell in enumerate(header) if _simplified(cell) in headings]
    if len(found) > 1:
        rivals = " and ".join(repr(header[index]) for index in found)
        raise UserError(f"row {row}: {rivals} could each be the {name} column. Rename one.")
    return found[0]
