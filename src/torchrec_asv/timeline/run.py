"""The one walk of a history, for `run`, `sweep`, `nightly` and `asv run`."""

from collections import Counter
from collections.abc import Callable, Sequence

from torchrec_asv.core.console import say
from torchrec_asv.core.finding_records import Findings
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.timeline.carry import then_carrying
from torchrec_asv.timeline.follow_up import follow_up
from torchrec_asv.timeline.itinerary import Itinerary
from torchrec_asv.timeline.recorder import Recorder, announce, open_recorder
from torchrec_asv.timeline.sweeping import Sweep
from torchrec_asv.timeline.swept_range import note_swept
from torchrec_asv.workspace.workspace import Workspace


def walk_line(recorder: Recorder, itinerary: Itinerary) -> Sweep:
    """Takes the readings that are missing, pins their changes, and carries values between them."""
    sweep = Sweep(recorder, itinerary)
    with then_carrying(recorder, itinerary):
        sweep.find_changes()
    return sweep


def conclude_walk(recorder: Recorder, itinerary: Itinerary) -> Findings:
    """Walks the line, and then sees which regressions are still there at its end."""
    sweep = walk_line(recorder, itinerary)
    note_swept(recorder, itinerary.line, [*itinerary.selected, *itinerary.others])
    follow_up(recorder, sweep.cases)
    return sweep.findings()


def sweep_range(workspace: Workspace, spec: str, patterns: Sequence[str]) -> Findings:
    line = line_to_the_last(workspace.history.line(spec))
    announce(workspace, line)
    with open_recorder(workspace) as recorder:
        cases, others = recorder.select(patterns), recorder.others(patterns)
        return conclude_walk(recorder, Itinerary(recorder, line, cases, others))


def run_range(
    workspace: Workspace, spec: str, patterns: Sequence[str], preview: Callable[[], None]
) -> Findings:
    """Walks a range as a sweep does, but gives every commit all values, and the newest first."""
    commits = workspace.history.with_baseline(workspace.history.range(spec))
    announce(workspace, commits)
    with open_recorder(workspace) as recorder:
        cases, others = recorder.select(patterns), recorder.others(patterns)
        line = line_to_the_last(commits)
        itinerary = Itinerary(recorder, line, cases, others, every_commit=True)
        due = {commit: itinerary.due(commit) for commit in line}
        measure_missing(recorder, [(c, due.get(c, cases)) for c in commits], preview)
        return conclude_walk(recorder, itinerary)


def line_to_the_last(commits: Sequence[Commit]) -> list[Commit]:
    """Follows the last commit's first parents, as far as they are among the commits."""
    known, line = {commit.id: commit for commit in commits}, [commits[-1]]
    while line[-1].parents and line[-1].parents[0] in known:
        line.append(known[line[-1].parents[0]])
    return line[::-1]


def measure_missing(
    recorder: Recorder,
    due: Sequence[tuple[Commit, Sequence[Case]]],
    preview: Callable[[], None] = lambda: None,
) -> None:
    """Measures what has no reading, newest first, since those commits matter most.

    `preview` is called when two commits are done, four, eight and so on, if many more are to come.
    """
    work, due = [], [(commit, cases) for commit, cases in due if cases]
    recorder.put_on_the_list([case for _, cases in due for case in cases])
    with progress("Reading the results", len(due)) as advance:
        for commit, cases in reversed(due):
            stored = recorder.reusable(commit, cases)
            if missing := [case for case in cases if case.name not in stored]:
                work.append((commit, missing))
            advance(1)
    if len(work) < len(due):
        say(f"{len(due) - len(work)} of {len(due)} commits are already measured.")
    left = Counter({commit: len(missing) for commit, missing in work})
    with progress("Measuring", left.total()) as advance:
        for commit, measured in recorder.measure(work):
            advance(len(measured))
            left[commit] -= len(measured)
            if not left[commit]:
                del left[commit]
                done = len(work) - len(left)
                say(f"[{done}/{len(work)}] {commit}")
                if done > 1 and done.bit_count() == 1 and len(left) > done:
                    preview()
