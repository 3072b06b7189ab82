"""The grid of cases, and each case's charts and readings."""

import re

import pytest
from browsers import browser, downloaded, only_in_chromium, page, visit
from playwright.sync_api import expect
from published_site import followed, project
from site_fixtures import BUILD, COMMIT_URL, MARKUP, Project

__all__ = ["browser", "followed", "page", "project"]  # Fixtures.
pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """120 commits, which double in time just after the tag `before`."""
    project = Project(tmp_path_factory.mktemp("long"), 120, tags={60: "before"})
    project.configure(show_commit_url=COMMIT_URL)
    project.line().record(BUILD, [1] * 61 + [2] * 59)
    return project.write_pages()


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    """Runners of two models took turns. One is twice as slow, and v3 costs 50% on both."""
    project = Project(tmp_path_factory.mktemp("hosted"), 7, tags={n: f"v{n}" for n in range(7)})
    project.line("Xeon").record(BUILD, {0: 1, 1: 1, 2: 1, 4: 1.5, 5: 1.5, 6: 1.5})
    project.line("EPYC").record(BUILD, {2: 2, 3: 3, 4: 3})
    return project.write_pages()


@only_in_chromium
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_signs_of_the_grid_stand_out_on_every_shade(page, project, scheme):
    """axe-core passes over text that is a lone symbol."""
    page.emulate_media(color_scheme=scheme)
    visit(page, project, "cases.html")
    contrasts = page.evaluate("""() => {
      const canvas = new OffscreenCanvas(1, 1).getContext("2d");
      const luminance = (colour) => {
        Object.assign(canvas, { fillStyle: colour }).fillRect(0, 0, 1, 1);
        const linear = [...canvas.getImageData(0, 0, 1, 1).data]
          .map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
      };
      const cell = document.querySelector(".strip a");
      return ["up1", "up4", "down1", "down4"].map((className) => {
        const { color, backgroundColor } = getComputedStyle(Object.assign(cell, { className }));
        const ratio = luminance(color) / luminance(backgroundColor);
        return Math.max(ratio, 1 / ratio);
      });
    }""")
    assert min(contrasts) >= 4.5


def test_a_column_is_headed_by_the_commit_whose_value_it_holds(page, long):
    visit(page, long, "cases.html")
    heads = page.locator(".labels span").all_inner_texts()
    cells = page.locator("tbody .strip > *")
    expect(cells.nth(heads.index("before"))).to_have_class("level")
    expect(cells.nth(heads.index("before") + 1)).to_have_text("▲")
    rows = downloaded(page, page.get_by_text("Download CSV"))
    assert [row["tag"] or row["commit"][:8] for row in rows] == heads


def point_in(chart, position, last):
    """Where the commit is on the screen, in a chart that is not zoomed."""
    box = chart.locator(".u-over").bounding_box()
    return box["x"] + box["width"] * position / last, box["y"] + box["height"] / 2


def test_a_click_pins_a_commit_and_the_keys_go_on_from_it_within_the_zoom(page, project):
    visit(page, project, "cases/kjt.Build.build-*")
    time = page.locator("[data-metric=time]")
    chart, readout = time.locator(".chart"), time.locator(".readout")
    page.mouse.click(*point_in(chart, 8, 11))
    page.mouse.move(*point_in(chart, 1, 11), steps=3)
    expect(readout.locator("a")).to_have_attribute("href", COMMIT_URL + project.commits[8].id)
    page.keyboard.press("ArrowLeft")
    expect(readout).to_contain_text("#107")
    page.keyboard.press("Escape")
    page.mouse.move(*point_in(chart, 1.6, 11))
    page.mouse.down()
    page.mouse.move(*point_in(chart, 5.4, 11), steps=3)
    page.mouse.up()
    chart.press("End")
    expect(readout).to_contain_text("#105")
    time.get_by_label("Log scale").check()
    chart.press("ArrowLeft")
    expect(readout).to_contain_text("#104")
    chart.press("Home")
    expect(readout).to_contain_text("#102")


def test_many_raw_readings_come_a_page_at_a_time(page, long):
    visit(page, long, "cases/*")
    page.get_by_text("Raw readings").click()
    expect(page.locator("tbody tr")).to_have_count(100)
    page.get_by_role("button", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(20)
    expect(page.locator("details output")).to_have_text("101 to 120 of 120")


def test_a_chart_marks_a_carried_value_and_names_where_it_was_measured(page, tmp_path):
    project = Project(tmp_path, 4, tags={0: "v0"})
    line = project.line()
    line.record(BUILD, {0: 1, 3: 1})
    line.carry(BUILD, 0, 1)
    line.carry(BUILD, 0, 2)
    visit(page, project.write_pages(), "cases/*")
    expect(page.locator("[data-legend]")).to_contain_text("no dot: carried")
    page.locator(".chart").press("End")
    expect(page.locator(".readout")).to_contain_text("#103")
    expect(page.locator(".readout")).not_to_contain_text("carried")
    page.locator(".chart").press("ArrowLeft")
    expect(page.locator(".readout")).to_contain_text(re.compile("carried from v0.*#102"))


def test_runners_that_take_turns_give_one_line(page, hosted):
    visit(page, hosted, "cases/*")
    legend = page.locator("[data-legend] > *")
    expect(legend).to_have_text(["All CPU models, scaled to Xeon", "◇ the CPU model changed"])
    rows = downloaded(page, page.get_by_role("button", name="Download CSV"))
    assert [float(row["value"]) for row in rows] == pytest.approx([1e-4] * 3 + [1.5e-4] * 4, 1e-3)
    assert (rows[3]["machine"], float(rows[3]["scale"])) == ("EPYC", pytest.approx(0.5, 1e-3))
    for key in ("Home", *["ArrowRight"] * 3):
        page.locator(".chart").press(key)
    expect(page.locator(".readout")).to_contain_text(re.compile("≈.150 µs .*EPYC, scaled from 300"))
    page.get_by_label("Each CPU model apart").check()
    assert sorted(legend.all_inner_texts()) == ["EPYC", "Xeon"]
    visit(page, hosted, "cases.html")
    expect(page.locator("[data-search]")).to_have_count(1)
    visit(page, hosted, "compare.html", "#base=v0&head=v3")
    expect(page.locator("#result td")).to_contain_text(["slower", "≈ +50%"])


@only_in_chromium
def test_models_with_no_commit_in_common_are_not_joined(page, tmp_path):
    project = Project(tmp_path, 4)
    project.line("Xeon").record(BUILD, {0: 1, 1: 1})
    project.line("EPYC").record(BUILD, {2: 2, 3: 2})
    visit(page, project.write_pages(), "index.html")
    expect(page.locator("h1")).to_have_text("Nothing changed")
    expect(page.locator(".level-now b")).to_have_text("≈ 0.0%")
    visit(page, project, "cases/*")
    expect(page.locator("main")).to_contain_text(
        "other CPU model. A step across it is not a change"
    )


def test_a_count_that_failed_gives_its_reason(page, followed):
    visit(page, followed, "cases/kjt.Build.*")
    for place in ("#gaps li", ".counts .readout"):
        expect(page.locator(place)).to_contain_text("The profiler ran dry.")
    expect(page.locator("#gaps li")).to_contain_text("Python calls")
    assert page.locator("main").inner_text().count("def time_it") == 1
    visit(page, followed, "cases.html", "#metric=python_calls")
    expect(page.get_by_title("failed: The profiler ran dry.")).to_be_visible()


def test_a_case_shows_time_beside_memory_and_counts(page, project):
    visit(page, project, "cases/kjt.Build.build-*")
    expect(page.locator(".chart canvas")).to_have_count(3)
    expect(page.locator("main")).to_contain_text("new epoch")
    time = page.locator("[data-metric=time]")
    time.get_by_label("Log scale").check()
    for key in ("Home", *["ArrowRight"] * 4):
        time.locator(".chart").press(key)
    expect(time.locator(".readout")).to_contain_text("200 µs")
    expect(time.locator(".readout")).to_contain_text(MARKUP)
    time.get_by_text("Raw readings").press("Enter")
    expect(time.locator("tbody tr")).to_have_count(17)
    # The clock read twice the normalised time.
    expect(time.locator("tbody tr").last.locator("td")).to_contain_text(["99.99", "10", "200 µs"])


def test_a_case_gives_the_reasons_for_its_gaps(page, project):
    visit(page, project, "cases/odd.*")
    reasons = ["ImportError: <marquee>", "unpaired", "needs another stack", "has no permute"]
    expect(page.locator("#gaps li")).to_contain_text(reasons)
    expect(page.locator("main")).to_contain_text("benchmark edited")
