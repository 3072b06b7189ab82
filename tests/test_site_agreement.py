"""A figure means the same wherever the site shows it, and a view can be found again."""

import re
from xml.etree import ElementTree

import pytest
from browsers import browser, downloaded, page, visit
from msgspec.structs import replace
from playwright.sync_api import expect
from published_site import followed
from site_fixtures import (
    BUILD,
    BUILD_CALLS,
    BUILD_MEMORY,
    EXPLANATION,
    FORWARD,
    TO_DICT,
    Project,
    costing,
)

from torchrec_asv.core.explanation_records import Impact, Line
from torchrec_asv.site import writing

__all__ = ["browser", "followed", "page"]  # Fixtures.
pytestmark = [pytest.mark.browser, pytest.mark.parametrize("browser", ["chromium"], indirect=True)]


def test_a_regression_is_not_charged_with_later_ones(page, tmp_path):
    project = Project(tmp_path, 4)
    line = project.line()
    line.record(BUILD, [1, 1.14, 1.14, 1.38])
    line.found(BUILD, 1, 1.14)
    line.found(BUILD, 3, 1.21)
    line.paired(BUILD, 0, 3, 1.38)
    visit(page, project.write_pages(), "index.html")
    left = page.locator("article", has_text="#101").locator(".remainder")
    expect(left).to_contain_text("Still there: at most its own +14%. With later commits: +38%")


def test_a_regression_ranks_by_what_is_left_of_it(page, tmp_path):
    project = Project(tmp_path, 4)
    line = project.line()
    line.record(BUILD, [1, 1.9, 1.9, 1.1])
    line.found(BUILD, 1, 1.9)
    line.paired(BUILD, 0, 3, 1.1)
    line.record(TO_DICT, [1, 1, 1.3, 1.3])
    line.found(TO_DICT, 2, 1.3)
    visit(page, project.write_pages(), "index.html")
    expect(page.locator("#open h3")).to_contain_text(["#102", "#101"])
    feed = ElementTree.parse(project.html / "regressions.xml")
    titles = [title.text for title in feed.findall("{*}entry/{*}title")]
    assert "Open: +10% left of +90% in kjt.Build.build. Tidy the sharding plan (#101)" in titles


def test_sorting_by_share_takes_the_training_step_of_all_entries(page, tmp_path, monkeypatch):
    monkeypatch.setitem(writing.FRONT_PAGE_ENTRIES, "open", 1)
    project = Project(tmp_path, 3)
    line = project.line()
    serving = Impact(job="a serving call", case="dlrm_serving.Scores.time_it", share=0.5, cost=0.3)
    line.record(BUILD, [1, 2, 2])
    line.found(BUILD, 1, 2, explanation=replace(EXPLANATION, impacts=[serving]))
    line.record(TO_DICT, [1, 1, 1.2])
    line.found(TO_DICT, 2, 1.2, explanation=costing(0.02))
    visit(page, project.write_pages(), "index.html")
    shown = page.locator("#open h3:visible")
    expect(shown).to_have_text(["Tidy the sharding plan (#101)"])
    page.get_by_label("Sort by").select_option("share")
    expect(shown).to_have_text(["Tidy the sharding plan (#102)"])
    page.goto(page.url.replace("index.html", "index.html?shared"))
    expect(page.get_by_label("Sort by")).to_have_value("share")
    expect(shown).to_have_text(["Tidy the sharding plan (#102)"])


def test_an_entry_has_one_cost_for_each_job(page, tmp_path):
    project = Project(tmp_path, 2)
    line = project.line()
    for slowed, ratio, cost in ((BUILD, 2, 0.01), (TO_DICT, 1.5, 0.03), (FORWARD, 1.2, 0.02)):
        line.record(slowed, [1, ratio])
        line.found(slowed, 1, ratio, explanation=costing(cost))
    project.write_pages()
    for name in ("index.html", "changes.html", "changes/*"):
        visit(page, project, name)
        expect(page.locator(".impact")).to_have_count(1)
        expect(page.locator(".impact")).to_contain_text("+3% of a DLRM step")


def test_the_blamed_line_has_its_own_number_and_can_be_searched(page, tmp_path):
    project = Project(tmp_path, 3)
    line, cause = project.line(), EXPLANATION.causes[0]
    blamed = Line(file=cause.file, line=1071, text="total += 1", seconds=(0, 8e-5))
    line.record(BUILD, [1, 2, 2])
    line.found(
        BUILD, 1, 2, explanation=replace(EXPLANATION, causes=[replace(cause, lines=[blamed])])
    )
    line.record(TO_DICT, [1, 1, 2])
    line.found(TO_DICT, 2, 2, explanation=replace(EXPLANATION, causes=[]))
    visit(page, project.write_pages(), "index.html")
    expect(page.locator(".brief small")).to_have_text("torchrec/sparse/jagged_tensor.py:1071")
    for words in ("_maybe_compute_stride", "sparse/jagged_tensor.py"):
        visit(page, project, "changes.html", f"#search={words}")
        expect(page.locator("li:visible")).to_contain_text(["#101"])
        expect(page.locator("li:visible")).to_have_count(1)
    visit(page, project, f"changes/{project.commits[2].id[:12]}.html")
    expect(page.locator("h1")).to_contain_text("#102")
    expect(page.locator("main")).to_contain_text("neither locates a change nor rules one out")


def test_a_step_keeps_its_size_when_cases_are_added(page, tmp_path):
    project = Project(tmp_path, 4)
    line = project.line()
    line.record(BUILD, [1, 2, 2, 2])
    line.record(TO_DICT, {2: 9, 3: 9})
    visit(page, project.write_pages(), "index.html")
    expect(page.locator(".level-now b")).to_have_text("≈ 2x")


def test_a_subsystem_counts_the_rows_that_it_leads_to(page, tmp_path):
    project = Project(tmp_path, 2)
    line = project.line()
    line.record(BUILD, [1, 2])
    line.record(TO_DICT, [1, 2])
    line.record(BUILD_MEMORY, [2e7, 2e7])
    visit(page, project.write_pages(), "index.html")
    expect(page.locator("#subsystems li")).to_contain_text("3 cases · 2 open")
    page.get_by_role("link", name="Sparse tensors").click()
    expect(page.locator("[data-search]:visible")).to_have_count(3)
    expect(page.locator("[data-search]:visible .badge.open")).to_have_count(2)


def test_an_entry_leads_to_its_counts_and_a_count_can_rise_from_zero(page, tmp_path):
    project = Project(tmp_path, 2, tags={1: "v1.3.0"})
    project.line().record(BUILD, [1, 2])
    project.line().record(BUILD_CALLS, [0, 3])
    visit(page, project.write_pages(), "changes.html", "#entry=v1.3.0")
    page.get_by_role("link", name="Compare every case and count").click()
    expect(page.locator("tr", has_text="Python calls")).to_contain_text("from 0")
    rows = downloaded(page, page.get_by_role("button", name="Download CSV"))
    assert {row["head"] for row in rows} == {project.commits[1].id}


def test_a_change_with_no_ratio_has_its_pairing_s_figures_everywhere(page, tmp_path):
    project = Project(tmp_path, 2)
    line = project.line()
    line.record(BUILD_MEMORY, [521, 0])
    line.found(BUILD_MEMORY, 1, None, values=(530, 0), unit="bytes")
    visit(page, project.write_pages(), "index.html")
    expect(page.locator(".entry .size")).to_contain_text("530 B -> 0 B")
    expect(page.locator("figcaption")).to_contain_text(re.compile("521 B.*separate readings", re.S))
    page.get_by_role("link", name="Compare", exact=True).click()
    row = page.locator("tbody tr")
    expect(row).to_contain_text(re.compile("smaller.*paired directly.*530 B -> 0 B.*521 B"))


def test_a_reason_names_the_case_that_it_accepts(page, followed):
    visit(page, followed, "changes.html", "#show=accepted")
    expect(page.locator("li:visible")).to_contain_text("ebc.Dlrm.forward · Accepted: Bounds are")


def test_a_download_is_named_by_its_parameters(page, followed):
    visit(page, followed, "cases/kjt.Build.*")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").first.click()
    assert download.value.suggested_filename == "kjt.Build.build-500-eager-time.csv"


def test_scripts_spell_a_day_as_the_pages_do(page, followed):
    visit(page, followed, "index.html")
    assert page.evaluate("site.day(1693872000)") == "5 Sep 2023"
    assert page.evaluate("site.ratio(0.9999)") == "0.0%"
