"""Storing that a range was swept to its end, and which of its edits the cases run."""

from collections.abc import Sequence

from torchrec_asv.core.edit_records import join_reach
from torchrec_asv.core.finding_records import WHOLE_SWEEP, Span
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.reach.range_coverage import find_coverage
from torchrec_asv.reach.watched_functions import functions_at
from torchrec_asv.results.store import all_stores
from torchrec_asv.timeline.recorder import Recorder


def note_swept(recorder: Recorder, line: Sequence[Commit], cases: Sequence[Case]) -> None:
    """Call it once every case has been walked along the `line`, which starts with the baseline."""
    _note_reach(recorder, line, [case for case in cases if case.decides])
    # This comes last, since the site takes a swept commit with no reach to edit no function.
    whole = Span(WHOLE_SWEEP, "", recorder.workspace.threshold, line[0].id, line[-1].id)
    recorder.store.save_findings([], [whole])


def _note_reach(recorder: Recorder, line: Sequence[Commit], cases: Sequence[Case]) -> None:
    """Stores which functions the cases run at the tip, and which edits of the range."""
    workspace, bench, store = recorder.workspace, recorder.bench, recorder.store
    if workspace.tracks_stacks:
        return
    traced = {item.case for other in all_stores(workspace.results) for item in other.functions()}
    store.save_functions(functions_at(bench, line[-1], cases, traced - {""}))
    if workspace.is_built_in:
        return
    coverage = find_coverage(bench, line, cases, join_reach(store.reach()))
    store.save_reach([*coverage.editing, *coverage.unseen])
