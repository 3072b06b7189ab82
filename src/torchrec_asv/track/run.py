"""Measuring every commit of a range that has no readings yet."""

from collections import Counter
from collections.abc import Sequence

from torchrec_asv.core.console import say
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Commit, Findings
from torchrec_asv.track.recorder import Recorder, announce, open_recorder
from torchrec_asv.track.sweep import Sweep
from torchrec_asv.workspace.workspace import Workspace


def measure_missing(recorder: Recorder, commits: Sequence[Commit], cases: Sequence[Case]) -> None:
    """Newest first, so that an interrupted run has the commits that matter most."""
    work = []
    for commit in reversed(commits):
        stored = recorder.reusable(commit, cases)
        if missing := [case for case in cases if case.name not in stored]:
            work.append((commit, missing))
    if len(work) < len(commits):
        say(f"{len(commits) - len(work)} of {len(commits)} commits are already measured.")
    left = Counter({commit: len(missing) for commit, missing in work})
    with progress("Measuring", left.total()) as advance:
        for commit, measured in recorder.measure(work):
            advance(len(measured))
            left[commit] -= len(measured)
            if not left[commit]:
                del left[commit]
                say(f"[{len(work) - len(left)}/{len(work)}] {commit}")


def run_range(workspace: Workspace, spec: str, patterns: Sequence[str]) -> Findings:
    """Measures what the range lacks, and confirms the changes that its readings suggest."""
    line = workspace.history.range(spec)
    announce(workspace, line)
    with open_recorder(workspace) as recorder:
        cases = recorder.select(patterns)
        measure_missing(recorder, line, cases)
        return Sweep(recorder, workspace.history.with_baseline(line), cases).confirm_steps()
