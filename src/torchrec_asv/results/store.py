"""The results of one machine in one epoch: asv's files, and ours beside them."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from torchrec_asv.core.edit_records import CommitReach, Functions, join_reach, latest_functions
from torchrec_asv.core.finding_records import Change, FollowUp, Span, Undecided
from torchrec_asv.core.records import Calibration, Case, Commit, Epoch, Machine, Reading
from torchrec_asv.results import asv_format
from torchrec_asv.results.calibration import rescaled, used_by
from torchrec_asv.results.catalog import read_catalog
from torchrec_asv.results.json_lines import read_records, write_records
from torchrec_asv.results.migration import migrated


class Store:
    def __init__(self, results: Path, machine: Machine, epoch: Epoch) -> None:
        self.folder = results / machine.name
        self.machine = machine
        self.epoch = epoch
        self._lock = threading.RLock()

    def describe(self, versions: dict[str, str]) -> None:
        """Says what the results of this machine and epoch were measured with."""
        described = {**self._machine_params(), "version": 1}
        asv_format.write_json(self.folder / "machine.json", described, indent=1)
        if not read_records(self._path("epoch"), Epoch):
            now = int(time.time())
            epoch = msgspec.structs.replace(self.epoch, started_at=now, versions=versions)
            write_records(self._path("epoch"), "epoch", [epoch])

    def readings(self, commit: str) -> dict[str, Reading]:
        """Reads a commit's readings that both files hold, by case name. They need no measuring."""
        return {name: found for name, found in self.cells(commit).items() if found.measured_at}

    def cells(self, commit: str) -> dict[str, Reading]:
        """Reads a commit's readings by case name, with bare ones where only asv's file has one."""
        with self._lock:
            content = asv_format.read_result_file(self._result_file(commit))
            return self._join(content, self._details(content)) if content else {}

    def all_readings(self) -> Iterator[tuple[str, dict[str, Reading]]]:
        """Yields each commit's id and readings, with bare ones where only asv's file has one."""
        for content in self._result_files():
            yield content["commit_hash"], self._join(content, self._details(content))

    def every_version(self) -> Iterator[tuple[str, list[Reading]]]:
        """Yields each commit's id and readings, also of versions that asv's files do not hold."""
        for content in self._result_files():
            yield content["commit_hash"], self._with_superseded(content)

    def versions_at(self, commit: str) -> dict[tuple[str, str], Reading]:
        """Reads a commit's readings of every version, by case name and version."""
        with self._lock:
            content = asv_format.read_result_file(self._result_file(commit))
            found = self._with_superseded(content) if content else []
        return {(r.name, r.version): r for r in found if r.measured_at}

    def save(
        self,
        commit: Commit,
        measured: Iterable[tuple[Case, Reading]],
        superseded: Iterable[Reading] = (),
    ) -> None:
        """Stores readings at a commit. Each takes the place only of one of its own version."""
        path = self._result_file(commit.id)
        with self._lock:
            stored = asv_format.read_result_file(path)
            content = stored or self._empty_result(commit)
            # `asv rm` takes a benchmark out of asv's file, and means all its versions.
            kept = [
                r for r in self._details(content) if not stored or r.benchmark in stored["results"]
            ]
            unplaced = [*_superseded(content, kept), *superseded]
            details = {(r.name, r.version): r for r in [*kept, *unplaced]}
            for case, reading in measured:
                asv_format.put_cell(content, reading, case.benchmark.params)
                details[case.name, reading.version] = reading
            # A benchmark with no row counts as removed, and so does a case that its row lacks.
            for reading in unplaced:
                if asv_format.has_room_for(content, reading):
                    asv_format.put_cell(content, details[reading.name, reading.version])
            # Ours first: a reading counts only once asv's file has it too.
            write_records(path.with_suffix(".jsonl"), "readings", details.values())
            asv_format.write_json(path, content)

    def amend(self, commit: str, readings: Sequence[Reading]) -> None:
        """Stores readings at a commit that has a file already.

        Only the listed version of a benchmark displaces another in asv's file.
        """
        if readings:
            cases = self._listed_cases
            current = [(cases[key], r) for r in readings if (key := (r.name, r.version)) in cases]
            self.save(Commit(commit, (), 0, "", "", ()), current, superseded=readings)

    def calibrate(self, case: Case, seconds: float, anchor: str = "") -> None:
        """Stores a case's seconds at an anchor. The first value stands for the whole epoch."""
        offered = Calibration(case.name, case.benchmark.version, float(f"{seconds:.5g}"), anchor)
        with self._lock:
            if anchor not in self.calibrations(case):
                self.write_calibrations([*self.all_calibrations, offered])

    def calibrations(self, case: Case) -> dict[str, float]:
        """Gives a case's seconds by anchor. The reference is the empty anchor."""
        wanted = case.name, case.benchmark.version
        with self._lock:
            found = (item for item in self.all_calibrations if (item.name, item.version) == wanted)
            return {item.anchor: item.seconds for item in found}

    def recalibrate(self, calibrations: list[Calibration]) -> None:
        """Brings every reading onto the scale of these calibrations, and stores them.

        The readings move first, so that a second call finishes an interrupted one.
        """
        seconds = {item.key: item.seconds for item in calibrations}
        with self._lock:
            for commit, readings in self.every_version():
                self.amend(commit, [new for r in readings if (new := rescaled(r, seconds)) != r])
            self.write_calibrations(calibrations)

    def restore_calibrations(self) -> None:
        """Rebuilds a lost file of calibrations, and brings the readings onto one scale.

        After a merge conflict, the readings of two runs may be on two scales.
        """
        if self.all_calibrations and not self._path("calibration").exists():
            self.recalibrate(self.all_calibrations)

    def write_calibrations(self, calibrations: list[Calibration]) -> None:
        write_records(self._path("calibration"), "calibration", calibrations)
        self.all_calibrations = calibrations

    def changes(self) -> list[Change]:
        return [item for item in self._findings() if isinstance(item, Change)]

    def searched(self) -> list[Span | Undecided]:
        return [item for item in self._findings() if not isinstance(item, Change)]

    def save_findings(
        self, changes: Iterable[Change], searched: Iterable[Span | Undecided]
    ) -> None:
        """Stores changes and stretches in one file, so that no span outlasts its changes."""
        with self._lock:
            findings = {_identity(item): item for item in [*self._findings(), *changes, *searched]}
            write_records(self._path("findings"), "findings", findings.values())

    def follow_ups(self) -> list[FollowUp]:
        with self._lock:
            return read_records(self._path("followups"), FollowUp)

    def save_follow_ups(self, pairings: Iterable[FollowUp]) -> None:
        """Stores the pairings. Of two that answer the same question, the later is kept."""
        with self._lock:
            stored = self.follow_ups()
            kept = {
                (p.name, p.version, p.since, "" if p.at_tip else p.commit): p
                for p in sorted([*stored, *pairings], key=lambda p: p.measured_at)
            }
            if {*kept.values()} != {*stored}:
                write_records(self._path("followups"), "followups", kept.values())

    def reach(self) -> list[CommitReach]:
        return read_records(self._path("reach"), CommitReach)

    def save_reach(self, commits: Iterable[CommitReach]) -> None:
        with self._lock:
            stored = self.reach()
            if (joined := list(join_reach([*stored, *commits]).values())) != stored:
                write_records(self._path("reach"), "reach", joined)

    def functions(self) -> list[Functions]:
        return read_records(self._path("functions"), Functions)

    def save_functions(self, records: Iterable[Functions]) -> None:
        with self._lock:
            stored = self.functions()
            latest = latest_functions([*stored, *records])
            if (kept := [latest[case] for case in sorted(latest)]) != stored:
                write_records(self._path("functions"), "functions", kept)

    def _findings(self) -> list[Change | Span | Undecided]:
        with self._lock:
            return read_records(self._path("findings"), Change | Span | Undecided)

    @cached_property
    def all_calibrations(self) -> list[Calibration]:
        if stored := read_records(self._path("calibration"), Calibration):
            return stored
        # A new calibration would put a step into every series, and the readings hold the old.
        return used_by(reading for _, found in self.every_version() for reading in found)

    @cached_property
    def _listed_cases(self) -> dict[tuple[str, str], Case]:
        """The cases of benchmarks.json, by name and version."""
        listed = (c for benchmark in read_catalog(self.folder.parent) for c in benchmark.cases)
        return {(case.name, case.benchmark.version): case for case in listed}

    def _result_files(self) -> Iterator[dict[str, Any]]:
        paths = sorted(self.folder.glob(f"*-{self.epoch.env_name}.json"))
        return filter(None, map(asv_format.read_result_file, paths))

    def _details(self, content: dict[str, Any]) -> list[Reading]:
        ours = self._result_file(content["commit_hash"]).with_suffix(".jsonl")
        return read_records(ours, Reading)

    def _with_superseded(self, content: dict[str, Any]) -> list[Reading]:
        details = self._details(content)
        return [*_superseded(content, details), *self._join(content, details).values()]

    def _join(self, content: dict[str, Any], stored: Iterable[Reading]) -> dict[str, Reading]:
        details = {(r.benchmark, r.params, r.version): r for r in stored}
        joined = {}
        for cell in asv_format.read_cells(content):
            detail = details.get((cell.benchmark, cell.params, cell.version))
            if detail and detail.value == cell.value:
                joined[cell.name] = migrated(detail)
            elif cell.status != "skipped":
                joined[cell.name] = cell
        return joined

    def _path(self, kind: str) -> Path:
        return self.folder / f"{kind}-{self.epoch.env_name}.jsonl"

    def _result_file(self, commit: str) -> Path:
        return self.folder / f"{commit[:8]}-{self.epoch.env_name}.json"

    def _machine_params(self) -> dict[str, str]:
        machine = self.machine
        return {"machine": machine.name, "cpu": machine.cpu, "arch": machine.arch, "os": "Linux"}

    def _empty_result(self, commit: Commit) -> dict[str, Any]:
        return {
            "commit_hash": commit.id,
            "env_name": self.epoch.env_name,
            "date": commit.date * 1000,
            "params": {**self._machine_params(), "python": self.epoch.python},
            "python": self.epoch.python,
            "requirements": {},
            "env_vars": {"EPOCH": self.epoch.name},
            "result_columns": list(asv_format.COLUMNS),
            "results": {},
            "durations": {},
            "version": asv_format.API_VERSION,
        }


def _superseded(content: dict[str, Any], details: Iterable[Reading]) -> list[Reading]:
    return [migrated(r) for r in details if not asv_format.has_room_for(content, r)]


def _identity(finding: Change | Span | Undecided) -> object:
    if not isinstance(finding, Change):
        return finding
    return finding.name, finding.version, finding.commit, finding.kind, finding.is_failure


def all_stores(results: Path) -> list[Store]:
    """Opens every machine's epochs, oldest first. It rebuilds damaged descriptions from results."""
    stores: list[Store] = []
    for folder in sorted(filter(Path.is_dir, results.glob("[!.]*"))):
        env_names = {path.stem.partition("-")[2] for path in folder.glob("*-virtualenv-*.json")}
        stores += filter(None, (_open_store(folder, env_name) for env_name in sorted(env_names)))
    return sorted(stores, key=lambda store: store.epoch.started_at)


def _open_store(folder: Path, env_name: str) -> Store | None:
    files = map(asv_format.read_result_file, sorted(folder.glob(f"*-{env_name}.json")))
    content = next(filter(None, files), None)
    if not content or "EPOCH" not in content.get("env_vars", {}):
        return None
    params = content["params"]
    if not asv_format.read_json(folder / "machine.json", "machine", "version"):
        described = {name: value for name, value in params.items() if name != "python"}
        asv_format.write_json(folder / "machine.json", {**described, "version": 1}, indent=1)
    unknown = Epoch(
        name=content["env_vars"]["EPOCH"],
        python=content["python"],
        stack="unknown",
        device="unknown",
        reference="unknown",
        threads=0,
        method=0,
    )
    epoch = next(iter(read_records(folder / f"epoch-{env_name}.jsonl", Epoch)), unknown)
    return Store(folder.parent, Machine(folder.name, params["cpu"], params["arch"]), epoch)
