"""Giving a commit the value of an earlier one at which a case does the same work."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from msgspec.structs import replace

from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.console import plural, say
from torchrec_asv.core.finding_records import Span
from torchrec_asv.core.records import Case, Reading
from torchrec_asv.timeline.itinerary import Itinerary
from torchrec_asv.timeline.recorder import Recorder


@contextmanager
def then_carrying(recorder: Recorder, itinerary: Itinerary) -> Iterator[None]:
    """Carries values between the readings that there are, also where measuring is interrupted."""
    try:
        yield
    except KeyboardInterrupt:
        _carry(recorder, itinerary)
        raise
    _carry(recorder, itinerary)


def _carry(recorder: Recorder, itinerary: Itinerary) -> None:
    if not itinerary.carries:
        return
    line, cases = itinerary.line, recorder.with_companions(itinerary.dense)
    measured = [recorder.stored(commit, cases) for commit in line]
    settled = {
        (span.name, span.first, span.last)
        for span in recorder.store.searched()
        if isinstance(span, Span)
    }
    carried: dict[int, list[tuple[Case, Reading]]] = defaultdict(list)
    for case in cases:
        read = {at: found[case.name] for at, found in enumerate(measured) if case.name in found}
        rule = Rule(recorder.workspace.threshold).for_case(case)
        changed = itinerary.changed[case.workload]
        for low, high in pairwise(read):
            end = next((at for at in range(low + 1, high + 1) if line[at].id in changed), None)
            is_settled = (case.name, line[low].id, line[high].id) in settled
            # Two readings of the same work that differ leave those between unknown.
            if read[low].status == "ok" and (
                end or is_settled or _agree(rule, case, read[low], read[high])
            ):
                value = replace(read[low], raw=[], raw_wall=[], raw_reference=[])
                for at in range(low + 1, end or high):
                    carried[at].append((case, replace(value, carried_from=line[low].id)))
    for at, values in carried.items():
        stored = recorder.store.cells(line[at].id)
        if new := [(c, value) for c, value in values if _gives_way(stored.get(c.name), value)]:
            recorder.store.save(line[at], new)
    if carried:
        say(f"Values are carried to {plural(len(carried), 'commit')}, where the work is the same.")


def _agree(rule: Rule, case: Case, before: Reading, after: Reading) -> bool:
    return after.status == "ok" and not rule.is_worth_pairing(before, after, case.metric)


def _gives_way(stored: Reading | None, carried: Reading) -> bool:
    if not stored or stored.version != carried.version:
        return True
    return bool(stored.carried_from) and stored != carried
