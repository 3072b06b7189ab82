"""Random histories, of which every page, file and command must say what was planted."""

import csv
import io
import random
import re
from dataclasses import dataclass, field
from xml.etree import ElementTree

import pytest
from browsers import browser, downloaded, page, visit
from helpers import asv
from playwright.sync_api import expect
from site_fixtures import BUILD, FORWARD, TO_DICT, Project

from torchrec_asv.core.case_names import operation
from torchrec_asv.core.numbers import format_ratio
from torchrec_asv.core.records import Case, Side
from torchrec_asv.hosting.issue_text import issue_body
from torchrec_asv.hosting.journal import Journal
from torchrec_asv.hosting.regressions import find_regressions
from torchrec_asv.site.public_text import format_amount
from torchrec_asv.site.table_rows import export_csv

__all__ = ["browser", "page"]  # Fixtures.
pytestmark = [pytest.mark.browser, pytest.mark.parametrize("browser", ["chromium"], indirect=True)]

LENGTH = 16
TIP = LENGTH - 1
STATES = "open", "accepted", "fixed", "improvement"
ATOM = {"": "http://www.w3.org/2005/Atom"}


@dataclass
class Truth:
    """One case's level at each commit, and the ratio and the state of each of its steps."""

    case: Case
    start: int
    levels: dict = field(default_factory=dict)
    steps: dict = field(default_factory=dict)
    carried: set = field(default_factory=set)
    skipped: set = field(default_factory=set)

    @property
    def name(self):
        return operation(self.case)


def draw_truth(draw, case):
    truth = Truth(case, start=draw.choice([0, 0, 3]))
    places = iter(sorted(draw.sample(range(truth.start + 1, LENGTH), 4)))
    for slower, later in zip(places, places, strict=True):
        ratio = draw.choice([1.25, 1.6, 2.5])
        fate = draw.choice(["stays", "accepted", "reverted", "eased", "never"])
        if fate != "never":
            state = {"accepted": "accepted", "reverted": "fixed"}.get(fate, "open")
            truth.steps[slower] = ratio, state
        if fate in ("reverted", "eased"):
            truth.steps[later] = ratio ** (-1 if fate == "reverted" else -0.5), "improvement"
    level = 1
    for at in range(truth.start, LENGTH):
        truth.levels[at] = level = level * truth.steps.get(at, (1,))[0]
    needed = {truth.start, TIP, *truth.steps, *(at - 1 for at in truth.steps)}
    for at in sorted(truth.levels.keys() - needed):
        draw.choice([truth.carried, truth.carried, truth.skipped, set()]).add(at)
    return truth


def store(project, truths):
    line, entries = project.line(), []
    for truth in truths:
        case, levels = truth.case, truth.levels
        # An edit of the benchmark made the case start anew, at another level.
        line.record(case, dict.fromkeys(range(truth.start), 7), version="earlier")
        read = {at: levels[at] for at in levels if at not in truth.carried | truth.skipped}
        line.record(case, read | dict.fromkeys(truth.skipped, Side(status="skipped", reason="No")))
        for at in truth.carried:
            line.carry(case, max(before for before in read if before < at), at)
        line.settle(case, truth.start, TIP)
        slower = [at for at, (ratio, _) in truth.steps.items() if ratio > 1]
        for at, (ratio, state) in truth.steps.items():
            line.found(case, at, ratio)
            for end in {TIP, *(other - 1 for other in slower)} if at in slower else ():
                if end > at:
                    line.paired(case, at - 1, end, levels[end] / levels[at - 1])
            if state == "accepted":
                fields = f"case = '{truth.name}'\ncommit = '{line.commits[at].id}'\nratio = 3"
                entries.append(f"[[accept]]\n{fields}\nreason = 'Meant'\n")
    (project.root / "accepted.toml").write_text("".join(entries))


def effects_in(holder):
    """The size, the badge and the text of each effect that is listed."""
    script = """(all) => all.map((li) => [
      li.querySelector(".size b").textContent.slice(2),
      li.querySelector(".badge")?.classList[1] ?? null,
      li.textContent,
    ])"""
    return holder.locator(".effects > li:has(.size)").evaluate_all(script)


def check_entries(page, project, truths):
    ids = [commit.id[:12] for commit in project.commits]
    planted = {at: [t for t in truths if at in t.steps] for t in truths for at in t.steps}
    states = {at: min((t.steps[at][1] for t in planted[at]), key=STATES.index) for at in planted}
    assert {path.stem for path in project.html.glob("changes/*")} == {ids[at] for at in planted}
    visit(page, project, "index.html")
    assert page.locator("#open article").count() == [*states.values()].count("open")
    in_front = {at: effects_in(page.locator(f"[id='{ids[at]}']")) for at in planted}
    feed = ElementTree.parse(project.html / "regressions.xml").findall("entry", ATOM)
    titles = {e.find("link", ATOM).get("href"): e.findtext("title", namespaces=ATOM) for e in feed}
    workspace = project.workspace
    regressions = find_regressions(workspace, Journal(workspace.results), workspace.load_history())
    issues = {c.id: issue_body(c, record, "") for c, record in regressions if c.state == "open"}
    assert issues.keys() == {ids[at] for at in planted if states[at] == "open"}
    for at, hit in planted.items():
        visit(page, project, f"changes/{ids[at]}.html")
        expect(page.locator(".lead .badge").first).to_have_class(f"badge {states[at]}")
        listed = effects_in(page)
        assert listed == in_front[at] and len(listed) == len(hit)
        title = titles[f"changes/{ids[at]}.html"]
        assert title.startswith(states[at].capitalize()) and f"{listed[0][0]} in " in title
        for truth in hit:
            ratio, state = truth.steps[at]
            ((size, badge, text),) = (row for row in listed if truth.name in row[2])
            assert (size, badge or states[at]) == (format_ratio(ratio), state)
            if state in ("open", "accepted") and at < TIP:
                left = format_ratio(truth.levels[TIP] / truth.levels[at - 1])
                assert re.search(rf"Still there:.*{re.escape(left)} \(", text, re.DOTALL)
            if state == "open":
                name = truth.case.benchmark.name
                assert re.search(rf"{name}.*\| {re.escape(size)} \|", issues[ids[at]])
    for truth in truths:
        visit(page, project, f"cases/{truth.name}-*")
        steps = (truth.steps[at] for at in sorted(truth.steps, reverse=True))
        expected = [[format_ratio(ratio), state] for ratio, state in steps]
        assert [row[:2] for row in effects_in(page)] == expected


def check_values(page, project, truths):
    history, text = project.workspace.load_history(), io.StringIO()
    export_csv(text, history, history.series)
    every = csv.DictReader(io.StringIO(text.getvalue().removeprefix("\ufeff")))
    exported = {(r["case"], r["commit"]): r for r in every if r["is_current"] == "True"}
    ids = [commit.id for commit in project.commits]
    for truth in truths:
        for at, level in truth.levels.items():
            row = exported[truth.name, ids[at]]
            assert bool(row["carried_from"]) == (at in truth.carried)
            value = None if at in truth.skipped else pytest.approx(level * 1e-4, 1e-3)
            assert (float(row["value"]) if row["value"] else None) == value
    visit(page, project, "cases.html")
    rows = downloaded(page, page.get_by_role("button", name="Download CSV"))
    visit(page, project, f"cases/{truths[0].name}-*")
    rows += downloaded(page, page.get_by_role("button", name="Download CSV"))
    current = [row for row in rows if row["value"] and "earlier" not in row["machine"]]
    assert {row["case"] for row in current} == {truth.name for truth in truths}
    for row in current:
        same = exported[row["case"], row["commit"]]
        for name in ("value", "low", "high"):
            assert float(row[name]) == float(same[name])


def check_comparison(page, project, truths, base, head):
    ids = [commit.id for commit in project.commits]
    table = asv("compare", ids[base], ids[head], cwd=project.root).stdout
    page.goto("about:blank")
    visit(page, project, "compare.html", f"#base={ids[base]}&head={ids[head]}&line=Xeon")
    for truth in truths:
        if not {base, head} <= truth.levels.keys() - truth.skipped:
            continue
        ratio = truth.levels[head] / truth.levels[base]
        cells = page.locator("#result tr", has_text=truth.name).locator("td")
        (mark,) = (row[2] for row in table.splitlines() if truth.case.benchmark.name in row)
        # Levels that nearly cancel lie between our threshold and asv's.
        if not 0.85 < ratio < 1.18:
            assert mark == "+-"[ratio < 1]
            expect(cells.nth(1)).to_contain_text("slower" if ratio > 1 else "faster")
            expect(cells.nth(2).locator("b")).to_contain_text(format_ratio(ratio))
        elif ratio == pytest.approx(1):
            assert mark == " "
            expect(cells.nth(1)).to_contain_text(re.compile("the same|no clear change"))
        for at, cell in ((base, cells.nth(3)), (head, cells.nth(4))):
            if at not in truth.carried:
                value = project.line().store.readings(ids[at])[truth.case.name].value
                expect(cell).to_have_text(format_amount(value, "seconds"))


@pytest.mark.parametrize("seed", range(4))
def test_all_views_agree_with_what_was_planted(page, tmp_path, seed):
    draw, project = random.Random(seed), Project(tmp_path, LENGTH)
    truths = [draw_truth(draw, case) for case in (BUILD, TO_DICT, FORWARD)]
    store(project, truths)
    project.write_pages()
    check_entries(page, project, truths)
    check_values(page, project, truths)
    for base, head in ((3, TIP), draw.sample(range(3, LENGTH), 2)):
        check_comparison(page, project, truths, base, head)
