"""A profile as sentences and tables, for the terminal and for its page."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchrec_asv.core.console import plural
from torchrec_asv.core.numbers import format_value
from torchrec_asv.core.records import COUNT_UNITS
from torchrec_asv.explain.hot_spots import HotLine, HotSpots

# The counts that get a column where any line has them.
COUNT_TITLES = {
    "host_reads": "Host reads",
    "collective_calls": "Collectives",
    "collective_bytes": "Sent",
}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def summary_of(found: HotSpots) -> list[str]:
    split, whole = found.split, found.seconds
    parts = {"Python": split.python, "operators": split.operators, "waiting": split.waiting}
    shares = ", ".join(f"{name} {_time(part)} ({part / whole:.0%})" for name, part in parts.items())
    sentences = [f"One call takes {_time(whole)}: {shares}."]
    most = f"{split.python / whole:.0%}"
    sentences.append(f"With the same operators, an edit of the Python can save {most} at most.")
    if counts := [f"{n} {_count(found.counts[n], n)}" for n in COUNT_TITLES if found.counts.get(n)]:
        sentences.append(f"Counts: {', '.join(counts)}.")
    return sentences


def tables_of(found: HotSpots, top: int) -> Iterator[Table]:
    yield _line_table("Lines", found.lines, found.seconds, top)
    if found.beside:
        title = "Lines of other threads and ranks, which run beside the call"
        yield _line_table(title, found.beside, found.seconds, top)
    if operators := found.operators:
        rows = [
            [*_figures(item.seconds, found.seconds, item.calls, item.bytes), item.name]
            for item in operators[:top]
        ]
        rows += _rest([item.seconds for item in operators[top:]], found.seconds, "operator", 5)
        yield Table("Operators", ["Time", "Share", "Calls", "Bytes", "Operator"], rows)


def _line_table(title: str, lines: Sequence[HotLine], whole: float, top: int) -> Table:
    counted = [name for name in COUNT_TITLES if any(line.counts.get(name) for line in lines)]
    # A host read is cheap here and dear on a GPU, so its line is shown whatever its time.
    quick = [line for line in lines[top:] if any(map(line.counts.get, counted))][:top]
    rows = [
        [
            *_figures(line.seconds, whole, line.calls, line.bytes),
            _time(line.split.operators) if line.split.operators else "",
            *(_count(line.counts.get(name, 0), name) for name in counted),
            f"{line.file}:{line.line}" if line.file else "",
            line.text,
        ]
        for line in [*lines[:top], *quick]
    ]
    header = ["Time", "Share", "Calls", "Bytes", "In operators"]
    header += [*(COUNT_TITLES[name] for name in counted), "Place", "Line"]
    rest = [line.seconds for line in lines[top:] if line not in quick]
    return Table(title, header, rows + _rest(rest, whole, "line", len(header)))


def _rest(seconds: Sequence[float], whole: float, noun: str, columns: int) -> list[list[str]]:
    figures = _figures(sum(seconds), whole, 0, 0)
    row = [*figures, *[""] * (columns - len(figures) - 1), plural(len(seconds), f"other {noun}")]
    return [row] if seconds else []


def _figures(seconds: float, whole: float, calls: float, size: float) -> list[str]:
    amounts = [
        format_value(calls, "") if calls else "",
        format_value(size, "bytes") if size else "",
    ]
    return [_time(seconds), f"{seconds / whole:.1%}", *amounts]


def _count(amount: int, name: str) -> str:
    units = dict[str, str](COUNT_UNITS.items())
    return format_value(amount, units[name]) if amount else ""


def _time(seconds: float) -> str:
    return format_value(seconds, "seconds") if seconds else "0 s"
