"""From both sides' profiles to the causes of a change in time, which add up to it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import isclose
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace as with_fields

from torchrec_asv.code.outline import outline
from torchrec_asv.code.walker import ReadFile
from torchrec_asv.core.explanation_records import Cause, Explanation, Line
from torchrec_asv.explain.call_tree import merged_tree
from torchrec_asv.explain.causes import (
    BASE,
    HEAD,
    LEAST_OF_CHANGE,
    Measured,
    larger_side,
    shifted,
    short,
)
from torchrec_asv.explain.explanation_text import CAUSE_NAMES
from torchrec_asv.explain.impact import Footprint, footprint_of
from torchrec_asv.explain.line_costs import OWN, Kind, LineCosts
from torchrec_asv.explain.matching import NOWHERE, Matching, ReadLines, Spot
from torchrec_asv.explain.profile_times import PYTHON_PART, calibrated_hook, is_alone, own_seconds
from torchrec_asv.project import Project
from torchrec_asv.worker.instruments.reports import HookCosts, Operators, Profile, outer_name

LINES_KEPT = 8
# What a plain line of Python takes is known only roughly. In this range, the measurement decides.
PYTHON_PARTS = sorted(PYTHON_PART * np.geomspace(0.25, 3, 30), key=lambda p: abs(p - PYTHON_PART))
# What a line that does the same work must amount to of the change, in one pair of processes.
LEAST_UNCHANGED_PART = 0.25
# A line's change is its operators' if they show this much of it.
OPERATORS_PART = 0.4
OPERATOR_NOISE = 0.25
# Gains and losses that leave less than this of each other are work that has moved.
LEAST_NET_PART = 0.2


class _Key(NamedTuple):
    kind: Any
    file: str
    name: str


@dataclass(frozen=True)
class _Shift:
    """The seconds that a line has gained. It is `direct` if its code or its work differs."""

    spot: Spot
    kind: Kind
    is_direct: bool
    gain: float


def explain_time(
    profiles: Sequence[Sequence[Profile]],
    operators: Sequence[Operators],
    read: Sequence[ReadLines],
    measured: Measured,
    is_edited: Callable[[str, str], bool],
    project: Project,
) -> tuple[Explanation, Footprint]:
    """Finds the causes of a change in time, and its footprint. Each sequence is (base, head)."""
    run = [
        {
            (row.file, row.line): (row.file, outer_name(row.function))
            for row in rows.rows
            if row.file
        }
        | {(n.file, n.line): n.function for p in side for n in p.nodes if n.kind == "line"}
        for side, rows in zip(profiles, operators, strict=True)
    ]
    # The faster side is the less likely to have rare slow calls, which only some turns would meet.
    hook = calibrated_hook(profiles[HEAD if measured.gain < 0 else BASE])
    costs = LineCosts(profiles, operators, Matching(read, run), hook)
    scale = _scale(profiles, hook, measured)
    shifts = _shifts(costs, measured, scale, project)
    grouped: dict[_Key, list[tuple[_Shift, Spot, float]]] = defaultdict(list)
    for shift in shifts:
        for key, part in _owners(shift, costs, scale):
            for blamed, share in _blamed(shift, costs):
                # An edited line is one cause, whatever Python it calls.
                is_edit = key.kind == "function" and blamed.change != "none"
                owner = _Key("function", *costs.matching.function_at(blamed)) if is_edit else key
                grouped[owner].append((shift, blamed, float(shift.gain * part * share)))
    builder = _CauseBuilder(costs, scale, min(measured.values), is_edited)
    nets = {key: _net([gain for *_, gain in parts]) for key, parts in grouped.items()}
    # A wait on a line that is as it was is the result of another cause, if there is one.
    own = {
        key: _net([gain for shift, _, gain in parts if shift.is_direct or shift.kind != "waiting"])
        for key, parts in grouped.items()
    }
    kept = measured.worth_showing(nets, own)
    by_spot: dict[Spot, float] = defaultdict(float)
    by_blamed: dict[Spot, float] = defaultdict(float)
    for shift, blamed, gain in (part for key in kept for part in grouped[key]):
        by_spot[shift.spot] += gain
        by_blamed[blamed] += gain
    explanation = Explanation(
        causes=[builder.cause(key, grouped[key]) for key in kept],
        tree=merged_tree(profiles, costs.matching, hook, scale, by_spot),
        measured=measured.values,
    )
    side = larger_side(measured.gain)
    return explanation, footprint_of(
        profiles[side][0], side, costs.matching, hook, scale, by_blamed, project
    )


def _scale(profiles: Sequence[Sequence[Profile]], hook: HookCosts, measured: Measured) -> float:
    """Gives the factor from the profiles' seconds to the measured ones."""
    every, pairs = [profile for side in profiles for profile in side], len(profiles[0])
    profiled = sum(max(p.plain, sum(own_seconds(p, hook))) for p in every) / pairs
    scale = sum(measured.values) / (profiled or 1)
    if all(map(is_alone, every)):
        return scale
    # A wait for a thread grows with the machine's load, which must not shrink that thread's work.
    working = sum(node.busy + node.faults for p in every for node in p.nodes) / pairs
    return max(scale, min(1, sum(measured.values) / (working or 1)))


def _shifts(costs: LineCosts, measured: Measured, scale: float, project: Project) -> list[_Shift]:
    """Shares out the change. Lines that do the same work get only what the others leave."""

    def gain(spot: Spot, kind: Kind, python_part: float = PYTHON_PART) -> float:
        return scale * float(np.diff(costs.lines[spot].seconds(kind, python_part))[0])

    found = [_Shift(*what, gain(*what[:2])) for what in costs.standing_out()]
    found = [shift for shift in found if abs(shift.gain) > measured.least / 20]
    direct = [shift for shift in found if shift.is_direct]
    rest, others = measured.gain - sum(shift.gain for shift in direct), []
    least = max(measured.least, LEAST_UNCHANGED_PART / costs.pairs * abs(measured.gain))
    for shift in sorted(found, key=lambda shift: _most_telling_first(shift, project)):
        if shift.is_direct or abs(shift.gain) < least or not measured.is_sure:
            continue
        if shift.gain * measured.gain > 0 and rest * np.sign(shift.gain) > least:
            others.append(replace(shift, gain=min(shift.gain, rest, key=abs)))
            rest -= others[-1].gain
    wanted = measured.gain - sum(shift.gain for shift in others)
    fits = ([replace(s, gain=gain(s.spot, s.kind, p)) for s in direct] for p in PYTHON_PARTS)
    return min(fits, key=lambda fit: abs(wanted - sum(shift.gain for shift in fit))) + others


def _most_telling_first(shift: _Shift, project: Project) -> tuple[bool, bool, float]:
    """Sorts work before waits, and a wait of TorchRec's before the suite's wait for that."""
    is_wait, file = shift.kind == "waiting", (shift.spot.head or ("", 0))[0]
    return is_wait, is_wait and not project.has_file(file), -abs(shift.gain)


def _owners(shift: _Shift, costs: LineCosts, scale: float) -> Iterator[tuple[_Key, float]]:
    """Yields the causes that a line's change belongs to, each with its part."""
    cost, sign = costs.lines[shift.spot], np.sign(shift.gain)
    if shift.kind != "busy":
        yield _Key(shift.kind, "", CAUSE_NAMES[shift.kind]), 1
        return
    parts = {
        _Key("operator", "", name): sign * (seconds[1] - seconds[0])
        for name, (calls, seconds, _) in cost.operators.items()
        if calls[0] != calls[1] or not isclose(*seconds, rel_tol=OPERATOR_NOISE)
    }
    if scale * sum(parts.values()) < OPERATORS_PART * abs(shift.gain):
        own = _Key("function", *costs.matching.function_at(shift.spot))
        parts = {
            own if part == OWN else _Key("function", *part): sign * (seconds[1] - seconds[0])
            for part, seconds in cost.parts().items()
        }
        parts = parts if max(parts.values(), default=0) > 0 else {own: 1}
    total = sum(part for part in parts.values() if part > 0)
    yield from ((key, part / total) for key, part in parts.items() if part > 0)


def _blamed(shift: _Shift, costs: LineCosts) -> Iterator[tuple[Spot, float]]:
    """Yields the lines to blame for a shift, each with its part.

    A line that is as it was, and only runs more or less often, leads to the edit above it.
    """
    callers = costs.lines[shift.spot].callers
    more = {spot: np.sign(shift.gain) * (head - base) for spot, (base, head) in callers.items()}
    if shift.spot.change != "none" or not shift.is_direct or sum(more.values()) <= 0:
        yield shift.spot, 1
        return
    total = sum(runs for runs in more.values() if runs > 0)
    for spot, runs in more.items():
        if runs > 0:
            yield shift.spot if spot == NOWHERE else spot, runs / total


def _net(gains: Sequence[float]) -> float:
    gained, lost = sum(g for g in gains if g > 0), -sum(g for g in gains if g < 0)
    return gained - lost if abs(gained - lost) > LEAST_NET_PART * min(gained, lost) else 0


@dataclass
class _CauseBuilder:
    """Makes causes out of shifts.

    No time starts above the `whole` call's, though a wait for a profiled peer seems to.
    """

    costs: LineCosts
    scale: float
    whole: float
    is_edited: Callable[[str, str], bool]

    def cause(self, key: _Key, parts: Sequence[tuple[_Shift, Spot, float]]) -> Cause:
        gains: dict[Spot, float] = defaultdict(float)
        for _, spot, gain in parts:
            gains[spot] += gain
        totals = sum(self._figures(key, spot) for spot in self.costs.lines) + np.zeros((3, 2))
        function, is_function = (key.file, key.name), key.kind == "function"
        least = LEAST_OF_CHANGE * max(map(abs, gains.values()))
        telling = (spot for spot, gain in gains.items() if spot != NOWHERE and abs(gain) >= least)
        spots = sorted(telling, key=lambda spot: -abs(gains[spot]))
        return Cause(
            kind=key.kind,
            name=key.name,
            file=key.file,
            line=self.costs.starts.get(function, 0),
            calls=short(self.costs.calls[function] if is_function else totals[0]),
            seconds=shifted([*totals[1], self.whole], sum(gains.values())),
            bytes=short(totals[2]),
            edited=is_function and self.is_edited(*function),
            was=self.costs.matching.former_name(function),
            lines=[self._line(key, spot, gains[spot]) for spot in spots[:LINES_KEPT]],
        )

    def _line(self, key: _Key, spot: Spot, gain: float) -> Line:
        calls, seconds, made = self._figures(key, spot)
        calls = calls if calls.any() else self.costs.lines[spot].runs
        figures = {
            "calls": short(calls),
            "seconds": shifted([*seconds, self.whole], gain),
            "bytes": short(made),
        }
        return with_fields(self.costs.matching.line(spot), **figures)

    def _figures(self, key: _Key, spot: Spot) -> np.ndarray:
        """Returns the calls, seconds and bytes that a cause has at a line, as profiled."""
        cost, figures = self.costs.lines[spot], np.zeros((3, 2))
        if key.kind == "operator":
            figures += cost.operators.get(key.name, 0)
        elif key.kind != "function":
            figures[1] = cost.seconds(key.kind)
        elif (
            part := OWN if self.costs.matching.function_at(spot) == key[1:] else key[1:]
        ) in cost.busy:
            figures[1] = cost.parts()[part]
        return figures * [[1], [self.scale], [1]]


def edited_between(base: ReadFile, head: ReadFile) -> Callable[[str, str], bool]:
    """Tells whether a function's definition differs, beyond comments and formatting."""

    def definition(source: bytes | None, qualified_name: str) -> list[str]:
        file = outline(source or b"")
        top, _, rest = qualified_name.partition(".")
        member = rest.partition(".")[0]
        methods = [d for found in file.classes.get(top, []) for d in found.methods.get(member, [])]
        return [item.text for item in file.definitions.get(top, []) + methods]

    def is_edited(path: str, name: str) -> bool:
        old, new = base(path), head(path)
        return old != new and definition(old, name) != definition(new, name)

    return is_edited
