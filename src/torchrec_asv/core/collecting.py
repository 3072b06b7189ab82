"""The garbage collector of the controlling process."""

import gc

# Parsed code and stored results are millions of live objects, and few of them are in a cycle.
NEW_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def collect_seldom() -> None:
    """Hides what the imports made from the collector, and has it run less often from now on."""
    gc.freeze()
    gc.set_threshold(NEW_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
