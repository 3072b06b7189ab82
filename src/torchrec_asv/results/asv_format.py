"""asv's result files (version 2), as one cell per case."""

import json
import math
from collections.abc import Iterator
from itertools import product, repeat
from pathlib import Path
from typing import Any

from asv_runner.statistics import compute_stats

from torchrec_asv.compare.estimate import widening_to
from torchrec_asv.compare.readings import interval_of
from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.records import Reading
from torchrec_asv.results.json_lines import set_aside

API_VERSION = 2
STATS = ("ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat")
PER_CASE = ("result", *(f"stats_{name}" for name in STATS), "samples")
COLUMNS = ("result", "params", "version", "started_at", "duration", *PER_CASE[1:], "profile")


def write_json(path: Path, content: dict[str, Any], indent: int | None = None) -> None:
    """Writes a file with Python's own encoder, which alone writes the NaN that is asv's skip."""
    write_atomically(path, json.dumps(content, indent=indent).encode() + b"\n")


def read_json(path: Path, *required: str) -> dict[str, Any] | None:
    """Reads a JSON object with the `required` keys. A missing or damaged file gives None."""
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or not all(key in content for key in required):
            raise ValueError(f"it lacks one of {', '.join(required)}")
    except FileNotFoundError:
        return None
    except ValueError as error:
        set_aside(path, error)
        return None
    return content


def read_result_file(path: Path) -> dict[str, Any] | None:
    return read_json(path, "version", "commit_hash", "params", "result_columns", "results")


def read_cells(content: dict[str, Any]) -> Iterator[Reading]:
    """Yields a bare reading for each cell. A case that was never measured comes as skipped."""
    for name in content["results"]:
        row = named_row(content, name)
        results = row.get("result") or repeat(None)
        for params, result in zip(product(*row["params"]), results, strict=False):
            reading = Reading(benchmark=name, params=params, version=row.get("version") or "")
            if result is None:
                reading.status = "failed"
            elif math.isnan(result):
                reading.status = "skipped"
            else:
                reading.value = result
            yield reading


def has_room_for(content: dict[str, Any], reading: Reading) -> bool:
    """Tells whether the reading's benchmark has no row, or one of the reading's version."""
    if reading.benchmark not in content["results"]:
        return True
    row = named_row(content, reading.benchmark)
    return (row.get("version"), len(row["params"])) == (reading.version, len(reading.params))


def put_cell(
    content: dict[str, Any], reading: Reading, grid: list[list[str]] | None = None
) -> None:
    """Writes one cell. The row's others stay, also for values that are no longer tracked.

    `grid` has the values that are tracked. A row of another version is started anew.
    """
    cells, needed = {}, [[value] for value in reading.params]
    if reading.benchmark in content["results"] and has_room_for(content, reading):
        row = named_row(content, reading.benchmark)
        cells, needed = _cells(row), widest_grid(row["params"], needed)
    grid = widest_grid(grid or needed, needed)
    cells[reading.params] = _cell(reading)
    ordered = [cells.get(params, {"result": math.nan}) for params in product(*grid)]
    row = {"params": grid, "version": reading.version, "started_at": reading.measured_at * 1000}
    for column in PER_CASE:
        values = [cell.get(column) for cell in ordered]
        row[column] = values if any(value is not None for value in values) else None
    content["results"][reading.benchmark] = [row.get(name) for name in content["result_columns"]]


def widest_grid(grid: list[list[str]], earlier: list[list[str]]) -> list[list[str]]:
    return [list(dict.fromkeys(new + old)) for new, old in zip(grid, earlier, strict=True)]


def named_row(content: dict[str, Any], name: str) -> dict[str, Any]:
    row = dict(zip(content["result_columns"], content["results"][name], strict=False))
    row.setdefault("params", [])
    return row


def _cells(row: dict[str, Any]) -> dict[tuple[str, ...], dict[str, Any]]:
    return {
        params: {column: row[column][index] if row.get(column) else None for column in PER_CASE}
        for index, params in enumerate(product(*row["params"]))
    }


def _cell(reading: Reading) -> dict[str, Any]:
    if reading.status != "ok":
        return {"result": math.nan if reading.status == "skipped" else None}
    if len(reading.samples) < 2:
        return {"result": reading.value}
    _, stats = compute_stats(reading.samples, reading.number)
    # asv's own interval takes the order of a couple's pairs for noise, and so would hide changes.
    if reading.paired and (ends := interval_of(reading)):
        wide = ends.widened(widening_to(0.99))
        stats |= {"ci_99_a": wide.low, "ci_99_b": wide.high}
    columns = {f"stats_{name}": float(f"{stats[name]:.5g}") for name in STATS}
    counts = {"stats_number": reading.number, "stats_repeat": len(reading.samples)}
    return {"result": reading.value, "samples": reading.samples, **columns, **counts}
