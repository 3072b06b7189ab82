"""Which line of the base is which line of the head, also after an edit, a rename or a move."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher, get_close_matches
from functools import cache
from typing import Literal, NamedTuple

from torchrec_asv.core.explanation_records import Line
from torchrec_asv.worker.instruments.reports import Function

LEAST_LIKENESS = 0.6
LONGEST_TEXT = 200

# A file and a line in it.
Position = tuple[str, int]
ReadLines = Callable[[str], Sequence[str]]


class Spot(NamedTuple):
    """One line, on either side or on both. With neither, it is outside all code that has lines."""

    base: Position | None
    head: Position | None
    change: Literal["added", "removed", "edited", "none"] = "none"


NOWHERE = Spot(None, None)


class Matching:
    """Pairs the lines of both sides. `run` has each side's that ran, with their functions."""

    def __init__(self, read: Sequence[ReadLines], run: Sequence[dict[Position, Function]]) -> None:
        self._read = [cache(lambda file, r=r: [text.strip() for text in r(file)]) for r in read]
        self._run = run
        self._spots: tuple[dict[Position, Spot], dict[Position, Spot]] = {}, {}
        for file in sorted({file for side in run for file, _ in side}):
            self._match_file(file)
        self._match_moved()
        self._renamed = self._renames()
        self._was = {new: old for old, new in self._renamed.items()}

    def spot(self, side: int, file: str, line: int) -> Spot:
        if not file:
            return NOWHERE
        lone = Spot(None, (file, line), "added") if side else Spot((file, line), None, "removed")
        return self._spots[side].get((file, line), lone)

    def function(self, side: int, function: Function) -> Function:
        """Returns the name that a side's function has on the head."""
        return function if side else self._renamed.get(function, function)

    def function_at(self, spot: Spot) -> Function:
        for side in (1, 0):
            if (position := (spot.base, spot.head)[side]) in self._run[side]:
                return self.function(side, self._run[side][position])
        return "", ""

    def former_name(self, function: Function) -> str:
        file, name = self._was.get(function, (function[0], ""))
        return name if file == function[0] else f"{name} in {file}"

    def line(self, spot: Spot) -> Line:
        """Makes the record of a line, with no figures yet."""
        base, head = (p and self._text(side, p)[:LONGEST_TEXT] for side, p in enumerate(spot[:2]))
        position = spot.head or spot.base
        assert position
        return Line(
            file=position[0],
            line=spot.head and spot.head[1],
            text=str(head if spot.head else base),
            change=spot.change,
            was=str(base) if spot.change == "edited" else "",
        )

    def _text(self, side: int, position: Position) -> str:
        return "".join(self._read[side](position[0])[position[1] - 1 : position[1]])

    def _join(self, base: Position, head: Position) -> None:
        is_same = self._text(0, base) == self._text(1, head)
        spot = Spot(base, head, "none" if is_same else "edited")
        self._spots[0][base] = self._spots[1][head] = spot

    def _match_file(self, file: str) -> None:
        old, new = (read(file) for read in self._read)
        whole = [("equal", 0, len(old) + 1, 0, len(new) + 1)]
        # Python gives a module's first instruction the line 0.
        blocks = (
            whole if old == new else SequenceMatcher(None, ["", *old], ["", *new]).get_opcodes()
        )
        for tag, *ends in blocks:
            base, head = ([(file, n) for n in range(*pair)] for pair in (ends[:2], ends[2:]))
            if tag == "equal":
                for before, after in zip(base, head, strict=True):
                    if before in self._run[0] or after in self._run[1]:
                        self._join(before, after)
            elif tag == "replace":
                self._match_by_text(base, head, LEAST_LIKENESS)

    def _match_moved(self) -> None:
        self._match_by_text(sorted(self._run[0]), sorted(self._run[1]), 1)

    def _match_by_text(
        self, base: Iterable[Position], head: Iterable[Position], likeness: float
    ) -> None:
        """Pairs the lines that ran and are still free: first by equal text, then the closest."""
        free: dict[str, list[Position]] = defaultdict(list)
        for position in head:
            if position in self._run[1] and position not in self._spots[1]:
                free[self._text(1, position)].append(position)
        waiting = [p for p in base if p in self._run[0] and p not in self._spots[0]]
        for position in sorted(waiting, key=lambda p: self._text(0, p) not in free):
            text = self._text(0, position)
            if text not in free and likeness < 1:
                text = "".join(get_close_matches(text, free, 1, likeness))
            if text in free:
                self._join(position, free[text].pop(0))
                if not free[text]:
                    del free[text]

    def _renames(self) -> dict[Function, Function]:
        """Maps each function that only the base runs to the new one with most of its lines."""
        on_base, on_head = (Counter(side.values()) for side in self._run)
        shared = Counter(
            (old, new)
            for position, old in self._run[0].items()
            if (head := self.spot(0, *position).head) and (new := self._run[1].get(head))
            if old not in on_head and new not in on_base
        )
        return {old: new for (old, new), lines in shared.items() if 2 * lines > on_base[old]}
