"""The one answer about a change. Headlines, exit statuses, checks and messages follow from it."""

from enum import Enum


class Outcome(Enum):
    """Each value is the word that JSON and the manual use."""

    FINE = "fine"
    REGRESSION = "regression"
    # It could have been judged, and was not.
    UNDECIDED = "undecided"
    # Code changed, and no case runs any of it.
    NOT_JUDGED = "not judged"

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUSES[self]


_EXIT_STATUSES = {
    Outcome.FINE: 0,
    Outcome.REGRESSION: 1,
    Outcome.UNDECIDED: 2,
    Outcome.NOT_JUDGED: 3,
}
