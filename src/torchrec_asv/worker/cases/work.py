"""What a call does, in enough detail to notice when a loop stops doing it."""

import cProfile
import gc
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType

from torchrec_asv.worker.runtime import roots

# A call that has lost its input makes under this part of the calls that it made.
DRY_SHARE = 0.1


@dataclass(frozen=True)
class Work:
    """What one call did.

    `functions` are the target's and the user's. `entries` are all that the user's code called.
    `under_test` are the functions of the package under test alone.
    """

    functions: frozenset[str]
    entries: frozenset[str]
    calls: int
    calls_under_test: int
    under_test: frozenset[str] = frozenset()

    def joined(self, other: "Work") -> "Work":
        """Returns the most that either call did."""
        return Work(
            self.functions | other.functions,
            self.entries | other.entries,
            max(self.calls, other.calls),
            max(self.calls_under_test, other.calls_under_test),
        )

    def shared_with(self, other: "Work") -> "Work":
        """Returns what both calls did."""
        return Work(
            self.functions & other.functions,
            self.entries & other.entries,
            min(self.calls, other.calls),
            min(self.calls_under_test, other.calls_under_test),
        )

    def is_less_than(self, first: "Work") -> bool:
        is_part_missing = not (first.functions <= self.functions and first.entries <= self.entries)
        return is_part_missing or 2 * self.calls < first.calls

    def is_dry_after(self, first: "Work") -> bool:
        """Says whether the user's code has stopped asking for the work. A warm cache has not."""
        if first.calls_under_test:
            is_little = self.calls_under_test < DRY_SHARE * first.calls_under_test
        else:
            is_little = self.calls < DRY_SHARE * first.calls
        return is_little and not first.entries <= self.entries


def work_of(call: Callable[[], object]) -> Work:
    profile, was_collecting = cProfile.Profile(), gc.isenabled()
    gc.disable()  # What a collection calls would pass for the work of whatever set it off.
    profile.runcall(call)
    if was_collecting:
        gc.enable()
    functions, entries, under_test, calls = set[str](), set[str](), Counter[str](), 0
    for row in profile.getstats():
        calls += row.callcount
        file = "" if isinstance(row.code, str) else row.code.co_filename
        if roots.rank_of(file) is not None:
            functions.add(_name(row.code))
            if roots.is_in_the_package(file):
                under_test[_name(row.code)] += row.callcount
            else:
                entries.update(_name(callee.code) for callee in row.calls or ())
    return Work(
        frozenset(functions), frozenset(entries), calls, under_test.total(), frozenset(under_test)
    )


def _name(code: CodeType | str) -> str:
    """Names a function, alike if it is made anew for each call. One in C comes as text."""
    return code if isinstance(code, str) else code.co_qualname
