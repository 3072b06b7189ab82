"""The rows of `measure` as tables for a terminal."""

import io
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.table import Table

from torchrec_asv.compare.failure_text import failure_notes
from torchrec_asv.compare.readings import MEMORY_FLOOR
from torchrec_asv.core.console import plural
from torchrec_asv.core.numbers import format_interval, format_ratio, format_value
from torchrec_asv.measure.rows import Figures, Results, Row

SIDES = ("target", "against")
# Wide enough that no number is ever cut or folded.
UNLIMITED_WIDTH = 10_000


def render_tables(results: Results) -> str:
    blocks = [_heading(results), *map(_block, results.by_name.values())]
    return "\n\n".join(blocks) + "\n"


def describe_conditions(results: Results) -> str:
    parts = [
        results.machine.cpu,
        plural(results.threads, "thread"),
        "caches flushed" if results.method.flush else "warm caches",
    ]
    if results.isa:
        parts.append(f"FBGEMM on {results.isa}")
    return ", ".join(parts)


def problems(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        for side, figures in zip(SIDES, row.by_side, strict=False):
            if figures.status != "ok":
                where = f" ({side})" if len(row.by_side) > 1 else ""
                yield f"{_status(figures).capitalize()}: {row.title}{where}: {figures.reason}"
                yield from failure_notes(row.case, figures.output, figures.debug)


def _heading(results: Results) -> str:
    lines = []
    for label, side in zip(SIDES, results.sides, strict=False):
        versions = ", ".join(f"{name} {version}" for name, version in side.versions.items())
        lines.append(f"{label.capitalize()}: {side} ({versions})")
    return "\n".join([*lines, f"Machine: {describe_conditions(results)}"])


def _block(rows: list[Row]) -> str:
    first = rows[0].params
    varying = [name for name in first if any(row.params[name] != first[name] for row in rows)]
    fixed = " ".join(f"{name}={value}" for name, value in first.items() if name not in varying)
    is_paired = len(rows[0].by_side) > 1
    labels = [*varying, "side"] if is_paired else varying
    lines = []
    for row in rows:
        for side, figures in zip(SIDES, row.by_side, strict=False):
            values = [str(row.params[name]) for name in varying]
            if is_paired:
                values.append(side)
            lines.append((values, _cells(row, figures)))
    shown = [name for name in lines[0][1] if any(cells[name] for _, cells in lines)]
    table = Table(box=None, pad_edge=False)
    for heading in [*labels, *shown]:
        is_text = heading in ("side", "status") or isinstance(first.get(heading), str)
        table.add_column(heading, justify="left" if is_text else "right")
    for values, cells in lines:
        table.add_row(*values, *(cells[name] for name in shown))
    text = io.StringIO()
    Console(
        file=text, width=UNLIMITED_WIDTH, markup=False, emoji=False, force_terminal=False
    ).print(table)
    body = [f"  {line}".rstrip() for line in text.getvalue().splitlines()]
    return "\n".join([f"{rows[0].name}  {fixed}".rstrip(), *body])


def _cells(row: Row, figures: Figures) -> dict[str, str]:
    def cell(value: float | None, show: Callable[[float], str]) -> str:
        return "" if value is None else show(value)

    def seconds(value: float | None) -> str:
        return cell(value, lambda value: format_value(value, "seconds"))

    def rate(figure: str) -> str:
        return cell(figures.billions_per_second(figure), lambda value: format_value(value, ""))

    timing, unit = figures.timing, row.case.benchmark.unit
    ratio = row.ratio if figures is row.by_side[0] else None
    return {
        "iters": str(timing.iterations) if timing else "",
        "mean": seconds(timing.mean if timing else None),
        "std": seconds(timing.std if timing else None),
        "P50": seconds(timing.p50 if timing else None),
        "P90": seconds(timing.p90 if timing else None),
        "memory": cell(figures.memory, _memory),
        f"value ({unit})": cell(figures.value, lambda value: format_value(value, unit)),
        "GFLOPS": rate("flops"),
        "GB/s": rate("bytes"),
        "MSE": cell(figures.work.get("mse"), "{:.2g}".format),
        "vs fp32": cell(figures.speedup, "{:.2f}x".format),
        "time ratio": format_ratio(ratio.value) if ratio else "",
        "95% interval": format_interval(ratio.low, ratio.high) if ratio else "",
        "status": "" if figures.status == "ok" else _status(figures),
    }


def _memory(value: float) -> str:
    text = format_value(value, "bytes")
    return f"<{text}" if value <= MEMORY_FLOOR else text


def _status(figures: Figures) -> str:
    return "skipped" if figures.status == "skipped" else "failed"
