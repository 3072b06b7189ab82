"""Measuring every commit of a range that has no readings yet."""

from collections import Counter
from collections.abc import Callable, Sequence

from torchrec_asv.core.console import say
from torchrec_asv.core.findings import Findings
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.track.follow_up import follow_up
from torchrec_asv.track.recorder import Recorder, announce, open_recorder
from torchrec_asv.track.sweep import Sweep
from torchrec_asv.workspace.workspace import Workspace


def measure_missing(
    recorder: Recorder,
    commits: Sequence[Commit],
    cases: Sequence[Case],
    preview: Callable[[], None] = lambda: None,
) -> None:
    """Measures what has no reading, newest first, since those commits matter most.

    `preview` is called when two commits are done, four, eight and so on, if many more are to come.
    """
    work = []
    with progress("Reading the results", len(commits)) as advance:
        for commit in reversed(commits):
            stored = recorder.reusable(commit, cases)
            if missing := [case for case in cases if case.name not in stored]:
                work.append((commit, missing))
            advance(1)
    if len(work) < len(commits):
        say(f"{len(commits) - len(work)} of {len(commits)} commits are already measured.")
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


def run_range(
    workspace: Workspace, spec: str, patterns: Sequence[str], preview: Callable[[], None]
) -> Findings:
    """Measures what the range lacks, and confirms the changes that its readings suggest."""
    line = workspace.history.with_baseline(workspace.history.range(spec))
    announce(workspace, line)
    with open_recorder(workspace) as recorder:
        cases = recorder.select(patterns)
        measure_missing(recorder, line, cases, preview)
        sweep = Sweep(recorder, line, cases)
        sweep.confirm_steps()
        follow_up(recorder, cases)
        return sweep.findings()
