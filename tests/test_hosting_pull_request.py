"""The comment, the check and the label of a pull request, from made-up comparisons."""

import re
import shlex
import time
from dataclasses import replace

import pytest
from github_stand_in import BASE, LABEL, Refusal
from proposals import (
    BROKEN,
    FIRST,
    OTHER,
    SAME,
    SECOND,
    SLOWER,
    compared,
    diff_of,
    github,
    proposal,
)

from torchrec_asv.core.edit_records import EditReach, Miss
from torchrec_asv.core.errors import UserError
from torchrec_asv.diff.report import as_markdown
from torchrec_asv.diff.summary import Diff

__all__ = ["github", "proposal"]  # Fixtures.


def test_the_comment_has_all_that_a_decision_needs(proposal, github):
    proposal.measured(SLOWER)
    assert proposal.report() == "failure"
    body = proposal.comment
    assert as_markdown(SLOWER) in body
    assert "### Regression: 1 slower, 1 the same within 3%." in body
    assert (
        "| slower | `kjt.ToDict.time_to_dict(keys=500, mode='eager')` | 100 us | 200 us |" in body
    )
    assert "torchrec/sparse/jagged_tensor.py:2712" in body
    assert "Not measured:\n\n- `_on_gpu` (`torchrec/sparse/gpu.py:7`)" in body
    assert f"a maintainer can set the label `{LABEL}`" in body
    fetch, diff = map(shlex.split, re.findall(r"^    (.*)", body, re.MULTILINE)[-2:])
    assert fetch == ["git", "fetch", "origin", BASE, FIRST]
    ends = [f"{BASE[:12]}...{FIRST[:12]}"]
    assert diff[:-1] == ["torchrec-asv", "diff", *ends, "--workspace", "my perf", "-b"]
    assert [bool(re.search(diff[-1], c.case.name)) for c in SLOWER.comparisons] == [True, False]
    assert proposal.check["output"]["summary"] == body
    assert github.labels == [LABEL]
    assert github.tokens_at_storage == [None]


def test_one_comment_is_edited_in_place_and_only_when_it_differs(proposal, github):
    proposal.measured(SLOWER)
    proposal.report()
    for _ in range(5):  # Pages of them, and each an older copy of ours.
        github.comments[1].insert(0, github.comment(9, proposal.comment, user={"type": "User"}))
    copied, writes = proposal.comment, github.writes
    proposal.report()
    assert github.writes == writes

    proposal.measured(SAME, SECOND)
    assert proposal.report() == "success"
    assert "### No regression" in proposal.comment and SECOND[:8] in proposal.comment
    assert LABEL not in proposal.comment
    assert [item["body"] for item in github.comments[1][:-1]] == [copied] * 5


@pytest.mark.parametrize(
    ("found", "state", "comments"),
    [
        (SAME, "success", 0),
        (Diff("base", "head", 3), "success", 0),
        (diff_of(compared("faster")), "success", 1),
        (diff_of(compared("same"), miss=Miss.NO_CASE), "success", 1),
        (diff_of(compared("inconclusive"), miss=Miss.TOO_NOISY), "action_required", 1),
        (Diff("base", "head", 3, reach=[EditReach(OTHER, [], Miss.NO_CASE)]), "neutral", 1),
    ],
)
def test_the_check_follows_the_outcome_and_only_news_starts_a_comment(
    proposal, github, found, state, comments
):
    proposal.measured(found)
    assert (proposal.report(), len(github.comments[1])) == (state, comments)
    assert proposal.check["output"]["title"] == found.conclusion()


def test_the_label_holds_only_for_the_head_on_which_it_was_set(proposal, github):
    proposal.measured(SLOWER)
    github.set_label(proposal.pull, name="documentation")
    assert proposal.report() == "failure"
    github.set_label(proposal.pull)
    assert proposal.report() == "success"
    assert "### Accepted by `maintainer`" in proposal.comment
    assert as_markdown(SLOWER) in proposal.comment

    proposal.measured(SLOWER, SECOND)
    github.set_label(proposal.pull, name="bug")
    assert proposal.report() == "failure"
    assert f"It was set for {FIRST[:8]}, and the push since then ended it." in proposal.comment
    assert [label["name"] for label in proposal.pull["labels"]] == ["documentation", "bug"]
    writes = github.writes
    assert (proposal.report(), github.writes) == ("failure", writes)

    github.set_label(proposal.pull)
    assert proposal.report() == "success"
    github.set_label(proposal.pull, is_set=False)
    assert proposal.report() == "failure"
    assert "Accepted" not in proposal.comment


def test_a_push_that_overtakes_the_label_is_not_accepted(proposal, github):
    proposal.measured(SLOWER)
    github.set_label(proposal.pull)
    proposal.measured(SLOWER, SECOND)
    assert proposal.report() == "failure"


def test_a_label_that_is_set_while_the_head_is_measured_waits_for_the_result(proposal, github):
    run = proposal.measured(SLOWER)
    run |= {"status": "in_progress", "conclusion": None}
    github.set_label(proposal.pull, name=LABEL.title())
    assert (proposal.report(), github.comments[1]) == (None, [])
    run |= {"status": "completed", "conclusion": "success"}
    assert proposal.report() == "success"


@pytest.mark.parametrize(
    ("setting", "why", "stays"),
    [
        ({"by": "triager"}, "`triager` set it, but may not write", False),
        ({"by": "labeler[bot]"}, "`labeler[bot]` set it, but may not write", False),
        ({"starts_run": False}, "remove it, and set it again", True),
    ],
)
def test_a_label_that_does_not_count_is_explained(proposal, github, setting, why, stays):
    proposal.measured(SLOWER)
    github.set_label(proposal.pull, **setting)
    assert proposal.report() == "failure"
    assert why in proposal.comment
    assert bool(proposal.pull["labels"]) == stays


@pytest.mark.parametrize(
    ("found", "state"),
    [
        (diff_of(compared("slower"), BROKEN), "failure"),
        (replace(SLOWER, requires_coverage=True), "failure"),
        (diff_of(compared("slower"), miss=Miss.OUT_OF_TIME), "failure"),
        (diff_of(compared("inconclusive"), miss=Miss.TOO_NOISY), "action_required"),
    ],
)
def test_the_label_excuses_nothing_but_a_slowdown(proposal, github, found, state):
    proposal.measured(found)
    github.set_label(proposal.pull)
    assert proposal.report() == state
    assert "accepts a slowdown, but not" in proposal.comment


def test_the_runs_of_other_forks_heads_and_pull_requests_do_not_count(proposal, github):
    proposal.measured(SAME)
    proposal.pull["head"]["sha"] = SECOND
    assert proposal.report() is None
    proposal.measured(SLOWER)
    other = github.propose(SECOND, owner="neighbour")
    proposal.measured(SAME)["head_repository"] = other["head"]["repo"]
    proposal.measured(SAME, number=other["number"])
    assert proposal.report() == "failure"
    assert github.comments[other["number"]] == []


@pytest.mark.parametrize("slower", [400, 1])
def test_a_long_report_is_cut_to_fit_and_keeps_its_verdict_and_command(proposal, slower):
    cases = [compared("slower" if keys < slower else "same", keys) for keys in range(1000)]
    proposal.measured(diff_of(*cases))
    assert proposal.report() == "failure"
    body = proposal.comment
    assert 60_000 < len(body.encode()) <= 65_535
    for part in (f"### Regression: {slower} slower", "too long for a comment", "git fetch", LABEL):
        assert part in body
    assert body.count("<details>") == body.count("</details>")


@pytest.mark.parametrize(
    ("refusal", "times", "waits"),
    [
        (Refusal(403, headers={"Retry-After": "17"}), 1, [17]),
        (Refusal(429), 2, [60, 120]),
        (Refusal(403, "You have exceeded a secondary rate limit"), 1, [60]),
    ],
)
def test_a_rate_limit_is_waited_out(proposal, github, refusal, times, waits):
    proposal.measured(SLOWER)
    github.refusals += [("POST", "comments", refusal)] * times
    assert proposal.report() == "failure"
    assert [wait for wait in github.waits if wait > 1] == waits
    assert "Regression" in proposal.comment


def test_a_spent_quota_is_waited_for_only_if_it_returns_soon(proposal, github, monkeypatch):
    now = int(time.time())
    monkeypatch.setattr("torchrec_asv.hosting.rest.time", lambda: now)
    proposal.measured(SAME)
    for seconds in (30, 3000):
        headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(now + seconds)}
        github.refusals.append(("GET", "pulls", Refusal(403, headers=headers)))
    with pytest.raises(UserError, match="rate limit lasts for another 3,001 s"):
        proposal.report()
    assert (github.waits, len(github.requests)) == ([31], 2)


def test_a_read_is_repeated_and_a_comment_that_may_exist_is_not(proposal, github):
    proposal.measured(SLOWER)
    github.refusals += [("GET", "comments", Refusal(502))] * 2
    github.failures_after_writing.append(("POST", "comments", Refusal(502)))
    with pytest.raises(UserError, match=r"comment on #1 .* answered 502"):
        proposal.report()
    assert proposal.report() == "failure"
    assert len(github.comments[1]) == 1


def test_a_refused_token_names_the_remedy_and_a_refused_comment_keeps_the_check(proposal, github):
    proposal.measured(SLOWER)
    with pytest.raises(UserError, match=r"401 \(Bad credentials\). Check GITHUB_TOKEN") as caught:
        proposal.report(token="expired-secret")
    assert "expired-secret" not in str(caught.value)
    github.permissions = dict.fromkeys(("actions", "contents", "pull-requests"), "read")
    github.permissions["checks"] = "write"
    with pytest.raises(UserError, match="The token needs `pull-requests: write`"):
        proposal.report()
    assert proposal.check["conclusion"] == "failure"
    assert not any(wait > 1 for wait in github.waits)


def test_a_workflow_that_cannot_write_checks_is_told_how_to_upgrade(proposal, github):
    proposal.measured(SAME)
    github.permissions = dict.fromkeys(("actions", "contents"), "read")
    github.permissions |= dict.fromkeys(("pull-requests", "statuses"), "write")
    with pytest.raises(UserError, match=r"needs `checks: write`.* delete .* init DIR --workflows"):
        proposal.report()


def test_the_run_that_the_event_names_counts_while_the_list_lags(proposal, github):
    run = proposal.measured(SLOWER)
    run["lags"] = True
    assert proposal.report(run) == "failure"
    run["lags"] = False
    github.set_label(proposal.pull)
    github.runs[-1]["lags"] = True
    assert proposal.report(github.runs[-1]) == "success"


def test_an_edit_of_the_title_leaves_the_result(proposal, github):
    proposal.measured(SLOWER)
    github.run(proposal.pull, conclusion="skipped")
    github.run(proposal.pull, status="queued", conclusion=None)
    assert proposal.report() == "failure"


def test_each_base_of_one_branch_has_a_result_and_the_required_check_the_worst(proposal, github):
    github.branches["release"] = [BASE]
    other = github.propose(FIRST, onto="release")
    proposal.measured(SLOWER)
    proposal.measured(SAME, number=other["number"])
    proposal.report()
    assert {check["name"]: check["conclusion"] for check in github.checks[FIRST]} == {
        "torchrec-asv (main)": "failure",
        "torchrec-asv (release)": "success",
        "torchrec-asv": "failure",
    }
