"""A user's model: a CSV of embedding tables, and the benchmark module made from it."""

import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.console import warn_once
from torchrec_asv.core.errors import UserError
from torchrec_asv.suite.sheet import Sheet, read_sheet

# Headings are compared without case, spaces and punctuation.
COLUMNS = {
    "name": ("name", "table", "tablename"),
    "rows": ("rows", "numrows", "rowcount", "numembeddings", "hashsize", "cardinality"),
    "width": ("width", "dim", "dimension", "embeddingdim", "embeddingdimension", "embdim"),
    "pooling": ("pooling", "poolingfactor", "avgpooling", "avgpoolingfactor", "baglength"),
}
WHOLE_COLUMNS = ("rows", "width")
LARGEST_NUMBER = 10**15
MODULE = '''from ._ebc import _UserModel


class Model(_UserModel):
    """The forward pass of an EmbeddingBagCollection with the tables of a file."""

    model = [
{rows}    ]
'''


class Table(NamedTuple):
    name: str
    rows: int
    width: int
    pooling: float


def model_modules(paths: Iterable[Path]) -> dict[str, bytes]:
    """Writes the text of a benchmark module for each file, by the module's file name."""
    owners: dict[str, Path] = {}
    for path in paths:
        owner = owners.setdefault(module_name(path), path)
        if owner.resolve() != path.resolve():
            raise UserError(f"{owner} and {path} would both be {module_name(path)}. Rename one.")
    return {f"{name}.py": _module(read_tables(path)) for name, path in owners.items()}


def module_name(path: Path, kind: str = "model") -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "_", path.stem).strip("_")
    return f"{kind}_{stem or digest(path.stem)[:8]}"


def read_tables(path: Path) -> list[Table]:
    try:
        return _tables(read_sheet(path, COLUMNS))
    except UserError as error:
        raise UserError(f"Tables file {path}: {error}") from None


def _module(tables: list[Table]) -> bytes:
    return MODULE.format(rows="".join(f"        {tuple(row)!a},\n" for row in tables)).encode()


def _tables(sheet: Sheet) -> list[Table]:
    marks = _decimal_marks(sheet)
    tables: list[Table] = []
    first_rows: dict[str, int] = {}
    for number, cells in sheet.rows.items():
        name = cells["name"]
        if _is_summary(cells, tables):
            warn_once(f"Row {number} ({name:.60}) sums up the tables above it, and is left out.")
            continue
        try:
            if not name:
                raise UserError("the name is empty.")
            if first_rows.setdefault(name, number) != number:
                raise UserError(f"the name {name!r} is also in row {first_rows[name]}.")
            rows, width, pooling = (
                _number(sheet, column, cells[column], marks)
                for column in (*WHOLE_COLUMNS, "pooling")
            )
        except UserError as error:
            raise UserError(f"row {number}: {error}") from None
        tables.append(Table(name, int(rows), int(width), float(pooling)))
    if not tables:
        raise UserError("there are no tables below the header.")
    return tables


def _is_summary(cells: dict[str, str], above: list[Table]) -> bool:
    """Says whether a row holds the sums or the means of those above it, in any language.

    A table may have such rows by chance, but then its width is its own, or another table's.
    """
    if not above:
        return False
    is_named = bool(re.match(r"(?i)((grand )?totals?|sum|average|avg|mean):?$", cells["name"]))
    figures = {column: [getattr(table, column) for table in above] for column in [*COLUMNS][1:]}

    def holds(summary: Callable[[list[float]], float], column: str) -> bool:
        readings = _readings("", cells[column]).values()
        return any(
            math.isclose(value, summary(figures[column]), rel_tol=1e-3) for value in readings
        )

    def is_shaped_like(table: Table) -> bool:
        shape = {"width": table.width, "pooling": table.pooling}
        same = (
            not cells[c] or own in map(float, _readings("", cells[c]).values())
            for c, own in shape.items()
        )
        return bool(cells["width"]) and all(same)

    def is_row_of(summary: Callable[[list[float]], float]) -> bool:
        is_a_copy = any(t.rows == summary(figures["rows"]) or is_shaped_like(t) for t in above)
        others = (not cells[column] or holds(summary, column) for column in ("width", "pooling"))
        return holds(summary, "rows") and (is_named or (all(others) and not is_a_copy))

    return is_row_of(sum) or is_row_of(fmean)


def _readings(column: str, text: str) -> dict[str, Decimal]:
    """Gives the valid values that the text can mean, by decimal mark."""
    readings = {}
    for mark, other in (".,", ",."):
        separator = rf"[{other}\s'\u2019_]"
        grouped = rf"[1-9]\d{{0,2}}(?:{separator}\d{{2,3}})*{separator}\d{{3}}"
        pattern = rf"\+?(?=[{mark}]?\d)({grouped}|\d*)(?:[{mark}](\d*))?([eE][-+]?\d{{1,2}})?"
        if found := re.fullmatch(pattern, text):
            whole, fraction, exponent = found.groups("")
            value = Decimal(f"0{re.sub(separator, '', whole)}.{fraction}{exponent}")
            is_whole = value >= 1 and value == value.to_integral_value()
            if value <= LARGEST_NUMBER and (is_whole or column not in WHOLE_COLUMNS):
                readings[mark] = value
    return readings


def _decimal_marks(sheet: Sheet) -> set[str]:
    """Finds the marks that some number of the file can only be read with."""
    readings = (
        _readings(column, text)
        for cells in sheet.rows.values()
        for column, text in cells.items()
        if column != "name"
    )
    return {mark for reading in readings if len(reading) == 1 for mark in reading}


def _number(sheet: Sheet, column: str, text: str, marks: set[str]) -> Decimal:
    readings = _readings(column, text)
    if not readings:
        wanted = "a whole number from 1" if column in WHOLE_COLUMNS else "a number from 0"
        found = f"{text!r:.60}" if text else "empty"
        raise UserError(f"{column} is {found}, and must be {wanted} to {LARGEST_NUMBER:.0e}.")
    small, large = min(readings.values()), max(readings.values())
    if small == large:
        return small
    if len(marks) == 1:
        return readings[min(marks)]
    if column in WHOLE_COLUMNS:
        # A column that is formatted with three decimals has them in every cell.
        has_plain = any(cells[column].isdecimal() for cells in sheet.rows.values())
        if has_plain or (sheet.delimiter == "," and "," in text):
            return large
    raise UserError(
        f"{column} is {text!r}, which can mean {small.normalize():f} or {large:f}. "
        f"Write {large:f} or {small:.4f}."
    )
