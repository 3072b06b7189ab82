"""Joining the results of a branch with those in the workspace, so that neither loses any."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from torchrec_asv.history.git import Commit
from torchrec_asv.hosting.journal import Journal
from torchrec_asv.records import Case, Reading
from torchrec_asv.store.asv_format import read_json, read_result_file, write_json
from torchrec_asv.store.catalog import read_catalog
from torchrec_asv.store.files import write_atomically
from torchrec_asv.store.results import Store, all_stores

CATALOG_FILE = "benchmarks.json"


def is_result_name(name: str) -> bool:
    """Nothing else travels, whatever measured code has left in the folder."""
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*\.jsonl?", name))


def result_files(results: Path) -> dict[str, Path]:
    inside = results.resolve()
    paths = (path for path in inside.rglob("*") if path.is_file() and path.resolve() == path)
    named = {str(path.relative_to(inside)): path for path in paths}
    return {name: path for name, path in named.items() if is_result_name(name)}


def merge_results(theirs: Path, ours: Path) -> None:
    """Only `ours` changes. Of two readings of one case at one commit, the later is kept."""
    differing = set()
    for name, path in result_files(theirs).items():
        if not (ours / name).exists():
            write_atomically(ours / name, path.read_bytes())
        elif (ours / name).read_bytes() != path.read_bytes():
            differing.add(path)
    if not differing:
        return
    Journal(ours).add(Journal(theirs).entries)
    if listed := read_json(theirs / CATALOG_FILE, "version"):
        own = read_json(ours / CATALOG_FILE, "version") or {}
        write_json(ours / CATALOG_FILE, {**listed, **own}, indent=1)
    cases = {case.name: case for benchmark in read_catalog(ours) for case in benchmark.cases}
    for other in all_stores(theirs.resolve()):
        store = Store(ours, other.machine, other.epoch)
        if not {*other.spans()} <= {*store.spans()} or any(
            change not in store.changes() for change in other.changes()
        ):
            store.save_findings(other.changes(), other.spans())
        _take_later_readings(other, store, differing, cases)
        _adopt_calibration(other, store, cases)


def _take_later_readings(
    other: Store, store: Store, differing: Collection[Path], cases: Mapping[str, Case]
) -> None:
    for path in other.folder.glob(f"*-{other.epoch.env_name}.json"):
        if path in differing and (content := read_result_file(path)):
            commit = content["commit_hash"]
            own = store.readings(commit)
            later = [
                reading
                for name, reading in other.readings(commit).items()
                if name not in own or reading.measured_at > own[name].measured_at
            ]
            _save(store, commit, later, cases)


def _adopt_calibration(other: Store, store: Store, cases: Mapping[str, Case]) -> None:
    """Two runs that began one line calibrated it apart, which would put a step into it."""
    own = store.all_calibrations
    published = {item.key: item for item in other.all_calibrations}
    factors = {
        (item.name, item.version): published[item.key].seconds / item.seconds
        for item in own
        if not item.anchor and item.key in published
    }
    # An anchor's time is a multiple of the reference's, and moves with it.
    moved = (
        msgspec.structs.replace(item, seconds=item.seconds * factors.get(item.key[:2], 1))
        for item in own
    )
    joined = {item.key: item for item in moved} | published
    if list(joined.values()) != own:
        store.replace_calibrations(list(joined.values()))
    if set(own) <= set(joined.values()):
        return
    for commit, readings in store.all_readings():
        rescaled = [
            _rescaled(reading, standing.seconds / reading.calibration, standing.seconds)
            for reading in readings.values()
            if (standing := joined.get((reading.name, reading.version, reading.anchor)))
            and reading.calibration
            and reading.calibration != standing.seconds
        ]
        _save(store, commit, rescaled, cases)


def _rescaled(reading: Reading, factor: float, calibration: float) -> Reading:
    return msgspec.structs.replace(
        reading,
        value=reading.value and reading.value * factor,
        low=reading.low and reading.low * factor,
        high=reading.high and reading.high * factor,
        samples=[sample * factor for sample in reading.samples],
        calibration=calibration,
    )


def _save(store: Store, commit: str, readings: list[Reading], cases: Mapping[str, Case]) -> None:
    current = [
        (case, reading)
        for reading in readings
        if (case := cases.get(reading.name)) and case.benchmark.version == reading.version
    ]
    if current:
        # The commit's file exists, so its id is all that the store needs.
        store.save(Commit(commit, (), 0, "", "", ()), current)
