"""The rows of `measure` as CSV, JSON and a Chrome trace. docs/measure.md names the fields."""

from collections.abc import Iterator
from typing import Any

import msgspec

from torchrec_asv.core.explanation_records import Frame
from torchrec_asv.core.spreadsheet import csv_text
from torchrec_asv.measure.row_table import SIDES
from torchrec_asv.measure.rows import Figures, Results, Row

JSON_VERSION = 1


def render_csv(results: Results) -> str:
    names = dict.fromkeys(name for row in results.rows for name in row.params)
    lines = (_fields(results, row, side) for row, side in _each_side(results))
    return csv_text(names, ({name: _rounded(line[name]) for name in line} for line in lines))


def render_json(results: Results) -> str:
    document = {
        "format": "torchrec-asv/measure",
        "version": JSON_VERSION,
        "machine": results.machine.cpu,
        "warmup": results.method.warmup,
        "sides": dict(zip(SIDES, results.sides, strict=False)),
        "rows": [
            _fields(results, row, side) | {"seconds": row.by_side[side].seconds}
            for row, side in _each_side(results)
        ],
    }
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"


def render_trace(results: Results) -> str:
    """Renders each case as a process of its own. All start at zero, so that they line up."""
    events: list[dict[str, Any]] = []
    for process, (row, side) in enumerate(_each_side(results), 1):
        if spans := row.by_side[side].events:
            label = {"name": f"{row.title}, {results.sides[side]}"}
            events.append({"ph": "M", "name": "process_name", "pid": process, "args": label})
            events += [span | {"pid": process} for span in spans]
    return msgspec.json.encode({"traceEvents": events}).decode() + "\n"


def spans_of(frame: Frame, start: float = 0) -> Iterator[dict[str, Any]]:
    """Lays a profile out as a trace. All calls of a function from one place are one span."""
    facts = {"calls": frame.calls[0], "place": frame.place}
    span = {"ts": round(start, 3), "dur": round(1e6 * frame.seconds[0], 3), "tid": 0}
    yield {"ph": "X", "name": frame.name, "args": facts, **span}
    for child in frame.children:
        yield from spans_of(child, start)
        start += 1e6 * child.seconds[0]


def _each_side(results: Results) -> Iterator[tuple[Row, int]]:
    return ((row, side) for row in results.rows for side in range(len(results.sides)))


def _fields(results: Results, row: Row, side: int) -> dict[str, Any]:
    figures = row.by_side[side]
    ratio = row.ratio if side == 0 else None
    return {
        "case": row.name,
        "params": row.params,
        "side": SIDES[side],
        "status": figures.status,
        **_figures(figures),
        "unit": row.case.benchmark.unit if row.case.metric == "track" else None,
        "ratio": ratio and ratio.value,
        "ratio_low": ratio and ratio.low,
        "ratio_high": ratio and ratio.high,
        "target": results.sides[side].target,
        "stack": f"stack:{results.sides[side].stack}",
        "device": results.device,
        "threads": results.threads,
        "flush": results.method.flush,
        "isa": results.isa,
        "reason": figures.reason or None,
    }


def _figures(figures: Figures) -> dict[str, Any]:
    timing = figures.timing
    return {
        "iterations": timing and timing.iterations,
        **{f"{name}_s": timing and getattr(timing, name) for name in ("mean", "std", "p50", "p90")},
        "memory_bytes": figures.memory,
        "gflops": figures.billions_per_second("flops"),
        "gb_per_s": figures.billions_per_second("bytes"),
        "mse": figures.work.get("mse"),
        "speedup_over_fp32": figures.speedup,
        "value": figures.value,
    }


def _rounded(value: object) -> object:
    return float(f"{value:.6g}") if isinstance(value, float) and not value.is_integer() else value
