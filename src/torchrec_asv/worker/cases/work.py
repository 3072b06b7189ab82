"""What a call does, in enough detail to notice when a loop stops doing it."""

import cProfile
import gc
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType

from torchrec_asv.worker.runtime import roots

# A call that has lost its input makes under this part of the calls that it made.
DRY_SHARE = 0.1

_TORCHREC = 0


@dataclass(frozen=True)
class Work:
    """`functions` are TorchRec's and the user's. `entries` are all that the user's code called."""

    functions: frozenset[str]
    entries: frozenset[str]
    calls: int
    calls_in_torchrec: int

    def joined(self, other: "Work") -> "Work":
        """Returns the most that either call did."""
        return Work(
            self.functions | other.functions,
            self.entries | other.entries,
            max(self.calls, other.calls),
            max(self.calls_in_torchrec, other.calls_in_torchrec),
        )

    def shared_with(self, other: "Work") -> "Work":
        """Returns what both calls did."""
        return Work(
            self.functions & other.functions,
            self.entries & other.entries,
            min(self.calls, other.calls),
            min(self.calls_in_torchrec, other.calls_in_torchrec),
        )

    def is_less_than(self, first: "Work") -> bool:
        is_part_missing = not (first.functions <= self.functions and first.entries <= self.entries)
        return is_part_missing or 2 * self.calls < first.calls

    def is_dry_after(self, first: "Work") -> bool:
        """Whether the user's code has stopped asking for the work. A warm cache does not count."""
        if first.calls_in_torchrec:
            is_little = self.calls_in_torchrec < DRY_SHARE * first.calls_in_torchrec
        else:
            is_little = self.calls < DRY_SHARE * first.calls
        return is_little and not first.entries <= self.entries


def work_of(call: Callable[[], object]) -> Work:
    profile, was_collecting = cProfile.Profile(), gc.isenabled()
    gc.disable()  # What a collection calls would pass for the work of whatever set it off.
    profile.runcall(call)
    if was_collecting:
        gc.enable()
    functions, entries, calls, in_torchrec = set[str](), set[str](), 0, 0
    for row in profile.getstats():
        calls += row.callcount
        root = None if isinstance(row.code, str) else roots.rank_of(row.code.co_filename)
        if root is not None:
            functions.add(_name(row.code))
            if root == _TORCHREC:
                in_torchrec += row.callcount
            else:
                entries.update(_name(callee.code) for callee in row.calls or ())
    return Work(frozenset(functions), frozenset(entries), calls, in_torchrec)


def _name(code: CodeType | str) -> str:
    """A function in C comes as text. Code that is made anew for each call keeps its name."""
    return code if isinstance(code, str) else code.co_qualname
