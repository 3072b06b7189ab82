"""Where a call spends its time, line by line."""

import mmap
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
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
from torchrec_asv.worker.runtime import roots
from torchrec_asv.worker.runtime.clocks import usage, work_clock
from torchrec_asv.worker.runtime.shared_log import run_in_new_interpreters

LONGEST_REHEARSAL_SECONDS = 0.1

_IN_A_NEW_INTERPRETER = """\
from torchrec_asv.worker.instruments.line_timer import LineTimer

timer = LineTimer({folder!a})
timer.follow_others()
"""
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
        self._folder = self._cleanup.enter_context(roots.temporary_folder())
        self._timer = LineTimer(self._folder)
        program = _IN_A_NEW_INTERPRETER.format(folder=self._folder)
        program += "" if self._subject.is_raw else "timer.follow_this_process()"
        run_in_new_interpreters(Path(self._folder), self._subject.roots_as_program() + program)
        self._timer.follow_others()
        self._number, seconds_per_call = timing.start(fresh)
        if 0 < seconds_per_call < LONGEST_REHEARSAL_SECONDS:
            self._call(adds_up=False)

    def run(self, seconds: float) -> dict[str, Any]:
        """Calls with and without the hook take turns, which shows what the hook costs."""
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
            nodes, files = _nodes(self._timer, Path(self._folder), calls)
        usual = median(plain) if plain else 0
        return {
            "nodes": nodes,
            "files": files,
            "calls": calls,
            "plain": usual,
            "hook": _hook_costs(),
        }

    def _call(self, adds_up: bool = True) -> None:
        if self._fresh:
            self._subject.set_up()
        if self._subject.is_raw:
            timer = "__import__('sitecustomize').timer"
            self._subject.run_raw(f"{timer}.start()", f"{timer}.stop()")
        else:
            self._subject.observe(partial(_timed, self._timer, adds_up=adds_up))


_session: list[_Session] = []


def start(fresh: bool) -> bool:
    """Whether a rival for the core would stretch the plain calls, as it does those that wait."""
    _session[:] = [_Session(fresh)]
    return not (current().runs_apart or timing.is_own_work())


def run(seconds: float) -> dict[str, Any]:
    """The fields of a `Profile`."""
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


def _nodes(timer: LineTimer, folder: Path, calls: int) -> tuple[list[Any], dict[str, str]]:
    """Those of all processes, parents first, and the paths of the files that have lines."""
    by_process, files, show = defaultdict(list), {}, cache(roots.shown)
    for process, *row in timer.log.in_order():
        by_process[process].append(row)
    places: list[Any] = [
        (-1, "root", "one call", "", 0, 0),
        (0, "root", "other threads and ranks", "", 0, 0),
    ]
    tables = [np.zeros((2, FIELDS))]
    for process, rows in by_process.items():
        count = FIELDS + max(row[0] for row in rows)
        figures = np.fromfile(folder / process, count=count).reshape(-1, FIELDS) / calls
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
    return [(*place, *row) for place, row in zip(places, columns, strict=True)], files


def _fault_seconds() -> float:
    """What it takes to map a page, and to give it back."""
    clock, faults = work_clock(), usage().ru_minflt
    started = clock()
    with mmap.mmap(-1, 2**20, mmap.MAP_PRIVATE) as block:
        block[:: mmap.PAGESIZE] = bytes(2**20 // mmap.PAGESIZE)
    return (clock() - started) / max(1, usage().ru_minflt - faults)


def _hook_costs() -> list[float]:
    """The seconds that the hook leaves in a line, a call, and a call inside other code."""
    ours: dict[str, Any] = {}
    foreign: dict[str, Any] = {}
    exec(compile(_LOOPS, "ours", "exec"), ours)
    exec(compile(_LOOPS, "foreign", "exec"), foreign)
    exec(compile("def nested(): calls()", "ours", "exec"), foreign)
    with roots.temporary_folder() as folder:
        timer, clock = LineTimer(folder, "ours".__eq__), work_clock()

        def added(loop: Callable[[], None]) -> float:
            started = clock()
            loop()
            plain, before = clock() - started, sum(timer.figures[BUSY : 100 * FIELDS : FIELDS])
            _timed(timer, loop)
            return (sum(timer.figures[BUSY : 100 * FIELDS : FIELDS]) - before - plain) / 200

        loops = ours["lines"], ours["calls"], foreign["nested"]
        line, call, nested = (median(added(loop) for _ in range(5)) for loop in loops)
    # Each of those calls also runs a line, and so does a fifth of a turn of their loop.
    return [line, max(line, call - 1.2 * line), nested]
