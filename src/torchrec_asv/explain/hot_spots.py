"""Where one target's call spends its time: by line and by operator, adding up to the timed call."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from torchrec_asv.core.explanation_records import Frame
from torchrec_asv.explain.call_tree import Branch
from torchrec_asv.explain.matching import ReadLines
from torchrec_asv.explain.profile_times import calibrated_hook, is_alone, working_seconds
from torchrec_asv.worker.instruments.reports import (
    CountSite,
    OperatorRow,
    Operators,
    Profile,
    outer_name,
)

COLLECTOR, UNPLACED = "the collector", "outside any line"


class Split(Struct):
    """Seconds in Python, in operators, and off the core."""

    python: float = 0
    operators: float = 0
    waiting: float = 0

    @property
    def seconds(self) -> float:
        return self.python + self.operators + self.waiting


class HotLine(Struct, kw_only=True):
    """A line's own time in one call, with the other packages' code that it calls.

    `calls` is how often it runs, and `bytes` what its operators allocate. With no `file`, the
    `text` says what it is.
    """

    file: str
    line: int
    function: str
    text: str
    seconds: float = 0
    split: Split
    calls: float = 0
    bytes: float = 0
    counts: dict[str, int] = {}


class HotOperator(Struct):
    name: str
    seconds: float = 0
    calls: float = 0
    bytes: float = 0


class HotSpots(Struct, kw_only=True):
    """One call, largest first. Its `lines` add up to its `seconds`, and so does its `split`.

    The lines of other threads and ranks run `beside` it, and are in neither sum.
    """

    seconds: float
    split: Split
    lines: list[HotLine]
    beside: list[HotLine]
    operators: list[HotOperator]
    counts: dict[str, int]
    tree: Frame


class _At(NamedTuple):
    is_beside: bool
    file: str
    line: int
    function: str


class _Piece(NamedTuple):
    """The time of one node, with the line and the frame that it counts for."""

    at: _At
    branch: Branch
    working: float
    waiting: float


def hot_spots(
    profiles: Sequence[Profile],
    operators: Operators,
    sites: Sequence[CountSite],
    read: ReadLines,
    seconds: float,
) -> HotSpots:
    """Shares the `seconds` of a call that was timed with no hook out among the profiled lines."""
    root = Branch("one call", calls=[1, 1])
    pieces, runs = _pieces(profiles, root)
    pieces = _scaled(pieces, seconds, all(map(is_alone, profiles)))
    lines = _lines(pieces, runs, read)
    by_position = {(at.file, at.line): at for at in sorted(lines, reverse=True)}
    rows: dict[_At, list[OperatorRow]] = defaultdict(list)
    for row in operators.rows:
        if at := by_position.get((row.file, row.line)):
            rows[at].append(row)
    found: dict[str, HotOperator] = {}
    shares = {at: _give_to_operators(lines[at], own, found) for at, own in rows.items()}
    counts: Counter[str] = Counter()
    for site in sites:
        counts[site.name] += site.amount
        if at := by_position.get((site.file, site.line)):
            lines[at].counts[site.name] = lines[at].counts.get(site.name, 0) + site.amount
    _fill_tree([piece for piece in pieces if not piece.at.is_beside], lines, rows, shares)
    ordered = sorted(lines.items(), key=lambda item: -item[1].seconds)
    own = [line for at, line in ordered if not at.is_beside]
    return HotSpots(
        seconds=seconds,
        split=Split(*(sum(getattr(x.split, p) for x in own) for p in Split.__struct_fields__)),
        lines=own,
        beside=[line for at, line in ordered if at.is_beside],
        operators=sorted(found.values(), key=lambda operator: -operator.seconds),
        counts=dict(counts),
        tree=root.as_tree(),
    )


def _pieces(profiles: Sequence[Profile], root: Branch) -> tuple[list[_Piece], dict[_At, float]]:
    """Returns the mean process's pieces, and how often each line runs."""
    hook, part = calibrated_hook(profiles), 1 / len(profiles)
    pieces: list[_Piece] = []
    # A long statement comes back to its first line, so each way into a line counts apart.
    entries: dict[_At, dict[object, float]] = defaultdict(lambda: defaultdict(float))
    for profile in profiles:
        own: list[_Piece] = []
        for node, working in zip(profile.nodes, working_seconds(profile, hook), strict=True):
            if node.kind == "root":
                at, branch = _At(bool(own), "", 0, UNPLACED), Branch("") if own else root
            else:
                at, branch, *_ = own[node.parent]
            if node.kind == "line":
                at = _At(at.is_beside, node.file, node.line, outer_name(node.name))
                entries[at][node.name, node.entry] += part * node.hits
            elif node.kind == "function" and node.name == node.function[1]:
                branch = branch.child(node.function)
                branch.place = f"{node.file}:{node.line}"
                branch.calls = [branch.calls[0] + part * node.hits] * 2
            own.append(_Piece(at, branch, part * working, part * node.waiting))
        collector, seconds = _At(False, "", 0, COLLECTOR), part * profile.nodes[0].collector
        pieces += [*own, _Piece(collector, root.child(("", COLLECTOR)), seconds, 0)]
    return pieces, {at: max(ways.values()) for at, ways in entries.items()}


def _scaled(pieces: list[_Piece], seconds: float, is_alone: bool) -> list[_Piece]:
    """Fits the call to its real time. A wait for a profiled peer is far too long, and gives way."""
    own = [piece for piece in pieces if not piece.at.is_beside]
    working, waiting = sum(p.working for p in own), sum(p.waiting for p in own)
    if is_alone or not waiting:
        for_work = for_waits = seconds / (working + waiting or 1)
    else:
        for_work = min(1, seconds / (working or 1))
        for_waits = (seconds - for_work * working) / waiting
    # What the others wait for is mostly their next task.
    return [
        p._replace(waiting=0)
        if p.at.is_beside
        else p._replace(working=for_work * p.working, waiting=for_waits * p.waiting)
        for p in pieces
    ]


def _lines(pieces: list[_Piece], runs: dict[_At, float], read: ReadLines) -> dict[_At, HotLine]:
    splits: dict[_At, Split] = defaultdict(Split)
    for at, _, working, waiting in pieces:
        splits[at].python += working
        splits[at].waiting += waiting
    texts = {file: read(file) for file in {at.file for at in splits if at.file}}
    return {
        at: HotLine(
            file=at.file,
            line=at.line,
            function=at.function if at.file else "",
            text="".join(texts[at.file][at.line - 1 : at.line]).strip() if at.file else at.function,
            seconds=split.seconds,
            split=split,
            calls=runs.get(at, 0),
        )
        for at, split in splits.items()
        if split.seconds or runs.get(at)
    }


def _give_to_operators(
    line: HotLine, rows: Sequence[OperatorRow], found: dict[str, HotOperator]
) -> list[float]:
    """Moves time from a line's Python to its operators. Returns each one's share of that work."""
    working = line.split.python
    # Operators are timed in a call of their own, and cannot have taken more than their line.
    whole = max(working, sum(row.seconds for row in rows)) or 1
    shares = [row.seconds / whole for row in rows]
    for row, share in zip(rows, shares, strict=True):
        operator = found.setdefault(row.name, HotOperator(row.name))
        operator.seconds += share * working
        operator.calls += row.calls
        operator.bytes += row.bytes
        line.bytes += row.bytes
    line.split.operators = min(1, sum(shares)) * working
    line.split.python -= line.split.operators
    return shares


def _fill_tree(
    pieces: Sequence[_Piece],
    lines: dict[_At, HotLine],
    rows: dict[_At, list[OperatorRow]],
    shares: dict[_At, list[float]],
) -> None:
    """Gives each frame its time, with the operators as leaves. Both its sides are the same."""

    def add(figures: list[float], amount: float) -> None:
        figures[:] = [figures[0] + amount] * 2

    for at, branch, working, waiting in pieces:
        add(branch.seconds, waiting + working * max(0, 1 - sum(shares.get(at, ()))))
        for row, share in zip(rows.get(at, ()), shares.get(at, ()), strict=True):
            leaf, split = branch.child(("", row.name)), lines[at].split
            add(leaf.seconds, share * working)
            add(leaf.calls, row.calls * working / (split.python + split.operators or 1))
