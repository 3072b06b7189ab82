"""Where tonight's sweep starts."""

import time

from torchrec_asv.core.console import say, warn
from torchrec_asv.hosting.journal import Backfill, Journal, Night, fingerprint
from torchrec_asv.results.series import History


def begin_night(journal: Journal, history: History, backfill: int) -> Night | None:
    """Notes the night before anything is measured. Returns None if there is nothing to do."""
    tip, last = history.commits[-1], journal.last_night
    if last and last.finished and last.tip == tip.id:
        return None
    first = _where_to_continue(last, history) if last else None
    marks = []
    if first is None or _lost_its_backfill(journal, history):
        marks.append(Backfill(tip.id, fingerprint(tip)))
    if first is None:
        first = history.commits[-backfill - 1 :][0].id
        say("This is the backfill. What it finds goes on the site, and gets no issue.")
    night = Night(first, tip.id, time.time())
    journal.add([*marks, night])
    return night


def _where_to_continue(last: Night, history: History) -> str | None:
    wanted = last.tip if last.finished else last.first
    if wanted in history.position:
        return wanted
    warn(f"The history was rewritten: {wanted[:8]} is no longer on it.")
    return history.commits[history.measured[-1]].id if history.measured else None


def _lost_its_backfill(journal: Journal, history: History) -> bool:
    """Tells whether a rewrite took away the end of a backfill that is still under way."""
    has_finished = any(isinstance(entry, Night) and entry.finished for entry in journal.entries)
    return not has_finished and backfill_end(journal, history) < 0


def backfill_end(journal: Journal, history: History) -> int:
    """Returns the position of the last commit that counts as backfill, or -1."""
    rebased = {fingerprint(commit): index for index, commit in enumerate(history.commits)}
    ends = (
        history.position.get(mark.tip, rebased.get(mark.fingerprint, -1))
        for mark in journal.backfills
    )
    return max(ends, default=-1)


def start_of_case(history: History, name: str, first: int) -> int:
    """Returns the position at which a case's sweep starts.

    It asks every machine's line, since each night may run on another model. Where the case could
    not run at `first`, it goes back to its last value in any version. What an unfinished night
    has settled is passed over.
    """
    lines = history.by_case.get(name, [])
    valued = (position for series in lines for position in series.valued if position <= first)
    settled = history.settled(span for series in history.current(name) for span in series.spans)
    start = max(valued, default=first)
    while start + 1 in settled:
        start += 1
    return start
