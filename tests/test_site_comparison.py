"""The page that compares any two commits."""

import random
from collections import Counter
from dataclasses import astuple
from itertools import product

import pytest
from browsers import browser, only_in_chromium, page, visit
from fakes import reading
from playwright.sync_api import expect
from published_site import followed, project
from site_fixtures import BUILD, MARKUP, Project, case

from torchrec_asv.core.interval import Interval
from torchrec_asv.core.numbers import format_interval, format_ratio
from torchrec_asv.results.catalog import write_catalog
from torchrec_asv.site.public_text import format_amount

__all__ = ["browser", "followed", "page", "project"]  # Fixtures.
pytestmark = pytest.mark.browser


def test_a_comparison_can_be_shared(page, project):
    visit(page, project, "compare.html", "#line=Xeon · first")
    expect(page.locator("#result h2")).to_have_text(
        "2 slower, 1 smaller, 1 not comparable, 1 with no clear change"
    )
    expect(page.locator("main")).to_contain_text("the share of the history's own code only")
    expect(page.locator("#result")).to_contain_text("torch 2.13.0")
    page.get_by_role("button", name="Swap").click()
    page.get_by_label("Counts").check()
    link = page.url
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator("#result h2")).to_contain_text("2 faster, 1 larger, 1 lower")
    page.get_by_role("combobox", name="Base").click()
    page.keyboard.type(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_contain_text(f"“{MARKUP}” is not a tag or a commit")


def test_the_fields_of_a_comparison_hold_what_was_chosen(page, followed):
    visit(page, followed, "compare.html", "#base=v0.2.0&head=v0.3.0")
    base, head = (page.get_by_role("combobox", name=name) for name in ("Base", "Head"))
    columns = page.locator("#result th")
    expect(columns).to_contain_text(["v0.2.0", "v0.3.0"])
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_focused()
    assert page.url.endswith("#base=v0.2.0&head=v0.3.0")
    base.click()
    page.keyboard.type("v0.1.0")
    head.click()
    expect(columns).to_contain_text(["v0.1.0", "v0.3.0"])
    for typed, shown in (("0.4.0", "v0.4.0"), ("HEAD", "v0.5.0"), ("HEAD~2^", "v0.2.0")):
        head.click()
        page.keyboard.type(typed + "\n")
        expect(columns).to_contain_text(["v0.1.0", shown])
        expect(head).to_have_value(typed)
    expect(base).to_have_value("v0.1.0")


def test_a_comparison_after_a_sweep_invents_no_value(page, project):
    visit(page, project, "compare.html", f"#base=v1.1&head={project.commits[7].id}")
    cells = {
        "to_dict": ["faster", "from 1 change in a sweep", "not measured", "not measured"],
        "forward": [
            "the same",
            "a sweep found none over 3%",
            "not measured",
            "not measured",
        ],
        "Odd": ["not comparable", "not measured", "150 µs"],
    }
    for name, texts in cells.items():
        expect(page.locator("tr", has_text=name).locator("td")).to_contain_text(texts)


def test_a_comparison_allows_for_the_links_of_two_anchors(page, tmp_path):
    project = Project(tmp_path, length=3)
    line, ids = project.line(), [commit.id for commit in project.commits]
    line.record(BUILD, {0: 1, 1: 1.15}, anchor=ids[0])
    line.record(BUILD, {2: 1.15}, anchor=ids[2])
    project.write_pages()
    for head, verdict in ((ids[1], "1 slower"), (ids[2], "1 inconclusive")):
        visit(page, project, "compare.html", f"#base={ids[0]}&head={head}")
        expect(page.locator("#result h2")).to_have_text(verdict)


def compared(page, project):
    """What the page says of each two commits, for the first case that has results."""
    visit(page, project.write_pages(), "compare.html")
    script = """async (length) => {
      const [data, values] = await Promise.all(["comparison", "values/0"].map(site.load));
      const positions = [...Array(length).keys()];
      return positions.map((base) => positions.map((head) =>
        verdictOn(data, data.lines[0], 0, [base, head], [base, head].map((at) => values["0/0"][at]))
      ));
    }"""
    return page.evaluate(script, len(project.commits))


def test_a_comparison_judges_as_python_does(page, tmp_path):
    draw, project = random.Random(0), Project(tmp_path, length=30)
    line = project.line()
    anchors = {"": None, line.commits[1].id: 0.7, line.commits[2].id: 0.9}
    for commit in line.commits:
        value = draw.lognormvariate(0, draw.choice([0.01, 0.03, 1]))
        low, high = (value * draw.uniform(1, 1.015) ** side for side in (-1, 1))
        anchor, paired = draw.choice(["", "", *anchors]), draw.random() < 0.9
        link = {"anchor": anchor, "calibration": 1, "reference_calibration": anchors[anchor]}
        drawn = reading(BUILD, value, low=low, high=high, paired=paired, **link)
        line.store.save(commit, [(BUILD, drawn)])
    history = project.workspace.load_history()
    rule, (series,) = history.rule(0.03), history.series
    shown, verdicts = compared(page, project), Counter()
    for (base, before), (head, after) in product(series.points.items(), repeat=2):
        row, ratio = shown[base][head], rule.between(before, after, "time")
        assert [row["ratio"], *row["bounds"]] == pytest.approx(astuple(ratio), rel=1e-6)
        assert (row["verdict"] in ("slower", "faster")) == rule.is_step(before, after, "time")
        if before.paired and after.paired:
            verdict = row["verdict"].replace("unclear", "inconclusive")
            assert verdict == rule.verdict(Interval(row["ratio"], *row["bounds"]))
        verdicts[row["verdict"]] += 1
    assert len(verdicts) == 5 and min(verdicts.values()) > 20


@only_in_chromium
def test_sweeps_speak_only_for_commits_with_nothing_unknown_between_them(page, tmp_path):
    project = Project(tmp_path, length=11)
    line = project.line()
    line.record(BUILD, {10: 1})
    line.settle(BUILD, 0, 7)
    line.settle(BUILD, 8, 10)
    line.found(BUILD, 2, 1.5)
    line.found(BUILD, 6, 0.8, since=3)
    shown = compared(page, project)
    assert (shown[0][7]["verdict"], shown[0][7]["ratio"]) == ("slower", pytest.approx(1.2))
    assert (shown[7][2]["verdict"], shown[7][2]["ratio"]) == ("slower", pytest.approx(1.25))
    assert shown[7][0]["note"] == "from 2 changes in a sweep"
    assert [shown[base][base + 1]["verdict"] for base in (0, 2, 8)] == ["same"] * 3
    # Commits 4 and 5 lie inside a range, and no sweep settled the step from 7 to 8.
    for base, head in ((0, 4), (4, 5), (5, 7), (7, 8), (0, 9), (1, 1)):
        assert shown[base][head] == {"verdict": "missing"}


@only_in_chromium
def test_a_paired_leak_is_judged_by_the_threshold_of_leaks(page, tmp_path):
    project = Project(tmp_path, length=3)
    leak = case("kjt.Build.track_build_leaked_bytes", "leaked_bytes", "bytes")
    write_catalog(project.root / "results", [leak.benchmark], {leak.benchmark.name})
    line = project.line()
    line.record(leak, [1000, 2000, 1200])
    line.found(leak, 1, 2)
    line.paired(leak, 0, 2, 1.2)
    assert [row["verdict"] for row in compared(page, project)[0][1:]] == ["higher", "same"]


def test_scripts_write_numbers_as_python_does(page, project):
    visit(page, project, "compare.html")
    ratios = [0.0813, 0.5, 0.8, 0.999, 1, 1.042, 1.5, 2, 10.84]
    assert page.evaluate("(all) => all.map(site.ratio)", ratios) == list(map(format_ratio, ratios))
    ends = [(0.3, 0.6), (0.98, 1.2), (1.9, 2.125 + 1e-3)]
    written = page.evaluate("(all) => all.map((pair) => site.interval(...pair))", ends)
    assert written == [format_interval(*pair) for pair in ends]
    values = [
        (9.997e-4, "seconds"),
        (3.456e-6, "seconds"),
        (0.25, "seconds"),
        (2e7, "bytes"),
        (0, "bytes"),
        (9112, "x"),
    ]
    written = page.evaluate("(all) => all.map((pair) => site.amount(...pair))", values)
    assert written == [format_amount(*pair) for pair in values]
