"""What holds across the published pages, in real browsers."""

from types import SimpleNamespace
from urllib.request import urlopen
from xml.etree import ElementTree

import pytest
from axe_playwright_python.sync_playwright import Axe
from browsers import browser, downloaded, only_in_chromium, page, visit
from playwright.sync_api import expect
from published_site import followed, project
from site_fixtures import BUILD, MEASURED_AT, Project

__all__ = ["browser", "followed", "page", "project"]  # Fixtures.
pytestmark = pytest.mark.browser


def our_pages(project):
    return sorted(set(project.html.rglob("*.html")) - set(project.html.glob("e*.html")))


def wait_until_drawn(page):
    expect(page.locator(".chart:empty, .trend:empty, #result:not(:has(table))")).to_have_count(0)


def test_every_page_fits_a_dark_phone_and_shows_text_as_text(page, project):
    page.set_viewport_size({"width": 320, "height": 740})
    page.emulate_media(color_scheme="dark")
    assert len(our_pages(project)) == 16
    sideways = """[document.documentElement, ...document.querySelectorAll(".scroll, .panel")]
      .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.className)"""
    for path in our_pages(project)[1:]:
        page.goto(path.as_uri())
        wait_until_drawn(page)
        assert page.locator("marquee").count() == 0, path
        assert page.evaluate(sideways) == [], path
        assert page.evaluate("site.colour('page')") == "#121417"
        for link in page.evaluate("[...document.querySelectorAll('a')].map((a) => a.href)"):
            if link.startswith("file:"):
                urlopen(link.partition("#")[0]).close()


@only_in_chromium
def test_each_kind_of_page_passes_axe_in_both_themes(page, project, followed):
    # Preloading would fetch the styles, which file:// does not allow.
    options = {"resultTypes": ["violations"], "preload": False}
    stale = "document.querySelector('[data-stale-at]')?.removeAttribute('hidden')"
    pages = [
        *((project, name) for name in ("index.html", "cases.html", "compare.html", "404.html")),
        *((project, name) for name in ("cases/odd.*", "cases/kjt.Build.*")),
        (project, f"changes/{project.commits[4].id[:12]}.html"),
        *((followed, name) for name in ("index.html", "changes.html", "coverage.html")),
    ]
    for source, pattern in pages:
        visit(page, source, pattern)
        wait_until_drawn(page)
        page.evaluate(f"{stale}; document.querySelectorAll('details').forEach((d) => d.open = 1)")
        expect(page.locator("[data-raw]:not(:has(table))")).to_have_count(0)
        page.emulate_media(color_scheme="light")
        found = Axe().run(page, options=options).response["violations"]
        page.emulate_media(color_scheme="dark")
        of_colour = options | {"runOnly": ["color-contrast", "link-in-text-block"]}
        found += page.evaluate("(options) => axe.run(options)", of_colour)["violations"]
        assert [(v["id"], v["nodes"][0]["html"][:200]) for v in found] == [], pattern


def test_what_no_case_covers_is_listed(page, followed, project):
    visit(page, followed, "index.html")
    page.get_by_role("link", name="See what no case covers").click()
    expect(page.locator(".folder")).to_contain_text("optim · 1 function, edited by 1 commit")
    expect(page.locator(".functions")).to_contain_text("KeyedOptimizer.step")
    expect(page.locator(".functions")).to_contain_text("torchrec/optim/keyed.py · v0.3.0")
    expect(page.locator("#unmeasured")).to_contain_text("Planner")
    expect(page.locator("#unmeasured")).not_to_contain_text("Sparse tensors")
    visit(page, project, "coverage.html")
    expect(page.locator("#edits")).to_contain_text("This is not known yet")


@pytest.mark.parametrize(("published", "read"), [(1, 2), (1, 9), (61, 61)])
def test_the_header_gives_the_last_measurement_and_an_old_site_warns(
    page, tmp_path, monkeypatch, published, read
):
    """The days are counted from the last result, which is that of the newest commit."""
    project = Project(tmp_path, 2)
    project.line().record(BUILD, [1, 1])
    clock = SimpleNamespace(time=lambda: MEASURED_AT + published * 86_400)
    monkeypatch.setattr("torchrec_asv.site.writing.time", clock)
    page.add_init_script(f"Date.now = () => {MEASURED_AT + read * 86_400}e3")
    visit(page, project.write_pages(), "changes.html")
    expect(page.locator(".top")).to_contain_text(f"Last measured 14 Nov 2023, {read} days ago")
    expect(page.get_by_text("This site is out of date")).to_be_visible(visible=read > 2)


def test_what_is_left_of_a_regression_is_one_figure_on_every_page(page, followed):
    eased = "Still there: +11% (+9.9% to +12%) from v0.1.0 to v0.5.0, paired directly"
    gone = "Gone: +0.1% (-0.9% to +1.1%) from v0.2.0 to v0.5.0, paired directly"
    guessed = "Still there: ≈ +10% (+5.6% to +15%) from v0.0.0 to v0.5.0 estimate"
    for pattern, texts in {
        "index.html": [eased, guessed, gone],
        f"changes/{followed.commits[2].id[:12]}.html": [eased],
        "cases/kjt.Build.*": [eased],
        "cases/kjt.ToDict.*": [gone],
    }.items():
        visit(page, followed, pattern)
        expect(page.locator(".remainder")).to_contain_text(texts)
        expect(page.locator(".drifted")).to_have_count(0)
    for ends, name, cells in (
        ("base=v0.1.0&head=v0.5.0", "eager", ["slower", "+11%+9.9% to +12%paired directly"]),
        ("base=v0.2.0&head=v0.5.0", "to_dict", ["the same", "+0.1%"]),
        ("base=v0.0.0&head=v0.5.0", "Odd", ["slower", "≈ +10%+5.6% to +15%"]),
        ("base=v0.2.0&head=v0.1.0", "eager", ["faster", "-33%"]),
    ):
        visit(page, followed, "compare.html", f"#{ends}")
        row = page.locator("tr", has_text=name).filter(has_text="Time")
        expect(row.locator("td")).to_contain_text(cells)
    feed = ElementTree.parse(followed.html / "regressions.xml")
    page.goto("about:blank")
    page.set_content("".join(entry.text for entry in feed.findall("{*}entry/{*}content")))
    for text in (eased, gone, guessed):
        expect(page.locator("body")).to_contain_text(text)


def test_an_accepted_case_counts_on_every_page_with_its_reason(page, followed):
    reason = "Accepted: Bounds are checked now"
    visit(page, followed, "index.html")
    expect(page.locator(".tally a")).to_contain_text(["2 ▲ Open", "1 ● Accepted"])
    expect(page.locator("#accepted .effects li")).to_contain_text([reason])
    for name, rows in (("changes.html", "li:visible"), ("cases.html", "[data-search]:visible")):
        visit(page, followed, name, "#show=accepted")
        expect(page.locator(rows)).to_have_count(1)
        expect(page.locator(rows)).to_contain_text(reason)
        expect(page.locator(rows).locator(".badge.accepted")).to_be_visible()


def test_a_search_finds_displayed_names_and_classes(page, followed):
    visit(page, followed, "changes.html", "#search=ebc.Dlrm.forward")
    expect(page.locator("li:visible")).to_contain_text(["#102"])
    visit(page, followed, "cases.html")
    for text, hits in (
        ("KeyedJaggedTensor", 3),
        ("EmbeddingBagCollection", 1),
        ("ShardedThing", 5),
    ):
        page.get_by_label("Search").fill(text)
        expect(page.locator("[data-search]:visible")).to_have_count(hits)


def test_the_overview_and_the_list_of_changes_filter(page, project):
    visit(page, project, "cases.html")
    rows = page.locator("[data-search]:visible")
    expect(rows).to_have_count(7)
    expect(rows.filter(has_text="earlier version")).to_have_count(1)
    page.get_by_label("Search").fill("KJT keys=500 dict")
    expect(rows.locator(".strip")).to_have_text("▲··▼····")
    page.reload()
    expect(rows).to_have_count(1)
    page.get_by_label("Search").fill("")
    page.get_by_label("Metric").select_option("python_calls")
    expect(rows).to_contain_text(["539"])
    page.get_by_label("Show").select_option("broken")
    expect(page.get_by_text("No case matches")).to_be_visible()
    visit(page, project, "changes.html", "#show=fixed")
    expect(page.locator("li:visible")).to_contain_text(["Validate keys in to_dict"])
    expect(page.locator("output")).to_have_text("1 of 6")


def test_downloads_hold_the_figures_and_keep_text_as_text(page, tmp_path):
    project = Project(tmp_path, 2, subjects={1: '=SUM(1, "é")'}, tags={0: "1.10"})
    project.line().record(BUILD, [1, 2])
    visit(page, project.write_pages(), "cases/*")
    old, new = downloaded(page, page.get_by_role("button", name="Download CSV"))
    assert (old["tag"], new["subject"]) == ("'1.10", '\'=SUM(1, "é")')
    assert (new["keys"], new["mode"], new["unit"]) == ("500", "eager", "seconds")
    assert float(new["low"]) < float(new["value"]) == pytest.approx(2e-4, rel=1e-3)
    visit(page, project, "compare.html")
    (row,) = downloaded(page, page.get_by_role("button", name="Download CSV"))
    assert (row["case"], row["verdict"], row["basis"]) == ("kjt.Build.build", "slower", "readings")
    assert float(row["ratio_low"]) < float(row["ratio"]) == pytest.approx(2, rel=1e-3)
