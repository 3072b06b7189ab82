"""Numbers as text, with no more digits than they deserve."""

from torchrec_asv.core.finding_records import Change

_SCALES: dict[str, list[tuple[float, str]]] = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")],
    # Decimal, as in asv's tables.
    "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}
_FAILURES = {"failed": "failure", "needs_stack": "stack error", "skipped": "skip"}


def format_value(value: float, unit: str) -> str:
    if unit not in _SCALES:
        return f"{value:,.0f}" if value == round(value) or abs(value) >= 1000 else f"{value:.3g}"
    scales = _SCALES[unit]
    # What would round up to 1000 takes the next unit.
    size, symbol = next((s for s in scales if abs(value) >= 0.9995 * s[0]), scales[-1])
    scaled = value / size
    return f"{scaled:.0f} {symbol}" if abs(scaled) >= 100 else f"{scaled:.3g} {symbol}"


def format_difference(pair: tuple[float, float], unit: str) -> str:
    gained = pair[1] - pair[0]
    return f"{'+' if gained > 0 else ''}{format_value(gained, unit)}" if gained else ""


def format_from_to(pair: tuple[float, float], unit: str) -> str:
    before, after = (format_value(value, unit) for value in pair)
    return before if pair[0] == pair[1] else f"{before} -> {after}"


def format_ratio(ratio: float) -> str:
    """Writes a small change as +4.2% or -20%, and a large one as 10.8x or 0.081x."""
    return _as_percent(ratio) if 0.5 < ratio < 2 else _as_factor(ratio)


def format_interval(low: float, high: float) -> str:
    style = _as_percent if low > 0.5 and high < 2 else _as_factor
    return f"{style(low)} to {style(high)}"


def _as_factor(ratio: float) -> str:
    digits = 3 if ratio > 0.5 else 2
    return f"{ratio:.{digits}g}x" if ratio < 999 else f"{ratio:.0f}x"


def _as_percent(ratio: float) -> str:
    percent = 100 * (ratio - 1)
    if abs(percent) < 0.05:
        return "0.0%"
    return f"{percent:+.1f}%" if abs(percent) < 9.95 else f"{percent:+.0f}%"


def format_size(change: Change) -> str:
    """Writes a change's ratio or, where it has none, its two values or its failure."""
    if change.is_failure:
        return _FAILURES[change.status]
    if change.ratio:
        return format_ratio(change.ratio)
    assert change.values
    return format_from_to(change.values, change.unit)


def format_certainty(change: Change) -> str:
    if change.is_failure:
        return "no longer runs"
    return format_interval(change.low, change.high) if change.low and change.high else "no ratio"
