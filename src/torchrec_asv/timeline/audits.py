"""Choosing cases outside the selection to measure at the tip, in case a trace missed something."""

from collections.abc import Sequence

from torchrec_asv.core.records import Case
from torchrec_asv.results.series import History

# So many of them are settled at each tip, beside those that fail.
AUDITS = 3


def due_for_audit(history: History, others: Sequence[Case]) -> list[Case]:
    """Picks the cases that fail, and those whose last value is the oldest."""
    tip = len(history.commits) - 1
    valued = {case.name: history.valued(case.name) for case in others}
    known = [case for case in others if valued[case.name]]
    read = {c.name: max(at for s in history.current(c.name) for at in s.points) for c in known}
    failing = [case for case in known if read[case.name] > valued[case.name][-1]]
    behind = [case for case in known if not _is_settled_at(history, case.name, tip)]
    behind.sort(key=lambda case: max((at for at in valued[case.name] if at < tip), default=tip))
    audits_made = len(known) - len(behind)
    return [*failing, *behind[: max(0, AUDITS - audits_made)]]


def _is_settled_at(history: History, name: str, position: int) -> bool:
    spans = (span for series in history.current(name) for span in series.spans)
    return position in history.settled(spans)
