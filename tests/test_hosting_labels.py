"""What the nightly job makes of a label: the cases that the comment showed, up to their size."""

import pytest
from hosted_fork import BENCHMARK, CASE, fork, propose_slowdown
from msgspec.structs import replace
from proposals import github

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.hosting.journal import JOURNAL_FILE, Journal, Reported

__all__ = ["fork", "github"]  # Fixtures.

(OTHER,) = replace(BENCHMARK, name="kjt.Other.time_it", method="kjt.Other.time_it").cases


def merge_labelled(fork, github, commit, **shown):
    pull = propose_slowdown(github, "a" * 40, **shown)
    github.set_label(pull)
    github.merge(pull, commit)


@pytest.mark.parametrize(
    ("shown", "found", "issues"), [(CASE, 1.06, 0), (CASE, 10, 1), (OTHER, 1.05, 1), (OTHER, 10, 1)]
)
def test_what_the_comment_did_not_show_gets_an_issue(fork, github, shown, found, issues):
    fork.night()
    culprit = fork.changed(fork.commit("Slow"), found)
    merge_labelled(fork, github, culprit, case=shown, ratio=1.05)
    assert fork.report(github) == fork.report(github) == [culprit[:8]] * issues


def test_a_label_outlasts_a_rebase(fork, github):
    fork.night()
    culprit = fork.changed(fork.commit("Slow"))
    merge_labelled(fork, github, culprit)
    assert fork.report(github) == []
    (rebased,) = fork.rebase(fork.first, culprit)
    fork.changed(rebased)
    assert fork.report(github) == []


def test_a_label_that_was_stored_with_no_bounds_closes_its_issue(fork, github):
    fork.night()
    culprit = fork.changed(fork.commit("Slow"), 10)
    fork.report(github)
    Journal(fork.results).add([Reported("commit", fork.first, culprit, "", (), accepted="By Ada")])
    fork.report(github)
    assert github.issues[0]["state"] == "closed"


def test_a_label_that_could_not_turn_the_check_green_accepts_nothing(fork, github):
    fork.night()
    culprit = fork.changed(fork.commit("Slow"))
    merge_labelled(fork, github, culprit, beside=[Comparison(OTHER, "failed", ("ok", "failed"))])
    assert fork.report(github) == [culprit[:8]]


def test_a_label_that_was_stored_with_no_bounds_hides_no_failure(fork, github):
    fork.night()
    culprit = fork.broke(fork.commit("Break"))
    Journal(fork.results).add([Reported("commit", fork.first, culprit, "", (), accepted="By Ada")])
    fork.report(github)
    assert ["it breaks" in issue["title"] for issue in github.issues] == [True]


def test_a_commit_whose_cost_is_accepted_gets_one_issue_for_what_it_breaks(fork, github):
    fork.night()
    journal = (fork.results / JOURNAL_FILE).read_bytes()
    culprit = fork.changed(fork.commit("Slow"))
    fork.report(github)
    fork.accept(fork.broke(culprit, OTHER))
    for _ in range(2):
        fork.report(github)
        (fork.results / JOURNAL_FILE).write_bytes(journal)
    found = [("it breaks" in issue["title"], issue["state"]) for issue in github.issues]
    assert found == [(False, "closed"), (True, "open")]


@pytest.mark.parametrize(
    ("message", "closer", "names_it", "issues"),
    [
        ("Slow (#1)", "lander", True, 0),
        (
            "Slow\n\nPull Request resolved: https://example.invalid/a/b/pull/1",
            "sync[bot]",
            False,
            0,
        ),
        ("Slow, from upstream (#1)", "contributor", False, 1),
        ('Revert "Faster (#1)"', "sync[bot]", False, 1),
        ("Slow, from upstream (#99)", "sync[bot]", False, 1),
    ],
)
def test_a_label_holds_for_the_commit_that_a_bot_lands(
    fork, github, message, closer, names_it, issues
):
    fork.night()
    culprit = fork.changed(fork.commit(message))
    pull = propose_slowdown(github, "a" * 40)
    github.set_label(pull)
    github.close(pull, closer, culprit if names_it else None)
    assert len(fork.report(github)) == issues
