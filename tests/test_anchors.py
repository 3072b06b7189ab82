from dataclasses import replace
from types import SimpleNamespace

import pytest
from fakes import EPOCH, MACHINE, TIMED, commit, paired, reading

from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.records import Measurement, Side
from torchrec_asv.results.store import Store
from torchrec_asv.timeline.anchors import REFERENCE, Anchors

SLOW, LATER = commit(1), commit(2)


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path, MACHINE, EPOCH)
    store.calibrate(TIMED, 2.0)
    return store


def anchors_of(store, history=(SLOW.id,)):
    lookup = SimpleNamespace(find=history.__contains__, commit=str)
    return Anchors(SimpleNamespace(reference="reference", history=lookup, target_at=str), store)


def pairing(anchor, ratio):
    return anchor, paired([ratio] * 10)


def test_a_commit_near_the_reference_is_paired_once(store):
    assert anchors_of(store).better(TIMED, LATER, [pairing(REFERENCE, 1.2)]) is None
    assert list(store.calibrations(TIMED)) == [REFERENCE]


def test_a_far_commit_is_linked_twice_and_then_stands_in(store):
    anchors, links = anchors_of(store), [pairing(REFERENCE, 8), pairing(REFERENCE, 12.5)]
    assert anchors.better(TIMED, SLOW, links[:1]) == REFERENCE
    assert anchors.better(TIMED, SLOW, links) == SLOW.id
    assert anchors.better(TIMED, SLOW, [*links, pairing(SLOW.id, 1)]) is None
    assert store.calibrations(TIMED) == {REFERENCE: 2, SLOW.id: pytest.approx(20)}
    assert anchors.likely(TIMED, LATER) == SLOW.id


@pytest.mark.parametrize(
    ("used", "ratio", "wanted"),
    [(REFERENCE, 9.5, SLOW.id), (SLOW.id, 0.1, REFERENCE), (SLOW.id, 1.1, None)],
)
def test_a_commit_goes_to_what_it_is_like(store, used, ratio, wanted):
    store.calibrate(TIMED, 20.0, SLOW.id)
    assert anchors_of(store).better(TIMED, LATER, [pairing(used, ratio)]) == wanted


def test_halfway_between_two_anchors_the_one_in_use_stays(store):
    store.calibrate(TIMED, 2.8, SLOW.id)
    assert anchors_of(store).better(TIMED, LATER, [pairing(REFERENCE, 1.22)]) is None
    assert anchors_of(store).better(TIMED, LATER, [pairing(SLOW.id, 0.82)]) is None


def test_a_new_anchor_is_linked_to_the_nearest(store):
    store.calibrate(TIMED, 20.0, SLOW.id)
    anchors, pairings = anchors_of(store), [pairing(SLOW.id, 0.2)]
    for wanted in (REFERENCE, REFERENCE, LATER.id):
        assert anchors.better(TIMED, LATER, pairings) == wanted
        pairings.append(pairing(wanted, 1.5))
    assert store.calibrations(TIMED)[LATER.id] == pytest.approx(3)


def test_a_new_run_goes_on_with_the_anchor_of_the_parent(store):
    store.calibrate(TIMED, 20.0, SLOW.id)
    store.save(SLOW, [(TIMED, reading(TIMED, 20, anchor=SLOW.id, calibration=20))])
    child = replace(LATER, parents=(SLOW.id,))
    assert anchors_of(store).likely(TIMED, child) == SLOW.id
    assert anchors_of(store, history=()).likely(TIMED, child) == REFERENCE


@pytest.mark.parametrize(("anchor", "is_shown"), [(SLOW.id, True), (LATER.id, False)])
def test_the_error_of_two_links_is_no_step(anchor, is_shown):
    far = {"calibration": 20, "reference_calibration": 2}
    ends = reading(TIMED, 20, anchor=SLOW.id, **far), reading(TIMED, 22, anchor=anchor, **far)
    assert Rule(0.03).is_step(*ends, "time") == is_shown


def test_an_anchor_that_a_rebase_lost_or_that_fails_is_not_used(store):
    store.calibrate(TIMED, 20.0, SLOW.id)
    links = [pairing(REFERENCE, 10)] * 2
    assert anchors_of(store, history=()).better(TIMED, LATER, links) == LATER.id
    alone = Measurement(head=Side(values=[1.0]), base=Side(status="failed"))
    assert anchors_of(store).better(TIMED, LATER, [(SLOW.id, alone)]) == REFERENCE
