"""accepted.toml, and the command that writes it."""

import os
import shlex
import tomllib
from types import SimpleNamespace

import pytest
from fakes import benchmark
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from site_fixtures import BUILD, BUILD_CALLS, BUILD_MEMORY, FORWARD, TO_DICT, Project, case
from typer.testing import CliRunner

from torchrec_asv.accept.entries import Accepted, Regression, accepted_for, parse_accepted
from torchrec_asv.accept.toml_file import warn_of_cases
from torchrec_asv.commands import build_app
from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.count_changes import CountChange
from torchrec_asv.core.console import warn_once
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.numbers import format_ratio, format_value
from torchrec_asv.core.records import Case
from torchrec_asv.diff import accepting
from torchrec_asv.diff.summary import Diff
from torchrec_asv.findings.review import reviewed_culprits


def companion(metric, unit):
    name = f"kjt.Build.track_build_{metric}"
    return case(name, metric, unit, BUILD.benchmark.name, keys=500, mode="eager")


LEAK, READS = companion("leaked_bytes", "bytes"), companion("host_reads", "reads")
SUITE = [item.benchmark for item in (BUILD, LEAK, READS)]
SCORE = Case(replace(case("a.A.track_rate", "track", "/s").benchmark, higher_is_better=True), ())


def entry(name="*", bound="ratio = 2", more=""):
    return f'[[accept]]\ncase = "{name}"\n{bound}\nreason = "Why"\n{more}\n'


def covers(text, regressed, ratio=None, value=None):
    regression = Regression(regressed, ratio and Interval(ratio, ratio, ratio), value)
    return bool(accepted_for(parse_accepted(text.encode()), regression))


@pytest.fixture
def project(tmp_path):
    warn_once.cache_clear()
    project = Project(tmp_path, 4, tags={1: "v1.3.0"})
    for machine in ("Xeon", "EPYC"):
        project.line(machine).record(FORWARD, [1])
    return project


def states(project):
    workspace = project.workspace
    culprits = reviewed_culprits(workspace, workspace.load_history())
    return [effect.state for culprit in culprits for effect in culprit.effects]


def accept(project, *arguments):
    words = ["accept", *arguments, "--workspace", str(project.root)]
    return CliRunner().invoke(build_app(), words, catch_exceptions=False).stdout


def written(project):
    return tomllib.loads((project.root / "accepted.toml").read_text("utf-8-sig"))["accept"]


@pytest.mark.parametrize(
    ("name", "is_covered"),
    [
        ("kjt.Build.time_build", True),
        ("kjt.Build.time_build(500,eager)", True),
        ("kjt.Build.build", True),
        ("kjt.Build.build keys=500, mode='eager'", True),
        ("kjt.Build.build(keys=500, mode=eager)", True),
        ("kjt.*", True),
        ("kjt.Build.time_build(500,script)", False),
        ("kjt.Build.peakmem_build", False),
        ("kjt.Build", False),
    ],
)
def test_a_case_is_named_as_asv_or_the_site_writes_it(name, is_covered):
    text = "\ufeff" + entry(name).replace("\n", "\r\n")
    assert covers(text, BUILD, 1.9) == is_covered
    assert not covers(text, BUILD, 2.1)


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(1.01, 2) | st.floats(2, 5000))
def test_a_figure_is_accepted_as_it_is_displayed(ratio):
    for regressed, shown, worse in (
        (BUILD, ratio, ratio * 1.06),
        (SCORE, 1 / ratio, 0.9 / ratio),
    )[: 1 + (ratio < 1000)]:
        text = entry(bound=f'ratio = "{format_ratio(shown)}"')
        assert covers(text, regressed, shown) and not covers(text, regressed, worse)
    leaked = ratio * 700
    text = entry(bound=f'limit = "{format_value(leaked, "bytes")}"')
    assert covers(text, LEAK, value=leaked) and not covers(text, LEAK, value=leaked * 1.02)


def test_a_number_that_was_rounded_down_for_display_is_enough():
    assert covers(entry(bound="ratio = 24.6"), BUILD, 24.6002)
    assert not covers(entry(bound="ratio = 24.6"), BUILD, 24.66)


def test_a_limit_is_for_what_has_no_ratio():
    text = entry("kjt.Build.time_build", "limit = 3")
    assert covers(text, READS, value=3) and not covers(text, READS, value=4)
    assert not covers(text, BUILD, 2, value=0.001)
    assert not covers(entry(bound="ratio = 100"), LEAK, value=8)
    assert covers(entry(bound="limit = 0"), SCORE, value=0)
    assert not covers(entry(bound="limit = 0"), SCORE, value=-1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[accept]]\ncase = "a"\nratio = 2\n', "reason"),
        (entry() + entry(bound=""), "entry 2: it needs a ratio"),
        (entry(bound="ratio = 0.2"), "above 1"),
        (entry(bound="ratio = nan"), "above 1"),
        (entry(bound='ratio = "1,5"'), "above 1"),
        (entry(bound='limit = "4 apples"'), "4.1 kB"),
    ],
)
def test_a_bad_entry_is_refused_with_the_remedy(text, message):
    with pytest.raises(UserError, match=message):
        parse_accepted(text.encode())


@pytest.mark.parametrize(
    ("text", "state", "warning"),
    [
        (entry(more='commit = "v1.3.0"'), "accepted", ""),
        (entry(more='commit = "SHORT <v1.3.0>"'), "accepted", ""),
        (entry(more='commit = "1.3.0"'), "open", "matches no commit. Did you mean 'v1.3.0'?"),
        (entry(more='commit = "main"'), "open", "Write a commit's id, or a tag."),
        (entry(more='commit = "TYPO"'), "open", "Did you mean 'SHORT'?"),
        (entry("kjt.Build.biuld"), "open", "Did you mean 'kjt.Build.build'?"),
        (entry(bound="ratio = 1.2"), "open", "accepts it only up to 1.2x"),
    ],
)
def test_an_entry_accepts_or_a_warning_says_why_not(project, capsys, text, state, warning):
    project.line().found(BUILD, 1, 1.5)
    short = project.commits[1].id[:8]
    typo = short[:7] + ("0" if short[7] != "0" else "1")
    (project.root / "accepted.toml").write_text(text.replace("SHORT", short).replace("TYPO", typo))
    assert states(project) == [state]
    said = capsys.readouterr().err
    assert warning.replace("SHORT", short) in said and bool(said) == bool(warning)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_accept_writes_what_the_site_shows_and_keeps_the_file(project, ending):
    project.line().found(BUILD, 1, 1.5, low=1.45, high=1.55)
    project.line("EPYC").found(BUILD, 1, 1.2)
    project.line().found(BUILD_MEMORY, 1, 2)
    project.line().found(TO_DICT, 2, 2)
    before = f"# Ask first.\n{entry('kjt.Build.time_build', 'ratio = 1.01  # noise')}# The end"
    path = project.root / "accepted.toml"
    path.write_bytes(before.replace("\n", ending).encode())

    reason = 'It says "no" \\ twice\n[[accept]]'
    assert "accepted up to 1.61x" in accept(project, "v1.3.0", "-b", "time_", "--reason", reason)
    assert path.read_bytes().startswith(before.replace("\n", ending).encode())
    short = project.commits[1].id[:12]
    assert written(project)[1:] == [
        {"case": BUILD.name, "commit": short, "ratio": 1.61, "reason": reason}
    ]
    workspace = project.workspace
    culprits = reviewed_culprits(workspace, workspace.load_history())
    (partly,) = (culprit for culprit in culprits if culprit.is_partly_accepted)
    *words, placeholder = shlex.split(partly.accept_command)
    with pytest.raises(UserError, match="Say why"):
        accept(project, *words[2:], placeholder)
    assert f"already accepted: {BUILD.name}" in accept(project, *words[2:], "Safer")
    assert sorted(states(project)) == ["accepted"] * 3 + ["open"]
    assert len(written(project)) == 3


def test_accept_takes_a_gated_count_from_the_readings_and_nothing_that_is_fixed(project):
    line = project.line()
    line.record(BUILD, [1, 2, 4, 2])
    line.record(BUILD_CALLS, [0, 3])
    accept(project, "v1.3.0", "--gate-counts", "python_calls", "--reason", "Safer")
    assert [(item["case"], item.get("limit")) for item in written(project)] == [
        (BUILD_CALLS.name, 3),
        (BUILD.name, None),
    ]
    with pytest.raises(UserError, match="is fixed"):
        accept(project, "HEAD~1", "--reason", "Safer")


def leaking_and_reading(leak=1000.0, reads=2):
    rise = CountChange("host_reads", (0, reads), True, [])
    figures = {"values": (1, 1), "ratio": Interval(1, 0.99, 1.01), "leak": (0, leak)}
    return Comparison(BUILD, "same", **figures, has_new_leak=True, count_changes=[rise])


def test_accept_pairs_an_unmeasured_commit_and_diff_then_passes_up_to_the_limits(
    project, monkeypatch
):
    def judged(comparison):
        comparison.hold_against(project.workspace.accepted, SUITE, [project.commits[3].id])
        return Diff("base", "head", 3, comparisons=[comparison])

    def run_diff(workspace, sides, choice):
        assert [side.commit for side in sides] == [commit.id for commit in project.commits[2:]]
        return judged(leaking_and_reading())

    monkeypatch.setattr(accepting, "run_diff", run_diff)
    assert judged(leaking_and_reading()).outcome.exit_status == 1
    accept(project, "HEAD", "--reason", "A cache")
    limits = {item["case"]: item["limit"] for item in written(project)}
    assert limits == {READS.name: 2, LEAK.name: 1500}
    passed = judged(leaking_and_reading(leak=1400))
    assert passed.outcome.exit_status == 0
    assert "accepted up to 1,500: A cache" in dict(passed.notes())[BUILD.name]
    assert judged(leaking_and_reading(leak=1600)).outcome.exit_status == 1
    assert judged(leaking_and_reading(reads=3)).outcome.exit_status == 1


def test_accept_writes_nothing_for_a_commit_that_is_no_worse(project, monkeypatch):
    same = SimpleNamespace(comparisons=[Comparison(BUILD, "same")])
    monkeypatch.setattr(accepting, "run_diff", lambda *_: same)
    for revision, message in (("HEAD", "no worse than its parent"), ("HEAD~3", "has no parent")):
        with pytest.raises(UserError, match=message):
            accept(project, revision, "--reason", "Safer")
    assert not (project.root / "accepted.toml").exists()


def test_an_entry_for_a_row_that_only_diff_makes_draws_no_warning(capsys):
    sized = replace(benchmark("a.A.time_x", params=[["500"]]), param_names=["keys"])
    names = "a.A.time_x(5000)", "[TORCHREC_X=1] a.A.time_x(500)", "tests.test_a.time_test_b"
    warn_of_cases([Accepted(case=name, reason="Meant", ratio=2) for name in names], [sized])
    assert capsys.readouterr().err == ""
    warn_of_cases([Accepted(case="a.A.time_x(600)", reason="Meant", ratio=2)], [sized])
    assert "matches no case" in capsys.readouterr().err


def test_a_commit_and_the_range_that_it_ends_are_accepted_apart(project):
    line = project.line()
    line.found(BUILD, 3, 1.5)
    line.found(TO_DICT, 3, 1.2, since=1)
    ids = [commit.id[:12] for commit in project.commits]
    accept(project, ids[3], "--reason", "Safer")
    assert [item["case"] for item in written(project)] == [BUILD.name]
    still_open, _ = reviewed_culprits(project.workspace, project.workspace.load_history())
    assert shlex.split(still_open.accept_command)[2] == f"v1.3.0..{ids[3]}"
    accept(project, f"v1.3.0..{ids[3]}", "--reason", "Unknown")
    assert states(project) == ["accepted"] * 2
    with pytest.raises(UserError, match="No regression is stored for the range"):
        accept(project, f"{ids[0]}..{ids[3]}", "--reason", "Unknown")


@pytest.mark.parametrize("by_hand", ["", entry(more='commit = "v1.3.0"')])
def test_another_reason_takes_the_place_of_the_first_and_is_news_in_the_feed(project, by_hand):
    project.line().found(BUILD, 1, 1.5)
    path = project.root / "accepted.toml"
    path.write_text(by_hand)
    for reason in ("Safer", "Much safer"):
        accept(project, "v1.3.0", "--reason", reason)
    assert [item["reason"] for item in written(project)] == ["Why"] * bool(by_hand) + ["Much safer"]
    os.utime(path, (4e9, 4e9))
    feed = (project.write_pages().html / "regressions.xml").read_text()
    assert "Accepted: Much safer" in feed
    assert feed.count("<updated>2096-10-02T07:06:40Z") == 2
