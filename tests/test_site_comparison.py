"""The page that compares any two commits."""

import random

import pytest
from browsers import browser, page, visit
from fakes import reading
from playwright.sync_api import expect
from published_site import followed, project
from site_fixtures import BUILD, MARKUP, Project

from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.numbers import format_interval, format_ratio
from torchrec_asv.site.public_text import format_amount

__all__ = ["browser", "followed", "page", "project"]  # Fixtures.
pytestmark = pytest.mark.browser


def test_a_comparison_can_be_shared(page, project):
    visit(page, project, "compare.html", "#line=Xeon · first")
    expect(page.locator("#result h2")).to_have_text(
        "2 slower, 1 smaller, 1 not comparable, 1 with no clear change"
    )
    expect(page.locator("main")).to_contain_text("TorchRec's share only")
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


def test_a_comparison_judges_as_python_does(page, project):
    draw, rule = random.Random(0), Rule(0.03, comparisons=300)

    def drawn():
        value, margin = draw.lognormvariate(0, draw.choice([0.03, 1])), draw.uniform(1.001, 1.03)
        return reading(
            BUILD, value, low=value / margin, high=value * margin, paired=draw.random() < 0.9
        )

    pairs = [(drawn(), drawn()) for _ in range(500)]
    cells = [[(r.value, r.low, r.high, "" if r.paired else "unpaired") for r in p] for p in pairs]
    visit(page, project, "compare.html")
    script = """async ([cells, widening]) => {
      const rules = { ...await site.load("comparison"), widening };
      const { limits } = rules.cases[0];
      const entry = { decides: true, isTime: true, unit: "seconds", limits };
      return cells.map((pair) => judgeReadings(...pair, entry, rules).verdict);
    }"""
    changed = [v in ("slower", "faster") for v in page.evaluate(script, [cells, rule.widening])]
    assert changed == [rule.is_step(*pair, "time") for pair in pairs]
    assert 100 < sum(changed) < 400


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
