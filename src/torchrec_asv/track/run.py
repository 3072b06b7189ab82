"""Measuring every commit of a range that has no readings yet."""

from collections import Counter
from collections.abc import Sequence

from torchrec_asv.core.console import say
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.track.recorder import Recorder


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
