"""A workspace's accepted.toml: reading it, adding to it, and warning of entries that do nothing."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

import tomlkit
from msgspec.structs import replace

from torchrec_asv.accept.entries import ACCEPTED_FILE, Accepted, parse_accepted
from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.case_names import operation
from torchrec_asv.core.console import warn_once
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.parameters import larger_cases
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.core.records import Benchmark, case_name
from torchrec_asv.sources.git import git
from torchrec_asv.sources.repository import Repository

# As a commit is displayed: `20031e96 <v1.3.0>`.
_ID = re.compile(r"([0-9a-f]+)(?: <.*>)?", re.IGNORECASE)


def read_accepted(root: Path, history: Callable[[], Repository]) -> list[Accepted]:
    """Reads the entries, with an id in place of each tag. Only a `commit` opens the history."""
    path = root / ACCEPTED_FILE
    entries = parse_accepted(path.read_bytes()) if path.exists() else []
    written = dict.fromkeys(entry.commit for entry in entries if entry.commit)
    ids = {"": ""} | {commit: _commit_id(history(), commit) for commit in written}
    return [replace(entry, commit=ids[entry.commit]) for entry in entries]


def _commit_id(history: Repository, written: str) -> str:
    """Returns the id, or the start of one, that an entry's `commit` stands for.

    A branch is not followed, since it would excuse each commit that it moves to.
    """
    if tagged := history.find(f"refs/tags/{written}"):
        return tagged
    start = found[1].lower() if (found := _ID.fullmatch(written)) else ""
    if not (start and history.find(start)):
        known = history.text("tag").split()
        if start:
            known += (id_[: len(start)] for id_ in history.text("rev-list", "HEAD").split())
        hint = _nearest(start or written, known) or "Write a commit's id, or a tag."
        warn_once(f"In {ACCEPTED_FILE}, commit {written!r} matches no commit. {hint}")
    return start or written


def commit_when_written(root: Path, entry: Accepted, history: Repository, tip: str) -> str:
    """Finds the newest commit, of the tip and its first parents, that is older than the entry."""
    # A new reason makes no new entry.
    added = _commit_that_added(root, lambda old: replace(old, reason=entry.reason) == entry)
    line = history.text("rev-list", "--first-parent", "--timestamp", tip).splitlines()
    dates = {id_: int(date) for date, id_ in map(str.split, line)}
    ids = list(dates)
    if added and added[1] in dates:
        # The slowdown may have come in the same commit.
        older = ids[ids.index(added[1]) + 1 :]
    else:
        written_at = added[0] if added else (root / ACCEPTED_FILE).stat().st_mtime
        older = [id_ for id_ in ids if dates[id_] <= written_at]
    return older[0] if older else ids[-1]


def time_of_reason(root: Path, entry: Accepted) -> float:
    """Says when the entry got its reason: by its commit, or else by the file. 0 if it has none."""

    def is_it(old: Accepted) -> bool:
        return (old.case, old.reason) == (entry.case, entry.reason)

    path = root / ACCEPTED_FILE
    if not (path.exists() and any(map(is_it, parse_accepted(path.read_bytes())))):
        return 0
    added = _commit_that_added(root, is_it)
    return added[0] if added else path.stat().st_mtime


def _commit_that_added(root: Path, is_it: Callable[[Accepted], bool]) -> tuple[int, str] | None:
    """Gives the time and id of the commit that added an entry to the workspace's repository."""
    added = None
    with suppress(ProgramError, UserError):
        log = "rev-list", "--first-parent", "--timestamp", "HEAD", "--", ACCEPTED_FILE
        for date, id_ in map(str.split, git(root, *log).decode().splitlines()):
            then = parse_accepted(git(root, "cat-file", "blob", f"{id_}:./{ACCEPTED_FILE}"))
            if not any(map(is_it, then)):
                break
            added = int(date), id_
    return added


def warn_of_cases(
    entries: Iterable[Accepted], benchmarks: Sequence[Benchmark], among: str = "of the suite"
) -> None:
    """Names the nearest match of each entry that matches no case."""
    cases = [case for benchmark in benchmarks for case in benchmark.cases]
    # `diff` also makes rows of its own: at larger sizes, with a switch on, and from tests.
    every = [*cases, *(larger for case in cases for *_, larger in larger_cases(case))]
    for entry in entries:
        plain = replace(entry, case=re.sub(r"^\[.*?\] ", "", entry.case))
        if not (entry.case.startswith("tests.") or any(map(plain.names, every))):
            stems = ((stem, c) for c in cases for stem in (c.benchmark.name, operation(c)))
            has_params = "(" in entry.case or "=" in entry.case
            names = {case_name(stem, case.params if has_params else ()) for stem, case in stems}
            hint = _nearest(entry.case, names) or "`torchrec-asv list` shows them all."
            warn_once(f"In {ACCEPTED_FILE}, case {entry.case!r} matches no case {among}. {hint}")


def _nearest(written: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(written, list(known), n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]!r}?" if nearest else ""


def add_accepted(root: Path, entries: Iterable[Accepted]) -> None:
    """Writes the entries, each over any of its case and commit. The rest stays as it is."""
    path = (root / ACCEPTED_FILE).resolve()
    content = path.read_bytes() if path.exists() else b""
    parse_accepted(content)
    text = content.decode("utf-8-sig")
    lines = text.replace("\r\n", "\n").rstrip("\n")
    # tomlkit puts the new table right after the last character.
    document = tomlkit.parse(lines and f"{lines}\n\n")
    listed = document.setdefault("accept", tomlkit.aot())
    earlier = {(table["case"], table.get("commit")): table for table in listed}
    for entry in entries:
        limit = entry.limit and (entry.limit if entry.limit % 1 else int(entry.limit))
        fields = {"case": entry.case, "commit": entry.commit or None, "ratio": entry.ratio}
        fields |= {"limit": limit, "reason": entry.reason}
        fields = {name: value for name, value in fields.items() if value is not None}
        if table := earlier.get((entry.case, entry.commit)):
            table.update({name: v for name, v in fields.items() if table.get(name) != v})
        else:
            listed.append(fields)
    changed, ending = document.as_string().rstrip("\n") + "\n", "\r\n" if "\r\n" in text else "\n"
    write_atomically(path, changed.replace("\n", ending).encode(errors="replace"))
