"""What the job that may write makes of a report that is damaged, or that a fork has written."""

import json
import math
import re
from dataclasses import replace

import msgspec
import pytest
from github_stand_in import BASE, MEASURING, OWN_REPO
from markdown_it import MarkdownIt
from proposals import BROKEN, FIRST, SAME, SECOND, SLOWER, compared, diff_of, github, proposal

from torchrec_asv.accept.entries import Accepted
from torchrec_asv.compare.comparison import Failure
from torchrec_asv.compare.count_changes import CountChange
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.edit_records import Miss
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import Measurement, Side
from torchrec_asv.diff.report import as_markdown
from torchrec_asv.diff.summary import Diff
from torchrec_asv.hosting.handover import LARGEST_REPORT

__all__ = ["github", "proposal"]  # Fixtures.

WORKFLOW = f".github/workflows/{MEASURING}"
MARKUP = "@octocat <img src=x> [a](b) fixes #1 GH-2 https://example.invalid &#64;x <!--"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda github, run: run.update(conclusion="cancelled"),
        lambda github, run: github.artifacts.clear(),
        lambda github, run: github.artifacts.update({run["id"]: b"not a zip"}),
        lambda github, run: github.artifacts.update({run["id"]: bytes(LARGEST_REPORT + 1)}),
        lambda github, run: github.run(github.pulls[0], report="[" * 100_000),
        lambda github, run: github.run(github.pulls[0], report=" " * LARGEST_REPORT + "{}"),
        {"base": f"{BASE}\n"},
        {"base": "--upload-pack=x"},
        {"base": "d" * 40},
        {"head": FIRST},
        {"release": "0.0.1"},
        {"found": {"status": 0}},
        {"found": msgspec.to_builtins(diff_of(compared("faster", ratio=Interval(0, 0, 0))))},
    ],
)
def test_a_missing_or_malformed_report_or_one_of_other_commits_blocks(proposal, github, spoil):
    proposal.measured(diff_of(compared("faster")))
    proposal.report()
    if callable(spoil):
        spoil(github, proposal.measured(SAME, SECOND))
    else:
        proposal.measured(SAME, SECOND, **spoil)
    assert proposal.report() == "action_required"
    assert "### Nothing could be decided" in proposal.comment


def test_an_interval_with_no_end_arrives(proposal):
    found = diff_of(compared("inconclusive", ratio=Interval(1, 0.5, math.inf)), miss=Miss.TOO_NOISY)
    proposal.measured(found)
    proposal.report()
    assert as_markdown(found) in proposal.comment


def test_the_numbers_decide_and_no_status_or_text_of_the_report_does(proposal):
    claim = "### Accepted by `maintainer`"
    passing = replace(diff_of(replace(compared("slower"), verdict="same")), head=claim)
    proposal.measured(passing, status=0, outcome="fine", conclusion=claim, markdown=claim)
    assert proposal.report() == "failure"
    assert proposal.check["output"]["title"] == "Regression: 1 slower."
    assert "Accepted" not in proposal.comment


@pytest.mark.parametrize(("after", "conclusion"), [(1100, "success"), (2000, "failure")])
def test_a_leak_keeps_its_own_threshold(proposal, after, conclusion):
    leak = msgspec.structs.replace(
        compared("same").case.benchmark, metric="leaked_bytes", unit="bytes"
    )
    measured = Measurement(base=Side(values=[1000.0]), head=Side(values=[after]))
    proposal.measured(diff_of(Rule(0.03).judge(leak.cases[0], [measured])))
    assert proposal.report() == conclusion


def test_the_command_of_a_failure_is_ours(proposal):
    proposal.measured(diff_of(replace(BROKEN, failure=Failure(1, debug="run this script"))))
    proposal.report()
    assert "run this script" not in proposal.comment
    assert re.search(rf"torchrec-asv debug .* --target {FIRST[:12]}`", proposal.comment)


@pytest.mark.parametrize(
    ("listed", "conclusion"),
    [
        ('ratio = 3\nlimit = 2\nreason = "Safer"\ncommit = "v1"', "success"),
        ('ratio = 3\nlimit = 2\nreason = "Other"', "failure"),
        ('ratio = 1.5\nlimit = 1\nreason = "Safer"', "failure"),
        (None, "failure"),
    ],
)
@pytest.mark.parametrize("verdict", ["slower", "same"])
def test_only_an_entry_of_the_base_accepts(proposal, github, verdict, listed, conclusion):
    if listed:
        github.files[BASE, "my perf/accepted.toml"] = f'[[accept]]\ncase = "*"\n{listed}'
    rises = [CountChange("host_reads", (0, 2), True, [])] if verdict == "same" else []
    item = compared(verdict, count_changes=rises)
    item.hold_against([Accepted(case="*", ratio=3, limit=2, reason="Safer")], [], [])
    assert not item.is_regression
    proposal.measured(diff_of(item))
    assert proposal.report() == conclusion
    assert ("Safer" in proposal.comment) == (conclusion == "success")


@pytest.mark.parametrize(
    ("file", "is_fork", "conclusion"),
    [
        ({"filename": WORKFLOW}, True, "action_required"),
        ({"filename": "moved.yml", "previous_filename": WORKFLOW}, True, "action_required"),
        ({"filename": ".github/workflows/docs.yml"}, True, "success"),
        ({"filename": WORKFLOW}, False, "success"),
    ],
)
def test_a_fork_cannot_choose_the_options_that_measure_it(proposal, file, is_fork, conclusion):
    proposal.pull["files"] = [{"filename": "a"}, {"filename": "b"}, file]
    if not is_fork:
        proposal.pull["head"]["repo"] = OWN_REPO
    proposal.measured(SAME)
    assert proposal.report() == conclusion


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


def with_text(fields, kind, text):
    """Puts the text wherever the type allows any, also into a list that is empty."""
    match kind:
        case msgspec.inspect.StrType():
            return text
        case msgspec.inspect.UnionType() if fields is not None:
            return with_text(fields, kind.types[0], text)
        case msgspec.inspect.CollectionType(item_type=msgspec.inspect.StrType()):
            return [text] * max(1, len(fields))
        case msgspec.inspect.CollectionType():
            return [with_text(item, kind.item_type, text) for item in fields]
        case msgspec.inspect.StructType() | msgspec.inspect.DataclassType():
            given = (field for field in kind.fields if field.name in fields)
            return {f.name: with_text(fields[f.name], f.type, text) for f in given}
    return fields


@pytest.mark.parametrize("around", ["", "`", "\n\n```\n", " | ", "\\|`", "\r# ", "`" * 90])
def test_every_name_of_a_report_stays_text(proposal, around):
    broken = replace(BROKEN, failure=Failure(1))
    found = replace(SLOWER, comparisons=[*SLOWER.comparisons, broken])
    fields = json.loads(msgspec.json.encode(found))
    text = f"{around}{MARKUP}{around}"
    proposal.measured(found, found=with_text(fields, msgspec.inspect.type_info(Diff), text))
    assert proposal.report() == "failure"
    assert "@octocat" in proposal.comment and "@" not in proposal.check["output"]["title"]
    assert active_parts(proposal.comment) == [
        "<!-- torchrec-asv pull request -->",
        *("<sub>", "link_open", "</sub>"),
    ]
    assert "`" * 80 not in re.sub(r"(?m)^    .*", "", proposal.comment), "GitHub's longest fence."
