"""Walking one case through a long range, measuring only the commits that can have changed it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from torchrec_asv.compare.sequential import Policy
from torchrec_asv.core.finding_records import Change
from torchrec_asv.timeline.search import Search

# Among commits that cannot run, a shorter stretch that can may be missed.
LONGEST_LEAP = 16
MOST_SUSPECTS = 4


@dataclass(frozen=True)
class Hop:
    """One step of a walk, which settles everything from `low` to `high`."""

    low: int
    high: int
    changes: Sequence[Change] = ()


def walk(search: Search, start: int, end: int) -> Iterator[Hop]:
    """Yields the hops from `start` to `end`. Only the last can end on a commit that cannot run."""
    here = start
    while here < end:
        if search.obstacle(here):
            hop = Hop(here, _next_runnable(search, here, end))
        else:
            hop = _hop_from(search, here, end)
        yield hop
        here = hop.high


def _hop_from(search: Search, here: int, end: int) -> Hop:
    there = search.probe.next_candidate(search.commits, here, end)
    if search.obstacle(there):
        broken = _boundary(search, here, there)
        if broken - 1 > here:
            return Hop(here, broken - 1, search.locate(here, broken - 1))
        return _over_gap(search, here, end)
    if not search.is_suspicious(here, there) or (there - here > 1 and search.is_noise(here, there)):
        return Hop(here, there)
    if there - here == 1 or search.obstacle(there - 1):
        return Hop(here, there, search.narrow(here, there))
    # The candidate is the likely cause. The stretch before it is checked end to end.
    return Hop(here, there, search.locate(here, there - 1) + search.narrow(there - 1, there))


def _over_gap(search: Search, here: int, end: int) -> Hop:
    there = _next_runnable(search, here + 1, end)
    if search.obstacle(there):
        return Hop(here, there, search.blame_failure(here + 1, there))
    return Hop(here, there, search.blame_failure(here + 1, there - 1) + search.locate(here, there))


def _next_runnable(search: Search, broken: int, end: int) -> int:
    leap = 1
    while broken < end:
        there = min(end, broken + leap)
        if not search.obstacle(there):
            return _boundary(search, broken, there)
        broken, leap = there, min(2 * leap, LONGEST_LEAP)
    return end


def _boundary(search: Search, low: int, high: int) -> int:
    """Finds the first commit that, like `high` and unlike `low`, can or cannot run."""
    is_broken = bool(search.obstacle(high))
    middle = high - 1  # Usually it is the commit that was picked for its edits.
    while high - low > 1:
        if bool(search.obstacle(middle)) == is_broken:
            high = middle
        else:
            low = middle
        middle = (low + high) // 2
    return high


def find_creep(
    search: Search, measured: Sequence[int], suspects: Sequence[int] = ()
) -> list[Change]:
    """Finds a change that built up over a stretch in which no step was seen.

    `measured` are its positions with a value, and `suspects` those that changed another case.
    """
    low, high = measured[0], measured[-1]
    if len(measured) < 3 or not search.is_suspicious(low, high):
        return []
    whole = search.compare(low, high, Policy.BLAME)
    if not whole.has_changed:
        return []

    def rise(ends: tuple[int, int]) -> float:
        before, after = (search.probe.reading(search.commits[end]).value or 1 for end in ends)
        return (after - before) / abs(before) * (1 if whole.verdict == "slower" else -1)

    # Noise may have hidden one step, which would then be a suspect or among the steepest.
    likely = [(index - 1, index) for index in suspects if low < index <= high][:MOST_SUSPECTS]
    steepest = sorted(pairwise(measured), key=rise, reverse=True)[:2]
    for ends in dict.fromkeys([*likely, *steepest]):
        if found := search.narrow(*ends):
            return found
    return [search.unpinned(low, high, whole)]
