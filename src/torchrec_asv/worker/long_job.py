"""How many calls stand for a long job. The controller uses this too."""

# Logging, checkpoints and metrics recur about this often.
FOLLOWED_CALLS = 300
# They are promised where they take 5 s, and a shared host can make them read twice that.
MOST_FOLLOWED_SECONDS = 10


def calls_to_follow(seconds_per_call: float) -> int:
    """Returns the calls that show all that recurs, or 0 where they would take too long."""
    is_affordable = 0 < FOLLOWED_CALLS * seconds_per_call <= MOST_FOLLOWED_SECONDS
    return FOLLOWED_CALLS if is_affordable else 0
