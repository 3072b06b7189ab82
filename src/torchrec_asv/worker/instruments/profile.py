"""Where a call spends its time, line by line."""

import mmap
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from statistics import median
from typing import Any

import numpy as np

from torchrec_asv.worker.cases.subject import ON_CUDA, Call, current, synchronize
from torchrec_asv.worker.instruments import timing
from torchrec_asv.worker.instruments.line_timer import (
    BUSY,
    CALL,
    COLLECTOR,
    FAULTS,
    FIELDS,
    HITS,
    NESTED,
    OTHERS,
    WAITING,
    LineTimer,
)
from torchrec_asv.worker.instruments.reports import Files, HookCosts, Node, Profile
from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.clocks import usage, work_clock
from torchrec_asv.worker.runtime.instrument import INSTRUMENT_THERE, watching

LONGEST_REHEARSAL_SECONDS = 0.1

_LOOPS = """\
def lines():
    for _ in range(40):
        a = _
        a = _
        a = _
        a = _

def nothing(): pass

def calls():
    for _ in range(40): nothing(); nothing(); nothing(); nothing(); nothing()
"""


class _Session:
    def __init__(self, fresh: bool) -> None:
        self._fresh, self._subject, self._cleanup = fresh, current(), ExitStack()
        self._timer = self._cleanup.enter_context(
            watching(
                LineTimer, self._subject.is_raw, roots_program=self._subject.roots_as_program()
            )
        )
        self._number, seconds_per_call = timing.start(fresh)
        if 0 < seconds_per_call < LONGEST_REHEARSAL_SECONDS:
            self._call(adds_up=False)

    def run(self, seconds: float) -> Profile:
        """Makes calls with and without the hook in turns, which shows what the hook costs."""
        subject, plain, calls = self._subject, [], 0
        deadline = time.monotonic() + seconds
        while not calls or time.monotonic() < deadline:
            if not subject.runs_apart:
                plain.append(timing.take_slice()[0])
            for _ in range(self._number):
                self._call()
            calls += self._number
        timing.check_last_call()
        with self._cleanup:
            nodes, files = _nodes(self._timer, calls)
        return Profile(nodes, files, calls, median(plain) if plain else 0, _hook_costs())

    def _call(self, adds_up: bool = True) -> None:
        if self._fresh:
            self._subject.set_up()
        if self._subject.is_raw:
            self._subject.run_raw(f"{INSTRUMENT_THERE}.start()", f"{INSTRUMENT_THERE}.stop()")
        else:
            self._subject.observe(partial(_timed, self._timer, adds_up=adds_up))


_session: list[_Session] = []


def start(fresh: bool) -> bool:
    """Gets ready to `run`, and says whether a rival for the core would stretch the plain calls."""
    _session[:] = [_Session(fresh)]
    return not (current().runs_apart or timing.is_own_work())


def run(seconds: float) -> Profile:
    return _session[0].run(seconds)


def _timed(timer: LineTimer, call: Call, adds_up: bool = True) -> None:
    timer.start(adds_up)
    try:
        call()
    finally:
        timer.stop()
    if ON_CUDA and adds_up:
        started = time.perf_counter()
        synchronize()
        timer.add_wait(time.perf_counter() - started)


def _nodes(timer: LineTimer, calls: int) -> tuple[list[Node], Files]:
    """Returns the nodes of all processes, parents first, and the files that have lines."""
    files, show = {}, cache(roots.shown)
    places: list[Any] = [
        (-1, "root", "one call", "", 0, 0),
        (0, "root", "other threads and ranks", "", 0, 0),
    ]
    tables = [np.zeros((2, FIELDS))]
    for figures_file, rows in timer.report().items():
        count = FIELDS + max(row[0] for row in rows)
        figures = np.fromfile(figures_file, count=count).reshape(-1, FIELDS) / calls
        index = {CALL: 0, OTHERS: 1}
        for slot, parent, kind, name, path, line, entry in rows:
            file = show(path)
            if kind == "line":
                files[file] = path
            index[slot] = len(places)
            places.append((index[parent], kind, name, file, line, entry))
        tables[0][0, [WAITING, COLLECTOR]] += figures[0, [WAITING, COLLECTOR]]
        tables.append(figures[[row[0] // FIELDS for row in rows]])
    table = np.concatenate(tables)
    table[:, FAULTS] = np.minimum(table[:, FAULTS] * _fault_seconds(), table[:, BUSY])
    table[:, BUSY] -= table[:, FAULTS]
    columns = table[:, [HITS, NESTED, BUSY, WAITING, FAULTS, COLLECTOR]].tolist()
    return [Node(*place, *row) for place, row in zip(places, columns, strict=True)], files


def _fault_seconds() -> float:
    """Measures what it takes to map a page, and to give it back."""
    clock, faults = work_clock(), usage().ru_minflt
    started = clock()
    with mmap.mmap(-1, 2**20, mmap.MAP_PRIVATE) as block:
        block[:: mmap.PAGESIZE] = bytes(2**20 // mmap.PAGESIZE)
    return (clock() - started) / max(1, usage().ru_minflt - faults)


def _hook_costs() -> HookCosts:
    """Times loops that do next to nothing, with and without the hook."""
    ours: dict[str, Any] = {}
    foreign: dict[str, Any] = {}
    exec(compile(_LOOPS, "ours", "exec"), ours)
    exec(compile(_LOOPS, "foreign", "exec"), foreign)
    exec(compile("def nested(): calls()", "ours", "exec"), foreign)
    with roots.temporary_folder() as folder:
        timer, clock = LineTimer(folder, is_ours="ours".__eq__), work_clock()

        def added(loop: Callable[[], None]) -> float:
            started = clock()
            loop()
            plain, before = clock() - started, sum(timer.figures[BUSY : 100 * FIELDS : FIELDS])
            _timed(timer, loop)
            return (sum(timer.figures[BUSY : 100 * FIELDS : FIELDS]) - before - plain) / 200

        loops = ours["lines"], ours["calls"], foreign["nested"]
        line, call, nested = (median(added(loop) for _ in range(5)) for loop in loops)
    # Each of those calls also runs a line, and so does a fifth of a turn of their loop.
    return HookCosts(line, max(line, call - 1.2 * line), nested)
