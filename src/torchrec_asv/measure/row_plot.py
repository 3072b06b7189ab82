"""The rows of `measure` as a picture: lines over a size, or bars where no size varies."""

from collections.abc import Callable
from pathlib import Path
from textwrap import fill
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator

from torchrec_asv.core.console import warn
from torchrec_asv.measure.row_table import SIDES, describe_conditions
from torchrec_asv.measure.rows import Figures, Results, Row

MOST_OPERATIONS = 24
MOST_TICKS = 12
# A size that spans this factor gets a logarithmic axis.
WIDE_SPAN = 20


class Quantity(NamedTuple):
    label: str
    symbol: str
    read: Callable[[Figures], float | None]


def save_plot(results: Results, path: Path) -> None:
    groups = [(rows, shown) for rows in results.by_name.values() if (shown := _quantities(rows))]
    if not groups:
        warn(f"No case gave a value, so {path} is not written.")
        return
    if len(groups) > MOST_OPERATIONS:
        warn(f"The plot shows the first {MOST_OPERATIONS} of {len(groups)} operations.")
        del groups[MOST_OPERATIONS:]
    columns = max(len(shown) for _, shown in groups)
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure(figsize=(6.5 * columns, 0.6 + 3.8 * len(groups)), layout="constrained")
        sides = " against ".join(map(str, results.sides))
        figure.suptitle(f"{fill(sides, 80)}\n{describe_conditions(results)}", fontsize=9)
        for line, (rows, shown) in enumerate(groups):
            for column, quantity in enumerate(shown):
                axes = figure.add_subplot(len(groups), columns, line * columns + column + 1)
                _draw(axes, rows, quantity)
        figure.savefig(path, dpi=120)


def _quantities(rows: list[Row]) -> list[Quantity]:
    """Chooses at most two things to plot: the time, and the best measure of throughput."""
    candidates = [
        Quantity("time, P50", "s", lambda figures: figures.timing.p50 if figures.timing else None),
        Quantity("GFLOPS", "", lambda figures: figures.billions_per_second("flops")),
        Quantity("GB/s", "", lambda figures: figures.billions_per_second("bytes")),
        Quantity(rows[0].case.benchmark.unit, "", lambda figures: figures.value),
    ]
    by_side = [figures for row in rows for figures in row.by_side]
    return [item for item in candidates if any(item.read(o) is not None for o in by_side)][:2]


def _draw(axes: Axes, rows: list[Row], quantity: Quantity) -> None:
    values = {name: {row.params[name] for row in rows} for name in rows[0].params}
    varying = [name for name in values if len(values[name]) > 1]
    sizes = [name for name in varying if not any(isinstance(v, str) for v in values[name])]
    across = max(sizes, key=lambda name: len(values[name]), default=None)
    series: dict[str, dict[float, float]] = {}
    for row in rows:
        for side, figures in zip(SIDES, row.by_side, strict=False):
            if (value := quantity.read(figures)) is not None:
                words = [f"{name}={row.params[name]}" for name in varying if name != across]
                if len(row.by_side) > 1:
                    words.append(side)
                label = " ".join(words)
                series.setdefault(label, {})[float(row.params[across]) if across else 0] = value
    fixed = " ".join(f"{name}={rows[0].params[name]}" for name in values if name not in varying)
    axes.set_title(f"{rows[0].name}\n{fill(fixed, 70)}", fontsize=10)
    axes.set_axisbelow(True)
    axes.grid(alpha=0.3)
    if across:
        _draw_lines(axes, series, across)
    else:
        axes.barh(list(series), [points[0] for points in series.values()], height=0.6)
        spare = max(0, 5 - len(series)) / 2  # Keeps a lone bar from filling the panel.
        axes.set_ylim(len(series) - 0.5 + spare, -0.5 - spare)
    axis = axes.yaxis if across else axes.xaxis
    axis.set_label_text(quantity.label)
    axis.set_major_formatter(EngFormatter(unit=quantity.symbol))


def _draw_lines(axes: Axes, series: dict[str, dict[float, float]], across: str) -> None:
    for index, (label, points) in enumerate(series.items()):
        style = ("o-", "s--", "^:")[index // 10 % 3]  # The colours repeat after ten lines.
        xs = sorted(points)
        axes.plot(xs, [points[x] for x in xs], style, label=label, markersize=4)
    xs = sorted({x for points in series.values() for x in points})
    ys = [y for points in series.values() for y in points.values()]
    if 0 < xs[0] * WIDE_SPAN < xs[-1] and len(xs) <= MOST_TICKS:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    if len(xs) <= MOST_TICKS:
        axes.set_xticks(xs, [f"{x:,.10g}" for x in xs])
    if 0 < min(ys) * WIDE_SPAN < max(ys):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_locator(NullLocator())
    elif min(ys) >= 0:
        axes.set_ylim(bottom=0)
    axes.set_xlabel(across)
    if len(series) > 1:
        axes.legend(fontsize=8)
