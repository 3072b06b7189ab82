"""Numbers as text, with no more digits than they deserve."""

_SCALES: dict[str, list[tuple[float, str]]] = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")],
    "bytes": [(2**30, "GB"), (2**20, "MB"), (2**10, "kB"), (1, "B")],
}


def format_value(value: float, unit: str) -> str:
    if unit not in _SCALES:
        return f"{value:,.0f}" if value == round(value) or abs(value) >= 1000 else f"{value:.3g}"
    scales = _SCALES[unit]
    size, symbol = next((scale for scale in scales if abs(value) >= scale[0]), scales[-1])
    scaled = value / size
    return f"{scaled:.0f} {symbol}" if abs(scaled) >= 100 else f"{scaled:.3g} {symbol}"


def format_ratio(ratio: float) -> str:
    """+4.2% and -20% for small changes; 10.8x and 0.081x for large ones."""
    if ratio >= 2:
        return f"{ratio:.3g}x" if ratio < 1000 else f"{ratio:.0f}x"
    if ratio <= 0.5:
        return f"{ratio:.2g}x"
    percent = 100 * (ratio - 1)
    return f"{percent:+.1f}%" if abs(percent) < 10 else f"{percent:+.0f}%"


def format_interval(low: float, high: float) -> str:
    return f"{format_ratio(low)} to {format_ratio(high)}"
