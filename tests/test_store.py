import math
import os
import shutil
from pathlib import Path

import pytest
from asv.results import Results
from fakes import EPOCH, MACHINE, TIMED, benchmark, commit, reading
from msgspec.structs import replace

from torchrec_asv.core.errors import UserError
from torchrec_asv.core.finding_records import Change, Undecided
from torchrec_asv.hosting.journal import Journal
from torchrec_asv.results.catalog import read_catalog, write_catalog
from torchrec_asv.results.json_lines import FORMAT_VERSION
from torchrec_asv.results.lock import lock_results
from torchrec_asv.results.store import Store, all_stores

FIRST = commit(1)
SIZES = benchmark("a.A.time_sizes", params=[["1", "2", "3"]])


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path, MACHINE, EPOCH)
    store.describe({"torch": "2.13.0"})
    store.calibrate(TIMED, 4.0)
    store.save(FIRST, [(TIMED, reading(TIMED, 2.0, calibration=4.0))])
    return store


def as_asv_sees(store, grid):
    (path,) = store.folder.glob(f"{FIRST.id[:8]}-*.json")
    return Results.load(str(path), MACHINE.name).get_result_value(SIZES.name, grid)


def test_asv_reads_values_failures_and_gaps(store):
    one, two, three = SIZES.cases
    store.save(FIRST, [(one, reading(one, 5.0)), (two, reading(two, None, status="failed"))])
    value, failed, missing = as_asv_sees(store, SIZES.params)
    assert (value, failed, math.isnan(missing)) == (5.0, None, True)
    assert three.name not in store.readings(FIRST.id)


def test_other_parameters_neither_overwrite_nor_hide(store, tmp_path):
    other = benchmark(SIZES.name, params=[["9"]])
    for each in (SIZES, other):
        write_catalog(tmp_path, [each], {each.name})
        store.save(FIRST, [(case, reading(case, float(case.params[0]))) for case in each.cases])
    (listed,) = read_catalog(tmp_path)
    assert as_asv_sees(store, listed.params) == [9, 1, 2, 3]


def test_another_selection_hides_no_benchmark_even_if_the_list_was_lost(store, tmp_path):
    write_catalog(tmp_path, [TIMED.benchmark, SIZES], {SIZES.name})
    assert [item.name for item in read_catalog(tmp_path)] == [TIMED.name, SIZES.name]


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:-9], lambda text: "", lambda text: f"<<<<<<< HEAD\n{text}=======\n"],
)
def test_a_damaged_file_is_named_set_aside_and_measured_again(store, capsys, suffix, damage):
    store.save(commit(2), [(TIMED, reading(TIMED, 3.0))])
    (path,) = store.folder.glob(f"{FIRST.id[:8]}-*.{suffix}")
    path.write_text(damaged := damage(path.read_text()))
    assert store.readings(FIRST.id) == {}
    assert path.name in capsys.readouterr().err
    assert [kept.read_text() for kept in store.folder.glob("*.damaged-*")] == [damaged]
    assert store.readings(commit(2).id)[TIMED.name].value == 3.0


def test_the_calibration_is_taken_once_and_outlives_its_file(store, tmp_path):
    store.calibrate(TIMED, 7.0)
    store.calibrate(TIMED, 40.0, FIRST.id)
    anchored = {"anchor": FIRST.id, "calibration": 40.0, "reference_calibration": 4.0}
    store.save(FIRST, [(TIMED, reading(TIMED, 41.0, **anchored))])
    assert store.calibrations(TIMED) == {"": 4.0, FIRST.id: 40.0}
    next(store.folder.glob("calibration-*")).write_text("<<<<<<<")
    assert Store(tmp_path, MACHINE, EPOCH).calibrations(TIMED) == {"": 4.0, FIRST.id: 40.0}


def test_a_conflict_of_two_calibrations_leaves_no_step(store, tmp_path):
    write_catalog(tmp_path, [TIMED.benchmark], {TIMED.name})
    anchored = {"anchor": FIRST.id, "calibration": 80.0, "reference_calibration": 8.0}
    store.save(commit(2), [(TIMED, reading(TIMED, 4.0, calibration=8.0))])
    store.save(commit(3), [(TIMED, reading(TIMED, 80.0, **anchored))])
    next(store.folder.glob("calibration-*")).write_text("<<<<<<<")
    Store(tmp_path, MACHINE, EPOCH).restore_calibrations()
    assert [found[TIMED.name].value for _, found in store.all_readings()] == [2, 2, 40]


def test_lost_descriptions_lose_no_result(store, tmp_path):
    for path in (store.folder / "machine.json", *store.folder.glob("epoch-*")):
        path.write_text("{")
    (found,) = all_stores(tmp_path)
    assert (found.machine, found.readings(FIRST.id)[TIMED.name].value) == (MACHINE, 2.0)


def test_a_full_disk_leaves_earlier_results_whole(store):
    (path,) = store.folder.glob(f"{FIRST.id[:8]}-*.json")
    path.with_name(f".{path.name}.partial").symlink_to("/dev/full")
    case = SIZES.cases[0]
    with pytest.raises(UserError, match="No space left"):
        store.save(FIRST, [(case, reading(case, 1.0))])
    assert list(store.readings(FIRST.id)) == [TIMED.name]
    store.save(FIRST, [(case, reading(case, 1.0))])
    assert list(store.readings(FIRST.id)) == [TIMED.name, case.name]


def test_a_file_of_a_later_release_is_refused_and_left_alone(store):
    (path,) = store.folder.glob(f"{FIRST.id[:8]}-*.jsonl")
    path.write_text(path.read_text().replace(f'"version":{FORMAT_VERSION}', '"version":999', 1))
    with pytest.raises(UserError, match="Upgrade"):
        store.readings(FIRST.id)
    assert path.exists()


def test_a_range_does_not_replace_the_commit_that_it_ends_in(store):
    found = {"commit": "c", "name": TIMED.name, "metric": "time", "version": "v1"}
    size = {"ratio": 2, "low": 1.9, "high": 2.1, "confirmed": True}
    for kind, since in (("commit", "b"), ("range", "a")):
        store.save_findings([Change(kind=kind, since=since, **found, **size)], [])
    assert [change.since for change in store.changes()] == ["b", "a"]


def test_a_second_writer_is_told_the_first_ones_process(tmp_path):
    with (
        lock_results(tmp_path),
        pytest.raises(UserError, match=f"Process {os.getpid()} "),
        lock_results(tmp_path),
    ):
        pass


def test_results_of_format_1_open_whole(tmp_path):
    shutil.copytree(Path(__file__).parent / "samples" / "format-1", tmp_path / "results")
    (store,) = all_stores(tmp_path / "results")
    assert store.epoch.versions["fbgemm-gpu-cpu"] == "1.8.0"
    readings = [item for _, found in store.all_readings() for item in found.values()]
    assert {item.status for item in readings} == {"ok", "skipped"}
    times = [item for item in readings if item.paired]
    assert times
    assert all(len(item.raw) == len(item.raw_reference) >= 10 for item in times)
    cases = {c.name: c for b in read_catalog(tmp_path / "results") for c in b.cases}
    assert all(store.calibrations(cases[r.name])[r.anchor] == r.calibration for r in times)
    assert any(item.anchor for item in times)
    assert (len(readings), max(item.value or 0 for item in readings)) == (9, 20_946_944)
    assert 3.0121e-05 in [item.value for item in times]
    assert [round(change.ratio, 2) for change in store.changes()] == [3.91, 0.35]
    assert all(change.explanation.causes for change in store.changes())
    assert store.searched()
    journal = Journal(tmp_path / "results")
    assert (journal.last_night.finished, len(journal.backfills)) == (True, 1)
    assert [item.issue for item in journal.reported] == [0, 1]
    assert not list(tmp_path.rglob("*.damaged-*"))


def test_results_of_format_2_open_whole(tmp_path):
    shutil.copytree(Path(__file__).parent / "samples" / "format-2", tmp_path / "results")
    (store,) = all_stores(tmp_path / "results")
    (leak,) = (b for b in read_catalog(tmp_path / "results") if b.metric == "leaked_bytes")
    readings = [item for _, found in store.all_readings() for item in found.values()]
    assert len(readings) == 14
    assert [item.value for item in readings if item.benchmark == leak.name] == [0, 0]
    assert 2.388e-06 in [item.value for item in readings if item.paired]
    (change,) = store.changes()
    assert (round(change.ratio, 2), round(change.breakdown.typical, 2)) == (0.09, 0.09)
    assert store.searched()
    assert not list(tmp_path.rglob("*.damaged-*"))


def test_results_of_format_3_open_whole(tmp_path):
    shutil.copytree(Path(__file__).parent / "samples" / "format-3", tmp_path / "results")
    (store,) = all_stores(tmp_path / "results")
    edited_at = dict(store.every_version())["6ca065ed836a6bb18e60dc8b63e696181404d9b3"]
    assert [item.value for item in edited_at if item.name == "dial.track_spins"] == [150, 300]
    assert [(c.ratio, c.status) for c in store.changes()] == [(1.5, "ok"), (None, "failed")]
    undecided = [item.name for item in store.searched() if isinstance(item, Undecided)]
    assert undecided == ["dial.track_rows"] * 2
    assert not list(tmp_path.rglob("*.damaged-*"))


def test_a_follow_up_opens_and_gives_way_only_to_a_later_tip(tmp_path):
    shutil.copytree(Path(__file__).parent / "samples" / "format-2-followups", tmp_path / "results")
    (store,) = all_stores(tmp_path / "results")
    (first,) = store.follow_ups()
    assert (round(first.ratio, 3), first.commit[:8], first.at_tip) == (1.004, "1e70bf45", True)
    kept = replace(first, commit="before a relapse", at_tip=False)
    later = replace(first, commit="next tip", measured_at=first.measured_at + 1)
    store.save_follow_ups([kept, later])
    store.save_follow_ups([first])
    assert {*store.follow_ups()} == {kept, later}


@pytest.mark.parametrize(
    ("reason", "stored", "transient"),
    [
        ("cannot be imported: gave no answer in 60 s", None, True),
        ("ran out of memory (see memory_limit_gb)", None, True),
        ("was killed, most likely for lack of memory", None, True),
        ("ValueError: no", None, False),
        ("ValueError: the peer gave no answer in time", False, False),
    ],
)
def test_a_failure_from_the_first_release_is_still_tried_again(store, reason, stored, transient):
    failure = reading(TIMED, None, status="failed", reason=reason, transient=stored)
    store.save(commit(9), [(TIMED, failure)])
    assert store.readings(commit(9).id)[TIMED.name].transient is transient
