"""A cheap look at ten times the keys, tables or ranks, where a cost may grow faster than the rest.

Only a size at which the look finds a reason is timed and judged.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from msgspec import structs

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.counting import is_fresh
from torchrec_asv.compare.pair import Pair
from torchrec_asv.compare.sampling import Sampling, take_turns
from torchrec_asv.compare.timed_sides import SideError, started_sides
from torchrec_asv.core.edit_records import Edit
from torchrec_asv.core.numbers import format_ratio
from torchrec_asv.core.parameters import LARGER, larger_cases
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case
from torchrec_asv.pool.faults import CaseDoesNotFit
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.reach.plan import Plan

# One pair of processes is seldom off by more than this.
LEAST_GROWTH = 1.08
# A look is no longer cheap where the larger call, or its `setup` with a first call, takes longer.
MOST_CALL_SECONDS, MOST_SETUP_SECONDS = 0.5, 2.0


@dataclass(frozen=True)
class Look:
    """A look at the case `name`, which is `origin` with more `of` something.

    `sizes` are (tracked, larger), and `ratios` the change at each. With none, the base could not
    run that size in the time of a look. A look that `gives_a_reason` is followed by timing.
    """

    name: str
    origin: str
    of: str
    sizes: tuple[int, int]
    ratios: tuple[float, float] | None = None
    gives_a_reason: bool = False


class _Choice(NamedTuple):
    """A timed case, the same at a larger size, and a look at that which has seen nothing yet."""

    timed: Comparison
    larger: Case
    look: Look


def look_at_larger_sizes(
    pair: Pair, plan: Plan, timed: Sequence[Comparison]
) -> list[tuple[Case, Look]]:
    choices, job = _choose(plan, timed), partial(_look, sides=(pair.base, pair.head))
    jobs = [pair.engine.submit(partial(job, choice=c), c.timed.case) for c in choices]
    found = []
    with progress("Looking at larger sizes", len(jobs), bool(jobs)) as advance:
        for choice, started in zip(choices, jobs, strict=True):
            try:
                found.append((choice.larger, started.result()))
            except CaseDoesNotFit:
                found.append((choice.larger, choice.look))
            advance(1)
    return found


def _choose(plan: Plan, timed: Sequence[Comparison]) -> list[_Choice]:
    """Picks for each edit, and each thing that grows, the case in which a square shows most."""
    every = [choice for item in timed if item.case.metric == "time" for choice in _larger(item)]

    def worth(choice: _Choice) -> tuple[bool, float]:
        item, (size, _) = choice.timed, choice.look.sizes
        is_cheap = _is_quick(item) and not plan.on_head[item.case.name].is_compiled
        return is_cheap, size**2 / max(item.values or ())

    best: dict[tuple[Edit, str], _Choice] = {}
    for choice in sorted((c for c in every if plan.runs(c.timed.case)), key=worth):
        best |= {(edit, choice.look.of): choice for edit in plan.runs(choice.timed.case)}
    return list({choice.larger.name: choice for choice in best.values()}.values())


def _is_quick(item: Comparison) -> bool:
    return bool(item.values) and LARGER * max(item.values or ()) <= MOST_CALL_SECONDS


def _larger(item: Comparison) -> Iterator[_Choice]:
    for noun, size, larger in larger_cases(item.case) if item.ratio else ():
        yield _Choice(item, larger, Look(larger.name, item.case.name, noun, (size, LARGER * size)))


def _look(lane: Lane, choice: _Choice, sides: tuple[Target, Target]) -> Look:
    """Times one pair of processes at the larger size."""
    timed, case, look = choice
    if not (timed.ratio and _is_quick(timed)):
        return look
    hurried = Case(structs.replace(case.benchmark, timeout=MOST_SETUP_SECONDS), case.params)
    try:
        fresh = any(is_fresh(lane, timed.case, target) for target in sides)
        with started_sides(lane, hurried, sides, fresh, flush=False) as started:
            sample = take_turns([s.take_slice for s in started[::-1]], Sampling(), lane.clock)
    except CaseError:
        return look
    except SideError as failure:
        lane.reimport(failure.target)  # The lane would remember that the case has failed.
        return replace(look, gives_a_reason=failure.target is sides[1])
    ratios = timed.ratio.value, sample.typical
    is_growing = ratios[1] > LEAST_GROWTH * ratios[0]
    return replace(look, ratios=ratios, gives_a_reason=is_growing)


def growth_notes(looks: Sequence[Look], item: Comparison) -> Iterator[str]:
    for look in (look for look in looks if look.name == item.case.name):
        (tracked, larger), ratio = look.sizes, item.ratio
        if look.ratios and ratio and ratio.low > look.ratios[0] and item.verdict != "same":
            small, large = format_ratio(look.ratios[0]), format_ratio(ratio.value)
            figures = f"{small} at {tracked:,}, and {large} at {larger:,}"
            yield f"the cost grows with the {look.of}: {figures}"
        else:
            yield f"this is {LARGER} times the tracked {look.of}"


def looks_in_words(looks: Sequence[Look], quote: Callable[[str], str]) -> Iterator[str]:
    quiet = [look for look in looks if not look.gives_a_reason]
    if seen := dict.fromkeys(look.of for look in quiet if look.ratios):
        yield f"A look at {LARGER} times the {' and the '.join(seen)} showed no cost that grows."
    if unseen := [f"{look.of} of {quote(look.origin)}" for look in quiet if not look.ratios]:
        yield f"Too slow or too large to look at {LARGER} times the {'; the '.join(unseen)}."
