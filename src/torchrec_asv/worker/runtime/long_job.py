"""How many calls stand for a long job, and for a slice of it. The controller uses this too."""

from typing import Literal

# How long a trace follows a case. Its calls differ if it keeps state between them.
Length = Literal["short", "while calls differ", "long"]

# Logging, checkpoints and metrics recur about this often.
FOLLOWED_CALLS = 300
# They are promised where they take 5 s, and a shared host can make them read twice that.
MOST_FOLLOWED_SECONDS = 10
# Where each call of a slice has its own `setup`, all of those may take this long.
MOST_SETUP_SECONDS = 0.025


def calls_to_follow(seconds_per_call: float) -> int:
    """Returns the calls that show all that recurs, or 0 where they would take too long."""
    is_affordable = 0 < FOLLOWED_CALLS * seconds_per_call <= MOST_FOLLOWED_SECONDS
    return FOLLOWED_CALLS if is_affordable else 0


def most_in_a_slice(setup_seconds: float) -> int:
    return max(1, round(MOST_SETUP_SECONDS / max(setup_seconds, 1e-9)))
