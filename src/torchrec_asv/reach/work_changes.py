"""How a case's work differs between two traces, beyond the edited functions' own lines."""

from collections import defaultdict
from collections.abc import Collection, Hashable

from torchrec_asv.reach.trace_records import Trace, Work
from torchrec_asv.worker.instruments.places import Place

# What is no more than this part of a call shares one topic with all else that is so small.
LEAST_SHARE = 0.01
# A peak of the operators' tensors has moved if it differs by this part, and by this many bytes.
PEAK_SHARE, PEAK_BYTES = 0.01, 2**18
# The most that a trace slows a call by. The operators' own times are not slowed.
HOOK_SLOWDOWN = 5
SMALL_THINGS, VALUES, PEAK, OWN_OPERATORS = "small things", "values", "peak", "own operators"


def differences(before: Trace, after: Trace, edited: Collection[Place]) -> dict[Hashable, float]:
    """Gives each function that does other work, with the part of the call that this concerns.

    Operators that only get other values have one topic together. So have those of the edited
    functions themselves, and the peak of memory.
    """
    found: dict[Hashable, float] = defaultdict(float)
    if not (before.work and after.work):
        return {}
    steps = max(sum(w.calls + w.operators for w in trace.work) for trace in (before, after)) or 1
    totals = [
        max(sum(w.nanoseconds for w in trace.work), 1e9 * trace.seconds / HOOK_SLOWDOWN, 1)
        for trace in (before, after)
    ]
    for place in sorted(before.work_at.keys() | after.work_at.keys()):
        old, new = (trace.work_at.get(place, Work(place)) for trace in (before, after))
        in_operators = max(old.nanoseconds / totals[0], new.nanoseconds / totals[1])
        if place in edited:
            if old.form != new.form:
                found[OWN_OPERATORS] += in_operators
        elif (old.calls, old.operators, old.form) != (new.calls, new.operators, new.form):
            share = (abs(new.calls - old.calls) + abs(new.operators - old.operators)) / steps
            if old.form != new.form:
                share = max(share, in_operators)
            found[place if share > LEAST_SHARE else SMALL_THINGS] += share
        elif old.data != new.data:
            found[VALUES] += in_operators
    # Such values are often readings of a clock, and what they cost was timed on both sides.
    if found.get(VALUES, 1) < LEAST_SHARE:
        del found[VALUES]
    moved = abs(after.peak_bytes - before.peak_bytes)
    if moved > max(PEAK_BYTES, PEAK_SHARE * before.peak_bytes):
        found[PEAK] = moved / max(before.peak_bytes, after.peak_bytes)
    return dict(found)


def kinship(trace: Trace, edited: Place) -> float:
    """Gives the part of a call's steps that lie in the edit's class, and a little for its file.

    What `setup` builds is felt by the code beside it, more than by any other.
    """
    file, owner = edited[0], edited[1].rpartition(".")[0]
    near = 0.0
    for work in trace.work:
        if work.place[0] == file:
            is_sibling = work.place[1].rpartition(".")[0] == owner
            near += (work.calls + work.operators) * (1 if is_sibling else 0.1)
    return near / (sum(work.calls + work.operators for work in trace.work) or 1)
