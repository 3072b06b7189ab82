"""The two halves of a night. Only the first runs measured code; only the second needs to write."""

import signal
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy

import msgspec

from torchrec_asv.core.console import say, warn
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.finding_records import Undecided
from torchrec_asv.core.interrupts import OutOfTime, time_limit
from torchrec_asv.core.records import Case
from torchrec_asv.findings.conclusion import Conclusion, conclude, undecided_in
from torchrec_asv.findings.culprits import find_culprits
from torchrec_asv.findings.report import describe_conclusion, describe_undecided
from torchrec_asv.hosting.branch import ResultsBranch
from torchrec_asv.hosting.github import GitHub
from torchrec_asv.hosting.issues import unreported, update_issues
from torchrec_asv.hosting.journal import Journal
from torchrec_asv.hosting.merged_labels import note_labels
from torchrec_asv.hosting.night_start import begin_night, start_of_case
from torchrec_asv.hosting.regressions import accepted_by_labels, find_regressions
from torchrec_asv.results.lock import lock_results
from torchrec_asv.results.series import History
from torchrec_asv.results.store import all_stores
from torchrec_asv.sources.checkout import repository_around
from torchrec_asv.timeline.follow_up import follow_up
from torchrec_asv.timeline.itinerary import Itinerary
from torchrec_asv.timeline.recorder import Recorder, announce, open_recorder
from torchrec_asv.timeline.run import walk_line
from torchrec_asv.timeline.sweeping import Sweep
from torchrec_asv.timeline.swept_range import note_swept
from torchrec_asv.workspace.workspace import Workspace


def require_whole_history(workspace: Workspace) -> None:
    """Refuses a shallow clone, where the missing previous tip would pass for a rewrite."""
    if workspace.history.text("rev-parse", "--is-shallow-repository") == "true":
        raise UserError(
            f"{workspace.history.path} is a shallow clone. Run `git fetch --unshallow` in it, "
            "or check it out with `fetch-depth: 0`."
        )


def measure_night(
    workspace: Workspace, patterns: Sequence[str], backfill: int, minutes: float
) -> None:
    """Sweeps the new commits. With the time that is left, it tries again what is still open."""
    history = workspace.load_history()
    with lock_results(workspace.results):
        night = begin_night(Journal(workspace.results), history, backfill)
    undecided = undecided_in(history, history.cases, workspace.threshold)
    tip = history.commits[-1]
    if not night:
        say(f"No new commit since {tip.label}.")
        if not undecided and not _has_open_failure(workspace, history):
            return
    first = night.first if night else tip.id
    announce(workspace, history.commits[history.position[first] :])
    try:
        with (
            _terminated_as_by_ctrl_c(),
            time_limit(60 * minutes),
            open_recorder(workspace) as recorder,
        ):
            cases = recorder.select(patterns)
            others = recorder.others(patterns)
            _sweep(recorder, first, tip.id, cases, others)
            follow_up(recorder, cases := [*cases, *recorder.with_leaks(others)])
            if night:
                Journal(workspace.results).add([msgspec.structs.replace(night, finished=True)])
            _retry(recorder, history, undecided, cases)
    except OutOfTime:
        warn(f"Stopped after {minutes:g} minutes. The next night resumes from here.")


def conclude_night(workspace: Workspace) -> Conclusion:
    """Judges the last night's commits, with all that is still open or that nobody was told of."""
    journal, history = Journal(workspace.results), workspace.load_history()
    night, position = journal.last_night, history.position
    assert night
    ends = position.get(night.first, 0), position.get(night.tip, len(history.commits) - 1)
    accepted = [*workspace.accepted, *accepted_by_labels(journal)]
    found = conclude(history, ends, history.cases, workspace.threshold, accepted)
    news = unreported(find_regressions(workspace, journal, history), journal, history)
    found.regressions |= {culprit.id for culprit, _ in news}
    found.undecided = undecided_in(history, history.cases, workspace.threshold)
    found.is_cut = not night.finished or night.tip not in position
    return found


def say_conclusion(workspace: Workspace) -> None:
    found = conclude_night(workspace)
    for line in describe_undecided(found.undecided):
        say(line)
    say(describe_conclusion(found, fine="No new regression"))


def push_results(workspace: Workspace, branch: ResultsBranch) -> None:
    if night := Journal(workspace.results).last_night:
        state = "" if night.finished else " in part"
        branch.push(f"Sweep {night.first[:8]}..{night.tip[:8]}{state}")


def report_night(
    workspace: Workspace, branch: ResultsBranch, github: GitHub | None, wants_issues: bool
) -> None:
    if not Journal(workspace.results).last_night:
        raise UserError("No night has been measured. Run `torchrec-asv nightly` without --only.")
    has_pull_requests = workspace.history.path == repository_around(workspace.root)
    try:
        try:
            if github and has_pull_requests:
                with lock_results(workspace.results):
                    note_labels(workspace, Journal(workspace.results), github)
        finally:
            _publish(workspace)
        say_conclusion(workspace)
        if wants_issues:
            with lock_results(workspace.results):
                update_issues(workspace, Journal(workspace.results), github)
    finally:
        branch.push("Note the regressions that are reported")


def _publish(workspace: Workspace) -> None:
    from torchrec_asv.plugin.publishing_directly import publish_site

    if all_stores(workspace.results):
        with_labels = copy(workspace)
        with_labels.accepted = workspace.accepted + accepted_by_labels(Journal(workspace.results))
        publish_site(with_labels)


def _sweep(
    recorder: Recorder, first_id: str, tip_id: str, cases: Sequence[Case], others: Sequence[Case]
) -> None:
    # Loaded again, since selecting has stored today's version of each benchmark.
    history = recorder.workspace.load_history()
    first, tip = history.position[first_id], history.position[tip_id]
    by_start = defaultdict(list)
    for case in cases:
        if case.decides and (start := start_of_case(history, case.name, first)) < tip:
            by_start[start].append(case)
    # A reading from an earlier runner is taken again. The sweep takes those that this line lacks.
    previous = history.commits[first]
    earlier = recorder.stored(previous, by_start[first])
    list(recorder.measure([(previous, [c for c in by_start[first] if c.name in earlier])]))
    for start, together in sorted(by_start.items()):
        offered = others if start == first else []
        if together or offered:
            line = history.commits[start : tip + 1]
            walk_line(recorder, Itinerary(recorder, line, recorder.with_leaks(together), offered))
    if first < tip:
        note_swept(recorder, history.commits[first : tip + 1], [*cases, *others])


def _retry(
    recorder: Recorder, history: History, undecided: Sequence[Undecided], cases: Sequence[Case]
) -> None:
    selected = {case.name for case in cases}
    if due := [item for item in undecided if item.name in selected]:
        say("Trying again what earlier nights could not decide.")
        names = {item.name for item in due}
        # Each stretch is read at its ends, and searched by halving.
        ends = Itinerary(recorder, history.commits[-1:], [c for c in cases if c.name in names])
        Sweep(recorder, ends).retry(due)
        follow_up(recorder, cases)


def _has_open_failure(workspace: Workspace, history: History) -> bool:
    """Tells whether a case is still broken. A new requirement may mend it with no new commit."""
    effects = (
        e for culprit in find_culprits(history, workspace.threshold) for e in culprit.effects
    )
    return any(effect.change.is_failure and effect.state == "open" for effect in effects)


@contextmanager
def _terminated_as_by_ctrl_c() -> Iterator[None]:
    """Treats SIGTERM as Ctrl-C, so that a cancelled job still pushes its results."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
