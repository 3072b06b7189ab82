"""Joining the results of a branch with those in the workspace, so that neither loses any."""

import re
from collections.abc import Collection
from pathlib import Path

from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.records import Reading
from torchrec_asv.hosting.journal import Journal
from torchrec_asv.results.asv_format import read_result_file
from torchrec_asv.results.calibration import joined
from torchrec_asv.results.catalog import merge_catalog
from torchrec_asv.results.store import Store, all_stores


def is_result_name(name: str) -> bool:
    """Tells whether a name is a result file's. Nothing else that measured code leaves is pushed."""
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*\.jsonl?", name))


def result_files(results: Path) -> dict[str, Path]:
    inside = results.resolve()
    paths = (path for path in inside.rglob("*") if path.is_file() and path.resolve() == path)
    named = {str(path.relative_to(inside)): path for path in paths}
    return {name: path for name, path in named.items() if is_result_name(name)}


def merge_results(theirs: Path, ours: Path) -> None:
    """Adds `theirs` to `ours`. Of two readings of one case at one commit, the later is kept."""
    differing = set()
    for name, path in result_files(theirs).items():
        if not (ours / name).exists():
            write_atomically(ours / name, path.read_bytes())
        elif (ours / name).read_bytes() != path.read_bytes():
            differing.add(path)
    if not differing:
        return
    Journal(ours).add(Journal(theirs).entries)
    merge_catalog(theirs, ours)
    for other in all_stores(theirs.resolve()):
        store = Store(ours, other.machine, other.epoch)
        _take_findings(other, store)
        store.save_reach(other.reach())
        store.save_functions(other.functions())
        store.save_follow_ups(other.follow_ups())
        used = {*store.all_calibrations}
        calibrations = joined(other.all_calibrations, store.all_calibrations)
        _take_later_readings(other, store, differing)
        if not used <= {*calibrations}:
            store.recalibrate(calibrations)  # Two runs began the line, and calibrated it apart.
        elif used != {*calibrations}:
            store.write_calibrations(calibrations)


def _take_findings(other: Store, store: Store) -> None:
    """Adds the other's findings. Of two of one kind at one commit, ours stands."""
    theirs, ours, spans = other.changes(), store.changes(), other.searched()
    if any(change not in ours for change in theirs) or not {*spans} <= {*store.searched()}:
        store.save_findings([*theirs, *ours], spans)


def _standing(reading: Reading) -> tuple[bool, int]:
    """Ranks a reading: a measured one beats a carried one, and then the later one wins."""
    return not reading.carried_from, reading.measured_at


def _take_later_readings(other: Store, store: Store, differing: Collection[Path]) -> None:
    for path in other.folder.glob(f"*-{other.epoch.env_name}.json"):
        differs = path in differing or path.with_suffix(".jsonl") in differing
        if differs and (content := read_result_file(path)):
            commit = content["commit_hash"]
            own = store.versions_at(commit)
            later = [
                reading
                for key, reading in other.versions_at(commit).items()
                if key not in own or _standing(reading) > _standing(own[key])
            ]
            store.amend(commit, later)
