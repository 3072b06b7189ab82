"""Finding a function, what is not watched, and views that an address brings back."""

import re

import pytest
from browsers import browser, downloaded, page, visit
from msgspec.structs import replace
from playwright.sync_api import expect
from published_site import followed
from site_fixtures import (
    BUILD,
    BUILD_CALLS,
    EXPLANATION,
    FORWARD,
    TO_DICT,
    Project,
)

from torchrec_asv.core.edit_records import CommitReach, Functions
from torchrec_asv.core.explanation_records import Line
from torchrec_asv.core.finding_records import Undecided
from torchrec_asv.core.records import Side
from torchrec_asv.site.writing import write_pages

__all__ = ["browser", "followed", "page"]  # Fixtures.
pytestmark = [pytest.mark.browser, pytest.mark.parametrize("browser", ["chromium"], indirect=True)]

JAGGED = "torchrec/sparse/jagged_tensor.py"
STRIDE, AS_DICT = (JAGGED, "_maybe_compute_stride"), (JAGGED, "KeyedJaggedTensor.to_dict")
STEP = "torchrec/optim/keyed.py", "KeyedOptimizer.step"
KERNEL = "torchrec/distributed/triton.py", "TritonBag.forward"
LONG_REASON = f"This release lacks {'a long name, ' * 30}and the end."


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("traced"), 7)
    line = project.line()
    ids = [commit.id for commit in line.commits]
    line.record(BUILD, [1, 2, 2, 2, 2, 2])
    line.record(BUILD_CALLS, [40] * 6)
    cause = replace(
        EXPLANATION.causes[0], lines=[Line(file=JAGGED, line=1771, text="x = " + "y + " * 30)]
    )
    line.found(BUILD, 1, 2, explanation=replace(EXPLANATION, causes=[cause]))
    line.record(TO_DICT, [1] * 6)
    line.record(FORWARD, [Side(status="skipped", reason=LONG_REASON)] * 6)
    still_open = (Undecided(TO_DICT.name, "current", ids[at], ids[at + 1]) for at in (2, 3, 4))
    line.store.save_findings([], still_open)
    line.end_sweep()
    seen, gpu = frozenset({STRIDE}), frozenset({KERNEL})
    reach = CommitReach(ids[1], seen, frozenset()), CommitReach(ids[2], gpu, gpu, gpu)
    line.store.save_reach([*reach, CommitReach(ids[4], seen, frozenset())])
    entered = {
        "": [STRIDE, AS_DICT, STEP, KERNEL],
        BUILD.name: [STRIDE],
        TO_DICT.name: [STRIDE, AS_DICT],
        "planner.Plan.time_plan": [AS_DICT],
    }
    line.store.save_functions(Functions.of(name, 1, places) for name, places in entered.items())
    return project.write_pages()


def test_a_function_leads_to_its_cases_and_to_what_was_blamed_on_it(page, traced):
    visit(page, traced, "cases.html")
    search, found = page.get_by_label("Search"), page.locator("#functions li")
    rows = page.locator("[data-search]:visible .case")
    search.fill("KeyedJaggedTensor.to_dict")
    expect(found).to_contain_text(re.compile("run by 2 cases.*no results here yet: planner"))
    expect(rows).to_have_text(["kjt.ToDict.to_dict"])
    search.fill("compute_str")
    found.get_by_role("link", name="_maybe_compute_stride").click()
    expect(rows).to_have_text(["kjt.Build.build", "kjt.ToDict.to_dict"])
    found.get_by_role("link", name="#101").click()
    page.go_back()
    expect(found).to_contain_text("Blamed for Tidy the sharding plan (#101) (2x, open)")
    search.fill("keyedoptimizer.step()")
    expect(found).to_contain_text("nothing watches it")
    expect(rows).to_have_count(0)
    search.fill("Python calls")
    expect(rows).to_have_text(["kjt.Build.build"])


def test_the_download_has_the_rows_that_are_shown(page, traced):
    visit(page, traced, "cases.html", "#search=ToDict")
    rows = downloaded(page, page.get_by_role("button", name="Download CSV"))
    assert {row["case"] for row in rows} == {"kjt.ToDict.to_dict"}


def test_the_front_page_says_how_much_was_judged(page, traced):
    visit(page, traced, "index.html")
    expect(page.locator("#judged")).to_contain_text(
        "Of the last 6 commits: 1 judged; 1 undecided; 1 not judged, as no case runs what they "
        "edit; 1 not fully compared yet; 2 with no edit of a function."
    )
    expect(page.locator("#undecided .fate")).to_have_count(1)


def test_coverage_names_classes_gpus_sizes_and_subsystems_with_no_value(page, traced):
    visit(page, traced, "coverage.html")
    expect(page.locator("#edits li")).to_contain_text("TritonBag.forward GPU only")
    expect(page.locator("#classes")).to_contain_text("enter 2 of 4 functions")
    expect(page.locator("#classes li code")).to_have_text(["TritonBag", "KeyedOptimizer"])
    expect(page.locator("#gpu")).to_contain_text("Nothing here was measured on a GPU")
    expect(page.locator("#sizes dl")).to_have_text("keys500")
    expect(page.locator("#without-value a")).to_have_text(["Embedding modules"])


def test_the_reason_for_no_value_is_whole_wherever_it_is_asked_for(page, traced):
    visit(page, traced, "cases.html")
    expect(page.get_by_title(f"skipped: {LONG_REASON}")).to_have_count(6)
    visit(page, traced, "compare.html")
    page.get_by_role("link", name="skipped").first.click()
    expect(page.locator("#gaps")).to_contain_text(LONG_REASON)


def test_a_pin_holds_in_every_chart_and_comes_back_with_the_scale(page, followed):
    visit(page, followed, "cases/kjt.Build.*")
    time = page.locator("[data-metric=time]")
    time.get_by_label("Log scale").check()
    for key in ("Home", "ArrowRight", "ArrowRight"):
        time.locator(".chart").press(key)
    time.locator(".chart").blur()
    drawn = time.locator("canvas").evaluate("(canvas) => canvas.toDataURL()")
    time.locator(".readout").get_by_role("link", name="▲ +50%").click()
    expect(page.locator("h1")).to_contain_text("#102")
    for step in (page.go_back, page.reload):
        step()
        expect(time.get_by_label("Log scale")).to_be_checked()
        expect(page.locator(".readout")).to_contain_text(["v0.2.0"] * 3)
        page.wait_for_function(
            "(old) => document.querySelector('canvas').toDataURL() === old", arg=drawn
        )


def test_the_mark_of_a_change_leads_to_its_entry(page, followed):
    visit(page, followed, "cases/kjt.Build.*")
    box = page.locator(".u-over").first.bounding_box()
    page.mouse.click(box["x"] + box["width"] * 4 / 5, box["y"] - 10)
    expect(page.locator("h1")).to_contain_text("#104")


def test_the_picture_of_subsystems_has_dates_and_takes_keys(page, traced):
    visit(page, traced, "index.html")
    ticks = page.locator("[data-trends]").evaluate(
        "(list) => JSON.parse(list.dataset.trends).ticks"
    )
    assert all(re.fullmatch(r"\d+ \w{3} 20\d\d", tick) for tick in ticks)
    page.locator(".trend").press("Home")
    expect(page.locator(".level-now")).to_contain_text(f"0.0%at {traced.commits[0].id[:8]}")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".level-now")).to_contain_text(f"+41%at {traced.commits[1].id[:8]}")


def test_a_line_number_stays_whole_on_a_phone(page, traced):
    page.set_viewport_size({"width": 320, "height": 740})
    visit(page, traced, "changes/*")
    lines = """(box) => {
      const range = document.createRange();
      range.selectNodeContents(box);
      return new Set([...range.getClientRects()].map(({ top }) => Math.round(top))).size;
    }"""
    assert page.get_by_text(":1771", exact=True).first.evaluate(lines) == 1


def test_a_comparison_says_why_a_pairing_differs_from_its_two_values(page, followed):
    visit(page, followed, "compare.html", "#base=v0.1.0&head=v0.5.0")
    row = page.locator("#result tr", has_text="Time · keys=500, mode")
    expect(row).to_contain_text(re.compile(r"\+11%.*paired directly.*readings give ≈.\+20%"))


@pytest.fixture(scope="module")
def ranges(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ranges"), 7)
    line = project.line()
    for case in (BUILD, TO_DICT, FORWARD):
        line.record(case, {0: 1, 6: 1.02 if case is TO_DICT else 1.2})
        line.settle(case, 0, 6)
    line.found(BUILD, 3, 1.2, explanation=EXPLANATION)
    line.found(TO_DICT, 4, 1.04, since=0, explanation=EXPLANATION)
    other = replace(EXPLANATION, causes=EXPLANATION.causes[::-1])
    line.found(FORWARD, 5, 1.2, since=0, explanation=other)
    return project.write_pages()


def test_a_range_names_the_commit_in_it_that_is_blamed_for_the_same_function(page, ranges):
    visit(page, ranges, "index.html")
    commits = ranges.commits
    expect(page.locator(".suspect")).to_have_count(1)
    expect(page.locator("article:has(.suspect)")).to_contain_text(f"up to {commits[4].id[:8]}")
    page.locator(".suspect a").click()
    expect(page).to_have_url(re.compile(f"changes/{commits[3].id[:12]}.html"))


def test_a_regression_is_not_called_still_there_where_the_figures_cannot_tell(page, ranges):
    visit(page, ranges, "index.html")
    words = [text.split(":")[0] for text in page.locator(".remainder").all_inner_texts()]
    assert words == ["Still there", "Still there", "May still be there"]


def test_a_release_links_to_its_notes(page, tmp_path, monkeypatch):
    project = Project(tmp_path, 3, tags={1: "v1.3.0"}, project_url="https://github.com/a/b")
    project.line().record(BUILD, [1, 2, 2])
    workspace = project.workspace
    history = workspace.load_history()
    monkeypatch.setattr(type(workspace), "is_built_in", True)
    write_pages(workspace, history, project.html)
    visit(page, project, "index.html")
    link = page.get_by_role("link", name="v1.3.0", exact=True).first
    expect(link).to_have_attribute("href", "https://github.com/a/b/releases?q=1.3.0")
