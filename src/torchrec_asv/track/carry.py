"""Giving a commit the value of an earlier one at which a case does the same work."""

from msgspec.structs import replace

from torchrec_asv.analysis.rules import Rule
from torchrec_asv.analysis.series import History
from torchrec_asv.analysis.steps import placed, spans_for
from torchrec_asv.core.records import Case, Reading
from torchrec_asv.track.itinerary import Itinerary
from torchrec_asv.track.recorder import Recorder


def carry_values(recorder: Recorder, itinerary: Itinerary, history: History) -> int:
    """Stores the carried values, and returns how many commits have some.

    A value is carried only through steps in which the search has ruled a change out.
    """
    cases = recorder.with_companions(itinerary.dense) if itinerary.carries else []
    level = {case.workload: _level_steps(recorder, history, case) for case in cases if case.decides}
    sources: dict[str, Reading] = {}
    commits = 0
    for commit in itinerary.line if cases else ():
        measured, stored = recorder.stored(commit, cases), recorder.store.readings(commit.id)
        carried = []
        for case in cases:
            is_same_work = commit.id not in itinerary.changed[case.workload]
            # A count that was selected alone has no search.
            is_level = (
                case.workload not in level or history.position[commit.id] in level[case.workload]
            )
            source = sources.pop(case.name, None)
            if (own := measured.get(case.name)) and own.status == "ok":
                bare = replace(own, raw=[], raw_wall=[], raw_reference=[])
                sources[case.name] = replace(bare, carried_from=commit.id)
            elif source and not own and is_same_work and is_level:
                sources[case.name] = source
                carried.append((case, source))
        commits += bool(carried)
        if new := [(case, source) for case, source in carried if stored.get(case.name) != source]:
            recorder.store.save(commit, new)
    return commits


def _level_steps(recorder: Recorder, history: History, case: Case) -> set[int]:
    """Gives the positions that are settled, and at which no change was found."""
    series, rule = history.current(case.name)[0], Rule(recorder.workspace.threshold).for_case(case)
    changing = (at for step in placed(history, series.changes) for at in step.stretch)
    return history.settled(spans_for(series, rule)).difference(changing)
