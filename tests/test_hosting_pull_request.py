"""The comment, the status and the label of a pull request, from made-up comparisons."""

import json
import re
import shlex
import time

import msgspec
import pytest
from github_stand_in import LABEL, Refusal, stand_in_without_waits
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from torchrec_asv.analysis.comparison import Comparison
from torchrec_asv.analysis.estimate import Interval
from torchrec_asv.core.edits import Edit, EditReach, Miss
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.explanations import Cause, Explanation
from torchrec_asv.core.records import Benchmark
from torchrec_asv.hosting.pull_request import report_pull_requests
from torchrec_asv.hosting.pull_request_diff import Check, report_of
from torchrec_asv.hosting.untrusted_markdown import defused
from torchrec_asv.report.diff import Diff, as_markdown

FIRST, SECOND, MERGE = "a" * 40, "b" * 40, "c" * 40
EDIT = Edit("function", "KeyedJaggedTensor.to_dict", "torchrec/sparse/jagged_tensor.py", 2712)
OTHER = Edit("function", "_on_gpu", "torchrec/sparse/gpu.py", 7)
CAUSE = Cause(
    kind="function", name=EDIT.name, file=EDIT.file, line=2712, calls=(1, 1), seconds=(1e-4, 2e-4)
)


def compared(verdict, keys=500, **fields):
    name = "kjt.ToDict.time_to_dict"
    params = {"params": [[str(keys)], ["'eager'"]], "param_names": ["keys", "mode"]}
    benchmark = Benchmark(
        name=name, method=name, metric="time", unit="seconds", version="1", **params
    )
    ratio = {"slower": 2, "faster": 0.5}.get(verdict, 1)
    fields = {
        "values": (1e-4, ratio * 1e-4),
        "ratio": Interval(ratio, ratio / 1.01, ratio * 1.01),
    } | fields
    explanation = Explanation(causes=[CAUSE], tree=None, counts={}) if ratio != 1 else None
    return Comparison(benchmark.cases[0], verdict, explanation=explanation, **fields)


def diff_of(*comparisons, miss=None):
    reach = [EditReach(EDIT, [item.case.name for item in comparisons])]
    reach += [EditReach(OTHER, [], miss)] * bool(miss)
    return Diff("base", "head", 3, comparisons=comparisons, reach=reach)


SLOWER = diff_of(compared("slower"), compared("same", 5), miss=Miss.NO_CASE)
SAME = diff_of(compared("same"))
BROKEN = compared("failed", 7, statuses=("ok", "failed"), values=None, ratio=None, reason="Boom")


class Proposal:
    """A pull request from a fork, as its author and the maintainers see it."""

    def __init__(self, github):
        self.github, self.pull = github, github.propose(FIRST)

    def measured(self, found, sha=None, require_coverage=False, **forged):
        self.pull["head"]["sha"] = sha or self.pull["head"]["sha"]
        check = Check(self.pull["number"], MERGE, require_coverage=require_coverage)
        report = msgspec.to_builtins(report_of(found, check, MERGE)) | forged
        return self.github.run(self.pull, report=json.dumps(report))

    def report(self, **client):
        """Returns the state of the head's status."""
        report_pull_requests(self.github.client(**client), "contributor:topic", "my perf")
        return self.status and self.status["state"]

    @property
    def status(self):
        return next(reversed(self.github.statuses[self.pull["head"]["sha"]]), None)

    @property
    def comment(self):
        (comment,) = (c for c in self.github.comments[1] if c["user"]["type"] == "Bot")
        return comment["body"]


@pytest.fixture
def github(monkeypatch):
    with stand_in_without_waits(monkeypatch) as server:
        yield server


@pytest.fixture
def proposal(github):
    return Proposal(github)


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
    assert fetch == ["git", "fetch", "origin", MERGE]
    ends = [f"{MERGE[:12]}~1", MERGE[:12]]
    assert diff[:-1] == ["torchrec-asv", "diff", *ends, "--workspace", "my perf", "-b"]
    assert [bool(re.search(diff[-1], c.case.name)) for c in SLOWER.comparisons] == [True, False]
    assert proposal.status["target_url"] == github.comments[1][0]["html_url"]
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
        (diff_of(compared("inconclusive"), miss=Miss.TOO_NOISY), "error", 1),
    ],
)
def test_only_news_starts_a_comment(proposal, github, found, state, comments):
    proposal.measured(found)
    assert (proposal.report(), len(github.comments[1])) == (state, comments)
    assert proposal.status["description"] == found.conclusion()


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
    assert (proposal.report(), github.comments[1]) == ("pending", [])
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
    ("found", "require_coverage", "state"),
    [
        (diff_of(compared("slower"), BROKEN), False, "failure"),
        (SLOWER, True, "failure"),
        (diff_of(compared("inconclusive"), miss=Miss.TOO_NOISY), False, "error"),
    ],
)
def test_the_label_excuses_nothing_but_a_slowdown(proposal, github, found, require_coverage, state):
    proposal.measured(found, require_coverage=require_coverage)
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


@pytest.mark.parametrize(
    "spoil",
    [
        lambda github, run: run.update(conclusion="cancelled"),
        lambda github, run: github.artifacts.clear(),
        lambda github, run: github.artifacts.update({run["id"]: b"not a zip"}),
        lambda github, run: github.artifacts.update({run["id"]: bytes(2**20 + 1)}),
        lambda github, run: github.run(github.pulls[0], report="[" * 100_000),
        lambda github, run: github.run(github.pulls[0], report=" " * 2**22 + "{}"),
        {"merge": f"{MERGE}\n"},
        {"merge": "--upload-pack=x"},
        {"status": 7},
        {"patterns": ["x" * 1000]},
    ],
)
def test_a_missing_or_malformed_report_is_an_error_and_never_a_pass(proposal, github, spoil):
    proposal.measured(diff_of(compared("faster")))
    proposal.report()
    if callable(spoil):
        spoil(github, proposal.measured(SAME, SECOND))
    else:
        proposal.measured(SAME, SECOND, **spoil)
    assert proposal.report() == "error"
    assert "the run left no report" in proposal.comment


def test_a_long_report_is_cut_to_fit_and_keeps_its_verdict_and_command(proposal):
    cases = [compared("slower" if keys < 400 else "same", keys) for keys in range(1000)]
    proposal.measured(diff_of(*cases), conclusion="é\N{GRINNING FACE}" * 200)
    assert proposal.report() == "failure"
    assert 60_000 < len(proposal.comment.encode()) <= 65_536
    for part in ("### Regression: 400 slower", "too long for a comment", "git fetch", LABEL):
        assert part in proposal.comment
    assert proposal.status["description"].isascii()


def active_parts(markdown):
    """What a parser finds that could mention, link, or be HTML."""
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown)
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    kinds = ("html_block", "html_inline", "link_open", "image", "fence")
    mentions = re.compile(r"[@#]|://|www\.|GH-\d")
    return [
        token.content.strip() or token.type
        for token in tokens
        if token.type in kinds or (token.type == "text" and mentions.search(token.content))
    ]


def test_a_report_stays_text(proposal):
    text = "@octocat <img src=x> [a](b) fixes #1 GH-2 https://example.invalid &#64;x <!--"
    folded = f"<details><summary>2 the same</summary>\n\n```\n{text}"
    proposal.measured(SLOWER, markdown=f"{text}\n\n{folded}", patterns=[f"\n\n{text}"])
    proposal.report()
    marker, fold, unfold, *footer = active_parts(proposal.comment)
    assert [marker, fold, unfold] == [
        "<!-- torchrec-asv pull request -->",
        "<details><summary>2 the same</summary>",
        "</details>",
    ]
    assert footer == ["<sub>", "link_open", "</sub>"]
    assert proposal.comment.count("@octocat") == 3


PIECES = (
    *("`", "``", "```", "~~~", "|", "\\", "\n", "\n\n", "\r", " ", "    ", "- ", "> ", "# ", "a"),
    *("| --- | --- |\n", "\n--- | ---\n", "@x", "#1", "<b>", "[a](b)", "&#64;", "`@x | @y`"),
    *("<details><summary>1 the same</summary>", "</details>", "www.", "`" * 90),
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.integers(100, 400))
def test_no_markdown_is_active_once_it_is_defused(markdown, most_bytes):
    safe = defused(markdown, most_bytes)
    found = active_parts(f"{safe}\n\n`@after`")
    assert found == ["<details><summary>1 the same</summary>", "</details>"] * (len(found) // 2)
    assert len(safe.encode()) <= most_bytes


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


def test_a_refused_token_names_the_remedy_and_a_refused_comment_keeps_the_status(proposal, github):
    proposal.measured(SLOWER)
    with pytest.raises(UserError, match=r"401 \(Bad credentials\). Check GITHUB_TOKEN") as caught:
        proposal.report(token="expired-secret")
    assert "expired-secret" not in str(caught.value)
    github.permissions = {"actions": "read", "pull-requests": "read", "statuses": "write"}
    with pytest.raises(UserError, match="The token needs `pull-requests: write`"):
        proposal.report()
    assert proposal.status["state"] == "failure"
    assert not any(wait > 1 for wait in github.waits)
