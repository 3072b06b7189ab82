"""The cycle's decisions, on real repositories and stored results with made-up numbers."""

import os
import re
import shutil

import pytest
from github_stand_in import Refusal, stand_in_without_waits
from helpers import cli, make_workspace
from hosted_fork import NAME, fork, propose_slowdown

from torchrec_asv.core.errors import UserError
from torchrec_asv.core.finding_records import Span
from torchrec_asv.hosting.github import GitHub
from torchrec_asv.hosting.issues import update_issues
from torchrec_asv.hosting.journal import Journal
from torchrec_asv.hosting.night import report_night
from torchrec_asv.hosting.night_start import start_of_case

__all__ = ["fork"]  # A fixture.


@pytest.fixture
def github(monkeypatch):
    with stand_in_without_waits(monkeypatch) as server:
        yield server


def test_a_resumed_backfill_stays_silent_and_later_commits_do_not(fork, github):
    start, old = fork.commit("Fine"), fork.commit("Old")
    assert fork.night(finish=False, backfill=1).first == start
    new = fork.commit("New")
    night = fork.night()
    assert (night.first, night.tip) == (start, new)
    fork.changed(old)
    fork.changed(new)
    assert fork.report(github) == [new[:8]]
    assert fork.night() is None


def test_only_a_confirmed_open_and_unaccepted_regression_gets_an_issue(fork, github):
    fork.night()
    fork.changed(fork.commit("Later undone"))
    fork.changed(fork.commit("Undo"), 0.5)
    fork.changed(fork.commit("Unconfirmed"), confirmed=False)
    fork.accept(fork.changed(fork.commit("Intended")))
    culprit = fork.changed(fork.commit("Slow"))
    fork.changed(culprit, machine="two")
    assert fork.report(github) == fork.report(github) == [culprit[:8]]


def test_an_issue_that_the_journal_missed_is_not_opened_again(fork, github):
    fork.night()
    culprit = fork.changed(fork.commit("Slow"))
    github.failures_after_writing.append(("POST", "issues", Refusal(502)))
    with pytest.raises(UserError, match="answered 502"):
        fork.report(github)
    github.issues[0]["state"] = "closed"
    for _ in range(4):
        github.add()
    assert fork.report(github) == [culprit[:8]]
    assert [item.issue for item in Journal(fork.results).reported] == [1]


def test_a_copy_by_a_stranger_or_in_a_pull_request_does_not_count(fork, github):
    fork.night()
    culprit = fork.changed(fork.commit("Slow"))
    journal = (fork.results / "nightly.jsonl").read_bytes()
    fork.report(github)
    body = github.issues.pop()["body"]
    (fork.results / "nightly.jsonl").write_bytes(journal)
    github.add(body=body, user={"type": "User"})
    github.add(body=body, pull_request={})
    assert fork.report(github) == [culprit[:8]]


def test_a_rebase_resumes_from_what_is_measured_and_repeats_no_issue(fork, github):
    fork.measured(fork.first)
    old = fork.changed(fork.commit("Old"))
    fork.night()
    new = fork.changed(fork.commit("New"))
    fork.night()
    assert fork.report(github) == [new[:8]]
    rebased = fork.rebase(fork.first, old, new)
    assert fork.night().first == fork.first
    for commit in rebased:
        fork.changed(commit)
    assert fork.report(github) == [new[:8]]


def test_a_history_with_nothing_in_common_is_a_new_backfill(fork, github):
    fork.measured(fork.first)
    fork.night()
    fork.git("checkout", "-q", "--orphan", "anew")
    start = fork.commit("Start again")
    fork.changed(culprit := fork.commit("Slow"))
    shutil.rmtree(fork.results / "one")
    assert fork.night().first == start
    fork.changed(culprit)
    assert fork.report(github) == []


def test_a_change_that_lands_again_gets_a_new_issue(fork, github):
    fork.night()
    culprit = fork.changed(fork.commit("Slow"))
    fork.report(github)
    fork.changed(fork.commit("Revert"), 0.5)
    fork.git("commit", "-q", "--allow-empty", "-C", culprit)
    again = fork.changed(fork.git("rev-parse", "HEAD"))
    assert fork.report(github) == [culprit[:8], again[:8]]


def test_a_range_that_is_narrowed_later_keeps_its_one_issue(fork, github):
    fork.night()
    inside, end = fork.commit("Inside"), fork.commit("End")
    fork.changed(end, kind="range", since=fork.first, reason="the commits between cannot run")
    assert fork.report(github) == [end[:8]]
    assert "could not be narrowed" in github.issues[0]["body"]
    fork.changed(inside, machine="two")
    assert fork.report(github) == [end[:8]]


def test_a_merge_and_a_commit_inside_it_share_one_issue(fork, github):
    fork.night()
    fork.git("checkout", "-q", "-b", "topic")
    inside = fork.commit("Slow")
    fork.git("checkout", "-q", "main")
    fork.git("merge", "-q", "--no-ff", "-m", "Merge", "topic")
    merge = fork.changed(fork.git("rev-parse", "HEAD"))
    assert fork.report(github) == [merge[:8]]
    fork.measured(merge, machine="two")
    fork.changed(inside, machine="two", merge=merge)
    assert fork.report(github) == [merge[:8]]


def test_a_subject_stays_text(fork, github):
    fork.night()
    fork.changed(fork.commit("@octocat `x` <img src=x> | [a](b) fixes #1 " + "long " * 20_000))
    fork.report(github)
    (issue,) = github.issues
    marker, body = issue["body"].split("\n", 1)
    assert marker.startswith("<!-- torchrec-asv commit ")
    assert "@octocat" in body
    outside_code = re.sub(r"(`+).+?\1", "", body)
    assert not re.search(r"[@<\[#]", issue["title"] + outside_code)


def test_a_refusal_names_its_remedy_and_the_issue_waits(fork, github):
    fork.night()
    culprit = fork.changed(fork.commit("Slow"))
    with pytest.raises(UserError, match="Check GITHUB_TOKEN"):
        fork.report(github, token="expired")
    github.refusals.append(("POST", "issues", Refusal(410)))
    with pytest.raises(UserError, match="Turn on Issues"):
        fork.report(github)
    update_issues(fork.workspace, Journal(fork.results), None)
    assert fork.report(github) == [culprit[:8]]


def test_an_issue_is_closed_once_a_pairing_shows_the_fix(fork, github):
    fork.night()
    culprit = fork.changed(fork.commit("Slow"))
    fork.report(github)
    (issue,) = github.issues
    assert f"    torchrec-asv accept {culprit[:12]} --reason" in issue["body"]
    fix = fork.changed(fork.commit("Mend it"), 0.5)
    fork.report(github)
    assert issue["state"] == "open", "The two steps cancel, but that is only an estimate."
    fork.followed_up(culprit, 1.5)
    fork.report(github)
    assert issue["state"] == "open"

    tip = fork.commit("Mend the rest")
    fork.followed_up(culprit)
    fork.report(github)
    assert (issue["state"], issue["state_reason"]) == ("closed", "completed")
    (comment,) = github.comments[1]
    assert "This regression is fixed." in comment["body"]
    pairing = f"Pairing {tip} against {fork.first} gives 0.0% (-0.5% to +0.5%)"
    assert f"| `{NAME}` | 2x | Fixed by {fix}. {pairing} |" in comment["body"]


@pytest.mark.parametrize("lost", [("POST", "comments"), ("PATCH", "issues")])
def test_an_accepted_issue_is_closed_with_one_comment_and_may_be_reopened(fork, github, lost):
    fork.night()
    culprit, other = (fork.changed(fork.commit(subject)) for subject in ("Slow", "Slower"))
    journal = (fork.results / "nightly.jsonl").read_bytes()
    fork.report(github)
    issue, untouched = sorted(github.issues, key=lambda item: other[:8] in item["title"])
    copy = github.add(body=issue["body"], user={"type": "User"})
    (fork.results / "nightly.jsonl").write_bytes(journal)
    fork.accept(culprit, "Ask @octocat")
    plans = github.failures_after_writing if "POST" in lost else github.refusals
    plans.append((*lost, Refusal(422)))
    with pytest.raises(UserError, match="answered 422"):
        fork.report(github)
    fork.report(github)
    assert (issue["state"], issue["state_reason"]) == ("closed", "not_planned")

    issue |= {"state": "open", "state_reason": "reopened"}
    fork.report(github)
    assert [item["state"] for item in (issue, untouched, copy)] == ["open"] * 3
    (comment,) = github.comments[issue["number"]]
    assert "| 2x | Accepted: `Ask @octocat` |" in comment["body"]


def test_a_label_holds_back_the_issue_only_for_the_head_that_was_merged(fork, github):
    fork.night()
    pulls, merged = {}, {}
    for name in ("labelled", "pushed to", "by a triager", "taken off", "plain"):
        pull = pulls[name] = propose_slowdown(github, "a" * 40, name)
        if name != "plain":
            github.set_label(pull, "triager" if name == "by a triager" else "maintainer")
        if name == "pushed to":
            pull["head"]["sha"] = "b" * 40
        if name == "taken off":
            github.set_label(pull, is_set=False)
        merged[name] = fork.changed(fork.commit(name))
        github.merge(pull, merged[name])
    assert sorted(fork.report(github)) == sorted(c[:8] for c in [*merged.values()][1:])

    # It stays accepted once GitHub has deleted its runs, and a label after the merge counts too.
    github.runs[:] = [run for run in github.runs if run["branch"] == "plain"]
    github.set_label(pulls["plain"], starts_run=False)
    assert len(fork.report(github)) == 4
    (closed,) = (item for item in github.issues if item["state"] == "closed")
    assert merged["plain"][:8] in closed["title"]
    assert "on pull request 5" in github.comments[closed["number"]][0]["body"]


def test_a_range_is_accepted_only_if_all_of_it_is_the_pull_requests(fork, github):
    fork.night()
    for is_whole in (True, False):
        since, inside, end = fork.git("rev-parse", "HEAD"), *map(fork.commit, ["Inside", "End"])
        fork.changed(end, kind="range", since=since, reason="the commits between cannot run")
        pull = propose_slowdown(github, end, end)
        github.set_label(pull)
        github.merge(pull, end, *[inside] * is_whole)
    assert fork.report(github) == [end[:8]]


def test_the_site_shows_a_label_and_is_built_when_labels_cannot_be_read(fork, github):
    fork.store().describe({})
    fork.measured(fork.first)
    fork.night()
    culprit = fork.changed(fork.commit("Slow"))
    pull = propose_slowdown(github, culprit)
    github.set_label(pull)
    github.merge(pull, culprit)

    def site():
        return "".join(page.read_text() for page in (fork.root / "html").glob("*.html"))

    github.refusals += [("GET", "pulls", Refusal(502))] * 3
    with pytest.raises(UserError, match="answered 502"):
        report_night(fork.workspace, fork.branch(), github.client(), wants_issues=True)
    assert culprit[:8] in site() and "on pull request 1" not in site()
    report_night(fork.workspace, fork.branch(), github.client(), wants_issues=True)
    assert "on pull request 1" in site() and "infx" not in site()
    assert github.writes == []
    assert "on pull request 1" in fork.git("show", "origin/results:nightly.jsonl")


def test_measured_code_inherits_no_token(monkeypatch, github):
    for name, value in github.environment.items():
        monkeypatch.setenv(name, value)
    assert GitHub.take_from_environment() == github.client()
    assert "GITHUB_TOKEN" not in os.environ


def test_a_case_starts_at_its_last_value_and_passes_what_any_machine_settled(fork):
    good, broken, later, _ = map(fork.commit, ["Good", "Broken", "Later", "Tip"])
    fork.measured(good)
    fork.measured(broken, None, machine="two")
    assert start_of_case(fork.workspace.load_history(), NAME, first=2) == 1
    assert start_of_case(fork.workspace.load_history(), "a.new.case", first=2) == 2
    fork.store("two").save_findings([], [Span(NAME, "1", 0.03, good, later)])
    assert start_of_case(fork.workspace.load_history(), NAME, first=2) == 3


def test_a_shallow_clone_is_refused(fork, tmp_path):
    fork.commit("Second")
    shallow = tmp_path / "shallow"
    fork.git("clone", "-q", "--depth=1", fork.path.as_uri(), shallow)
    workspace = make_workspace(shallow / "perf", shallow)
    assert "fetch-depth: 0" in cli("nightly", cwd=workspace, status=2).stderr
