"""What the nightly cycle remembers beside the results. docs/hosting.md describes the records."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from torchrec_asv.accept.entries import Accepted
from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.records import Commit
from torchrec_asv.results.json_lines import read_records, write_records

JOURNAL_FILE = "nightly.jsonl"


def fingerprint(commit: Commit) -> str:
    """Returns a name for the commit that, unlike its id, survives a rebase."""
    return digest(commit.author, commit.date, commit.subject)


class Night(Struct, frozen=True, tag="night"):
    """A sweep from `first` to `tip`."""

    first: str
    tip: str
    started_at: float
    finished: bool = False


class Backfill(Struct, frozen=True, tag="backfill"):
    """What arrived up to `tip` is history, and gets no issue."""

    tip: str
    fingerprint: str


class Reported(Struct, frozen=True, tag="reported"):
    """A culprit that needs no further issue. `issue` is 0 if it got none.

    `since` and `commit` are its ends on the main line, and `cases` are digests of case names.
    `accepted` is only in results that 0.1.0 stored, and says whose label accepted all of it.
    `is_failure` tells the cases that it broke from its cost, which is reported apart.
    """

    kind: str
    since: str
    commit: str
    fingerprint: str
    cases: tuple[str, ...]
    issue: int = 0
    accepted: str = ""
    is_failure: bool = False


class Labelled(Struct, frozen=True, tag="labelled"):
    """What a pull request's label accepted of `commit`, which is on the main line."""

    commit: str
    fingerprint: str
    entries: tuple[Accepted, ...]


Entry = Night | Backfill | Reported | Labelled


class Journal:
    """The file of entries. They are only ever added, so two copies merge into their union."""

    def __init__(self, results: Path) -> None:
        self._path = results / JOURNAL_FILE
        self.entries: list[Entry] = read_records(self._path, Entry)

    def add(self, entries: Iterable[Entry]) -> None:
        joined = list(dict.fromkeys([*self.entries, *entries]))
        if joined != self.entries:
            write_records(self._path, "nightly", joined)
            self.entries = joined

    @property
    def last_night(self) -> Night | None:
        nights = (entry for entry in self.entries if isinstance(entry, Night))
        return max(nights, key=lambda night: (night.started_at, night.finished), default=None)

    @property
    def backfills(self) -> list[Backfill]:
        return [entry for entry in self.entries if isinstance(entry, Backfill)]

    @property
    def reported(self) -> list[Reported]:
        return [entry for entry in self.entries if isinstance(entry, Reported)]
