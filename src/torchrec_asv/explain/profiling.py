"""The jobs that look inside a case for why two targets differ."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import decode_source
from pathlib import Path
from typing import ParamSpec, TypeVar

from torchrec_asv.compare.counting import all_counts, count_sites, is_fresh
from torchrec_asv.compare.timed_pairs import long_run_seconds
from torchrec_asv.core.explanation_records import Explanation, Habits
from torchrec_asv.core.records import HOOKED_COUNT_UNITS, Case
from torchrec_asv.core.timings import spending
from torchrec_asv.explain.breakdown import Calls, habits_of
from torchrec_asv.explain.causes import Measured
from torchrec_asv.explain.hot_spots import HotSpots, hot_spots
from torchrec_asv.explain.impact import Footprint
from torchrec_asv.explain.matching import ReadLines
from torchrec_asv.explain.memory_causes import explain_memory
from torchrec_asv.explain.time_causes import edited_between, explain_time
from torchrec_asv.pool import remote
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.worker.instruments.reports import Allocations, CountSite, Operators, Profile
from torchrec_asv.worker.runtime.long_job import calls_to_follow

# Each pair of processes runs for this long. No pair starts that would end after the limit.
RUN_SECONDS, LIMIT_SECONDS = 0.3, 2.5
MOST_PAIRS = 4
# Twice the calls of a long job, with room for the rare ones.
RARE_RUNS = 2.5
# The timeout is for one call without a hook.
HOOK_SLOWDOWN = 20

Targets = tuple[Target, Target]
P = ParamSpec("P")
T = TypeVar("T")


@spending("explaining")
def why_slower(
    lane: Lane, case: Case, targets: Targets, measured: Measured
) -> tuple[Explanation, Footprint] | None:
    """Explains a change in time, either way. Returns None if the case breaks under the hook."""
    try:
        fresh = any(is_fresh(lane, case, target) for target in targets)
        profiles = _profile_pairs(lane, case, targets, fresh)
    except CaseError:
        return None
    operators = _operators(lane, case, targets, fresh)
    read, is_edited = _sources(
        lane, targets, (part for side in profiles for part in side), operators
    )
    explained, footprint = explain_time(
        profiles, operators, read, measured, is_edited, lane.options.project
    )
    return _with_counts(explained, lane, case, targets), footprint


@spending("explaining")
def where_time_goes(lane: Lane, case: Case, target: Target, seconds: float) -> HotSpots:
    """Profiles a case on one target, whose call takes these `seconds` with no hook."""
    fresh = is_fresh(lane, case, target)
    (profiles,) = _profile_pairs(lane, case, [target], fresh)
    (operators,) = _operators(lane, case, [target], fresh)
    sites: list[CountSite] = []
    with suppress(CaseError):
        sites = count_sites(lane, case, target)
    (read, _), _ = _sources(lane, (target, target), profiles)
    return hot_spots(profiles, operators, sites, read, seconds)


def _operators(lane: Lane, case: Case, targets: Sequence[Target], fresh: bool) -> list[Operators]:
    # Compiled code may refuse to show its operators. Their time then stays with its lines.
    with suppress(CaseError):
        if not case.benchmark.is_raw:
            found = _on_each(lane, case, targets, remote.operators.by_line, fresh=fresh)
            return remote.received(found, list[Operators])
    return [Operators([], {})] * len(targets)


@spending("explaining")
def why_larger(
    lane: Lane, case: Case, targets: Targets, measured: Measured, is_leak: bool
) -> Explanation | None:
    """Explains a change, either way, in a peak of memory or in what each call leaves behind."""
    try:
        if is_leak:
            fresh = any(is_fresh(lane, case, target) for target in targets)
            found = _on_each(lane, case, targets, remote.operators.leaked, fresh=fresh)
        else:
            found = _on_each(lane, case, targets, remote.operators.at_peak)
    except CaseError:
        return None
    sides = remote.received(found, list[Allocations])
    read, is_edited = _sources(lane, targets, sides)
    return _with_counts(explain_memory(sides, read, measured, is_edited), lane, case, targets)


@spending("explaining")
def profile_job(lane: Lane, case: Case, target: Target, fresh: bool = False) -> Profile | None:
    """Profiles a case on one target. Returns None if that target cannot run it."""
    with suppress(CaseError), lane.bare_worker(target, case) as worker:
        worker.call(remote.subject.select, **lane.naming(target, case))
        worker.call(remote.profile.start, fresh=fresh)
        return remote.received(worker.call(remote.profile.run, seconds=RUN_SECONDS / 2), Profile)
    return None


def _profile_pairs(
    lane: Lane, case: Case, targets: Sequence[Target], fresh: bool
) -> list[list[Profile]]:
    """Profiles each side's processes. Where they can, both run at once, under the same load."""
    takes_turns = case.benchmark.needs_every_core or targets[0].stack.device == "cuda"
    pairs: list[list[Profile]] = []
    started = time.monotonic()
    while len(pairs) < MOST_PAIRS:
        starting = time.monotonic()
        with ExitStack() as stack:
            workers = [stack.enter_context(lane.worker(target, case)) for target in targets]
            for worker in workers:
                worker.timeout *= HOOK_SLOWDOWN
                takes_turns |= worker.call(remote.profile.start, fresh=fresh)
            # A pair that is dear to start runs for longer.
            seconds = min(max(RUN_SECONDS, (time.monotonic() - starting) / 2), LIMIT_SECONDS / 2)
            if takes_turns:
                found = [worker.call(remote.profile.run, seconds=seconds / 2) for worker in workers]
            else:
                replies = [worker.begin(remote.profile.run, seconds=seconds) for worker in workers]
                found = [reply() for reply in replies]
        pairs.append(remote.received(found, list[Profile]))
        if (time.monotonic() - started) * (1 + 1 / len(pairs)) > LIMIT_SECONDS:
            break
    return [list(side) for side in zip(*pairs, strict=True)]


def _on_each(
    lane: Lane,
    case: Case,
    targets: Sequence[Target],
    operation: Callable[P, T],
    *positional: P.args,
    **named: P.kwargs,
) -> list[T]:
    def on(target: Target) -> T:
        with lane.worker(target, case) as worker:
            worker.timeout *= HOOK_SLOWDOWN
            return worker.call(operation, *positional, **named)

    return list(map(on, targets))


def _with_counts(explained: Explanation, lane: Lane, case: Case, targets: Targets) -> Explanation:
    with suppress(CaseError):
        base, head = (all_counts(lane, case, target) for target in targets)
        pairs = {name: (base[name], head[name]) for name in base}
        explained.counts = {n: p for n, p in pairs.items() if any(p) or n not in HOOKED_COUNT_UNITS}
    return explained


def _sources(
    lane: Lane, targets: Targets, *reports: Iterable[Profile | Operators | Allocations]
) -> tuple[Sequence[ReadLines], Callable[[str, str], bool]]:
    """Returns a reader of each side's files, and a test of whether a function was edited."""
    paths = {file: path for group in reports for part in group for file, path in part.files.items()}
    trees = list(map(lane.tree, targets))

    def read(tree: Path, file: str) -> bytes | None:
        is_under_test = any((side / file).is_file() for side in trees)
        path = tree / (file if is_under_test else paths.get(file, ""))
        return path.read_bytes() if path.is_file() else None

    def lines(tree: Path, file: str) -> list[str]:
        return decode_source(read(tree, file) or b"").split("\n")

    return [partial(lines, t) for t in trees], edited_between(*(partial(read, t) for t in trees))


@spending("explaining")
def read_habits(
    lane: Lane, case: Case, base: Target, head: Target, is_uneven: bool
) -> tuple[Habits, Habits] | None:
    """Reads each side's habits from a long run, in which every call is timed by itself.

    Where the mean `is_uneven`, the run is long enough for a rare call to come twice.
    """

    def on(target: Target) -> Habits:
        with lane.worker(target, case) as worker:
            _, seconds_per_call = worker.call(remote.timing.start, fresh=fresh)
            seconds = long_run_seconds(seconds_per_call)
            if is_uneven:
                seconds = max(
                    2 * seconds, RARE_RUNS * calls_to_follow(seconds_per_call) * seconds_per_call
                )
            worker.timeout += seconds
            calls = Calls(*worker.call(remote.timing.observe, seconds=seconds))
            if sum(calls.spared_visits) > 0:
                calls = calls.with_garbage(worker.call(remote.timing.seconds_per_visit))
            return habits_of(calls)

    try:
        fresh = any(is_fresh(lane, case, target) for target in (base, head))
        return on(base), on(head)
    except CaseError:
        return None
