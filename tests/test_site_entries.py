"""The front page, the list of changes, the feed and each change's own page."""

import re
from xml.etree import ElementTree

import pytest
from browsers import browser, downloaded, only_in_chromium, page, visit
from helpers import asv
from playwright.sync_api import expect
from published_site import followed, project
from site_fixtures import BUILD, BUILD_MEMORY, COMMIT_URL, FORWARD, MARKUP, TO_DICT, Project

from torchrec_asv.core.finding_records import Undecided

__all__ = ["browser", "followed", "page", "project"]  # Fixtures.
pytestmark = pytest.mark.browser


def test_the_front_page_tells_the_four_states_apart(page, project):
    visit(page, project, "index.html")
    expect(page.locator("h1")).to_have_text("2 open regressions")
    worst, ranged = page.locator("#open article").all()
    for text in (
        f"for each key {MARKUP}",
        "▲ 2x",
        "1.98x to 2.02x",
        "EPYC",
        "_maybe_compute_stride",
    ):
        expect(worst).to_contain_text(text)
    commit = project.commits[4].id
    expect(worst.locator(".command code").first).to_contain_text(
        f"torchrec-asv diff v1.1 {commit[:12]}"
    )
    expect(worst.locator(f'a[href="{COMMIT_URL}{commit}"]')).to_be_visible()
    expect(worst.locator('a[href$="/torchrec/pull/104"]')).to_be_visible()
    expect(worst.locator("canvas")).to_be_visible()
    expect(ranged).to_contain_text("Only a range of 5 commits is known")
    expect(ranged).to_contain_text("not yet confirmed")
    expect(page.locator("#accepted")).to_contain_text(f"Accepted: Safety is worth it {MARKUP}")
    expect(page.locator("#fixed")).to_contain_text(f"Fixed by {project.commits[6].id[:8]}")
    expect(page.locator("#improvement article")).to_have_count(2)
    expect(page.locator('#improvement a[href$="/pull/106"]')).to_be_visible()
    expect(page.locator(".failing")).to_contain_text("1 case failed")


def test_the_site_opens_with_how_each_subsystem_moved(page, followed):
    visit(page, followed, "index.html")
    rows = page.locator("#subsystems li")
    # The geometric mean of 1.2 and 1.06.
    expect(rows).to_contain_text(["Sparse tensors 3 cases · 1 open", "Embedding modules", "odd"])
    expect(rows.locator(".level-now b")).to_have_text(["≈ +13%", "≈ +20%", "≈ +10%"])
    rows.first.locator(".u-over").hover(position={"x": 2, "y": 9})
    expect(rows.locator(".level-now small")).to_have_text(["at v0.0.0"] * 3)
    levels = downloaded(page, page.locator("#subsystems").get_by_text("Download CSV"))
    modules = [row for row in levels if row["subsystem"] == "Embedding modules"]
    expected = pytest.approx([1, 1, 1.2, 1.2, 1.2, 1.2], abs=1e-3)
    assert [float(row["estimated_ratio"]) for row in modules] == expected
    page.get_by_role("link", name="Embedding modules").click()
    expect(page.locator("tbody tr:visible")).to_contain_text(["Embedding modules", "ebc.Dlrm"])
    expect(page.locator("tbody tr:visible")).to_have_count(2)


def test_the_feed_has_the_front_pages_entries_and_leads_to_them(page, followed):
    entries = ElementTree.parse(followed.html / "regressions.xml").findall("{*}entry")
    titles = {entry.find("{*}link").get("href"): entry.findtext("{*}title") for entry in entries}
    visit(page, followed, "index.html")
    links = page.locator("article h3 a").evaluate_all(
        "(all) => all.map((a) => a.attributes.href.value)"
    )
    assert len(entries) == len(titles) and set(titles) == set(links)
    assert (
        titles[links[0]]
        == "Open: +11% left of +50% in kjt.Build.build. Tidy the sharding plan (#102)"
    )
    inside = {
        link
        for entry in entries
        for link in re.findall('href="(.*?)"', entry.findtext("{*}content"))
    }
    assert inside and all((followed.html / link).is_file() for link in inside | set(titles))


def test_an_entry_explains_its_two_sizes_and_its_commands(page, followed):
    visit(page, followed, "index.html")
    entry, agreeing = page.locator("#open article").all()
    expect(entry.locator("figcaption")).to_contain_text("100 µs → v0.2.0 160 µs")
    expect(entry.locator("figcaption")).to_contain_text("give ≈ +60%, which is less exact")
    expect(agreeing.locator("figcaption")).not_to_contain_text("pairing")
    expect(entry.locator(".command code").last).to_have_text(
        "torchrec-asv accept v0.2.0 --reason TEXT"
    )
    entry.get_by_text("Where to run these").click()
    expect(entry.get_by_text("pip install .")).to_be_visible()
    expect(entry.locator(".where")).to_contain_text("the folder with its asv.conf.json")
    assert len(downloaded(page, entry.get_by_role("button", name="CSV"))) == 6


def test_entries_rank_by_ratio_and_sort_by_their_share_of_a_step(page, followed):
    visit(page, followed, "index.html")
    expect(page.locator("#open h3")).to_contain_text(["#102", "#101"])
    page.get_by_label("Sort by").select_option("share")
    expect(page.locator("#open h3")).to_contain_text(["#101", "#102"])
    expect(page.locator("#open .impact").first).to_contain_text("+2% of a DLRM step (an estimate")
    visit(page, followed, "changes.html", "#sort=share")
    expect(page.locator("main li").first).to_contain_text("#101")


@only_in_chromium
def test_a_link_to_a_range_leads_on_once_its_commit_is_found(page, tmp_path):
    project = Project(tmp_path, 4)
    project.line().record(BUILD, {0: 1, 3: 2})
    asv("publish", cwd=project.root)
    (old,) = project.html.glob("changes/range-*")
    project.line().record(BUILD, {1: 1, 2: 2})
    asv("publish", cwd=project.root)
    # A host that builds the site anew each night has only its page for what is not found.
    assert old.read_text() == (project.html / "404.html").read_text()
    page.goto(old.as_uri())
    expect(page.locator("h1")).to_have_text("Tidy the sharding plan (#102)")
    visit(page, project, "changes.html", f"#entry={project.commits[1].id}")
    expect(page.locator("#forwarded")).to_contain_text("There is no entry for")


@only_in_chromium
def test_a_stretch_whose_creep_alone_is_open_says_how_many_commits_are_judged(page, tmp_path):
    project = Project(tmp_path, 6)
    line = project.line()
    ends = line.commits[0].id, line.commits[5].id
    line.record(BUILD, [1, 1, 2, 2, 2, 2])
    line.found(BUILD, 2, 2)
    line.settle(BUILD, 0, 4)
    line.store.save_findings([], [Undecided(BUILD.name, "current", *ends)])
    line.end_sweep()
    visit(page, project.write_pages(), "index.html")
    expect(page.locator("#judged")).to_contain_text("4 judged; 1 undecided")
    expect(page.locator("#undecided .fate")).to_contain_text(
        "4 of its 5 commits are settled one by one, but not together"
    )


@only_in_chromium
def test_undecided_cases_leave_room_for_the_open_regressions(page, tmp_path):
    project = Project(tmp_path, 3)
    line = project.line()
    ends = line.commits[1].id, line.commits[2].id
    for case in (BUILD, BUILD_MEMORY, TO_DICT, FORWARD):
        line.record(case, [1, 1, 1])
        line.store.save_findings([], [Undecided(case.name, "current", *ends)])
    visit(page, project.write_pages(), "index.html")
    expect(page.locator("#undecided li")).to_have_count(4)
    line.found(BUILD, 1, 2)
    line.record(BUILD, [1, 2, 2])
    visit(page, project.write_pages(), "index.html")
    expect(page.locator("#undecided li")).to_have_count(3)
    expect(page.locator("#undecided .more")).to_have_text("See all 4")


def test_a_change_has_its_causes_and_a_flame_graph_that_zooms(page, project):
    visit(page, project, "index.html")
    page.get_by_text("Explanation and flame graph").click()
    expect(page.locator(".causes tbody tr").first).to_contain_text("jagged_tensor.py:1042")
    slower = page.get_by_role("button", name="▲ _maybe_compute_stride")
    slower.press("Enter")
    whole = page.locator(".frames").bounding_box()["width"]
    assert slower.bounding_box()["width"] == pytest.approx(whole, abs=2)
    expect(page.get_by_role("button", name="_assert_tensor")).to_be_hidden()
    expect(page.locator(".flame output")).to_contain_text("4 µs → 104 µs")


def test_the_keyboard_passes_a_flame_graph_in_one_step(page, project):
    visit(page, project, f"changes/{project.commits[4].id[:12]}.html")
    page.locator(".frames button").first.press("Tab")
    expect(page.locator(".frames :focus")).to_have_count(0)


@only_in_chromium
def test_a_quiet_history_says_so(page, tmp_path):
    project = Project(tmp_path, 3, show_commit_url="javascript:alert(1)//")
    project.line().record(BUILD, [1, 1.001])
    asv("publish", cwd=project.root)
    visit(page, project, "index.html")
    expect(page.locator("h1")).to_have_text("Nothing changed")
    expect(page.locator("main")).to_contain_text("1 newer commit has no readings")
    expect(page.get_by_text("This site is out of date")).to_be_visible()
    visit(page, project, "cases/*")
    expect(page.locator(".readout")).to_contain_text("100 µs")
    assert page.locator(".readout a").count() == 0
    assert "javascript" not in (project.html / "index.json").read_text()


def test_a_slow_drift_is_not_called_quiet(page, tmp_path):
    project = Project(tmp_path, 5)
    project.line().record(BUILD, [1, 1.04, 1.08, 1.12, 1.16])
    project.write_pages()
    visit(page, project, "index.html")
    expect(page.locator("h1")).to_have_text("No open regressions")
    expect(page.locator(".drifted li")).to_contain_text("▲ ≈ +16%")
