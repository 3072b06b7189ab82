"""From made-up profiles to causes, and from causes to a page."""

import pytest
from browsers import browser, page  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect
from site_fixtures import BUILD, EXPLANATION, MARKUP

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.explanation_records import Explanation
from torchrec_asv.core.interval import Interval
from torchrec_asv.explain.causes import Measured
from torchrec_asv.explain.explanation_text import impact_notes, in_its_unit, why_changed
from torchrec_asv.explain.impact import REFERENCE_JOBS, impact_on
from torchrec_asv.explain.memory_causes import explain_memory
from torchrec_asv.explain.time_causes import explain_time
from torchrec_asv.project import TORCHREC
from torchrec_asv.site.explain_page import explanation_page
from torchrec_asv.worker.instruments.reports import (
    AllocationRow,
    Allocations,
    HookCosts,
    Node,
    Operators,
    Profile,
)

FILE = "torchrec/a.py"
STEP, SERVING = REFERENCE_JOBS


def profile(lines, collector=0):
    """Each line is its function, its text and its seconds. No hook has cost anything."""
    nodes = [
        Node(-1, "root", "one call", "", 0, collector=collector),
        Node(0, "root", "others", "", 0),
    ]
    starts = {}
    for number, (name, _, seconds) in enumerate(lines, 1):
        if name not in starts:
            starts[name] = len(nodes)
            nodes.append(Node(0, "function", name, FILE, number))
        nodes.append(Node(starts[name], "line", name, FILE, number, number, busy=seconds))
    return Profile(nodes, {}, 100, 0, HookCosts(0, 0, 0))


def explain(base, head, measured, collector=0):
    profiles = [[profile(base)] * 4, [profile(head, collector)] * 4]
    return explain_profiles(profiles, (base, head), Measured(measured))


def explain_profiles(profiles, sides, measured):
    read = [lambda _, side=side: [text for _, text, _ in side] for side in sides]
    return explain_time(
        profiles, [Operators([], {})] * 2, read, measured, lambda *_: False, TORCHREC
    )


def causes(*arguments):
    found, _ = explain(*arguments)
    return [(cause.name, round(found.gain(cause), 1)) for cause in found.causes]


def test_the_noise_of_unchanged_lines_is_no_cause():
    base = [("up", "a()", 50), ("down", "b()", 50)]
    head = [("up", "a()", 54), ("down", "b()", 46), ("guard", "check()", 5)]
    assert causes(base, head, (100, 105)) == [("guard", 5)]


def test_with_no_change_and_no_edit_there_is_no_cause_however_the_lines_swing():
    sides = [("up", "a()", 50), ("down", "b()", 50)], [("up", "a()", 70), ("down", "b()", 30)]
    profiles = [[profile(side)] * 4 for side in sides]
    found, _ = explain_profiles(profiles, sides, Measured((100, 101), is_sure=False))
    assert found.causes == []


def test_one_stall_on_a_removed_line_is_no_cause():
    sides = [("f", "keep()", 50), ("f", "kept.append(key)", 50)], [("f", "keep()", 50)]
    stalled = profile(sides[0])
    stalled.nodes[-1] = stalled.nodes[-1]._replace(waiting=400)
    profiles = [[stalled, *[profile(sides[0])] * 3], [profile(sides[1])] * 4]
    found, _ = explain_profiles(profiles, sides, Measured((100, 50)))
    assert [cause.name for cause in found.causes] == ["f"]


def test_an_unchanged_line_gets_only_what_the_edits_leave():
    base = [("kernel", "a()", 50), ("other", "b()", 50)]
    head = [("kernel", "a()", 80), ("other", "b()", 30), ("guard", "check()", 10)]
    assert causes(base, head, (102.5, 117.5)) == [("guard", 10), ("kernel", 5)]


def test_a_loss_leads_where_the_case_is_slower():
    base = [("old", "gone()", 30), ("rest", "b()", 70)]
    head = [("rest", "b()", 70), ("one", "first = 1", 20), ("two", "second += 2", 20)]
    assert causes(base, head, (100, 110)) == [("one", 20), ("two", 20), ("old", -30)]


def test_a_profile_that_contradicts_the_measurement_gives_no_cause():
    found, _ = explain([("f", "a()", 80), ("f", "gone = 1", 20)], [("f", "a()", 80)], (80, 100))
    assert (found.causes, found.unexplained) == ([], 20)
    assert found.tree.seconds[0] == found.tree.seconds[1]
    (note,) = why_changed(Comparison(BUILD, "slower", explanation=found))
    assert note.startswith("No cause was found")


def test_renamed_and_moved_code_is_one_cause():
    base = [("before", "a()", 40), ("before", "b()", 10), ("rest", "c()", 25), ("rest", "d()", 25)]
    head = [
        ("rest", "c()", 25),
        ("after", "a()", 40),
        ("after", "b()", 10),
        ("after", "new = 1", 10),
    ]
    found, _ = explain(base, [*head, ("helper", "d()", 25)], (100, 110))
    ((name, was, seconds),) = ((c.name, c.was, c.seconds) for c in found.causes)
    assert (name, was, seconds) == ("after", "before", (50, 60))


def test_an_edited_line_is_one_line_and_a_removed_one_has_no_number():
    base = [("f", "total = add(values)", 50), ("f", "gone()", 10)]
    found, _ = explain(base, [("f", "total = add(sorted(values))", 90)], (60, 90))
    assert [(line.line, line.was, line.seconds) for line in found.causes[0].lines] == [
        (1, "total = add(values)", (50, 90)),
        (None, "", (10, 0)),
    ]


@pytest.mark.parametrize(
    ("work", "own_wait", "first"), [(40, 0, "task"), (40, 5, "task"), (5, 40, "waiting")]
)
def test_a_wait_for_a_peer_adds_nothing_to_the_rank_of_waiting(work, own_wait, first):
    def threaded(busy, waiting, awaited):
        nodes = [
            Node(-1, "root", "one call", "", 0),
            Node(0, "root", "others", "", 0),
            Node(0, "function", "caller", FILE, 1),
            Node(2, "line", "caller", FILE, 1, waiting=awaited),
            Node(1, "function", "task", FILE, 2),
            Node(4, "line", "task", FILE, 2, busy=busy, waiting=waiting),
        ]
        return [Profile(nodes, {}, 100, awaited, HookCosts(0, 0, 0))] * 4

    profiles = [threaded(10, 0, 10), threaded(10 + work, own_wait, 110)]
    read = [lambda _, text=text: ["join()", text] for text in ("add(a)", "add(sorted(a))")]
    found, _ = explain_time(
        profiles, [Operators([], {})] * 2, read, Measured((10, 110)), lambda *_: True, TORCHREC
    )
    assert {cause.name for cause in found.causes} == {"task", "waiting"}
    assert found.causes[0].name == first


def test_the_collector_has_a_row():
    lines = [("f", "a()", 100)]
    assert causes(lines, lines, (100, 120), 20) == [("the collector", 20)]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 50)] * 2), min_size=1, max_size=6), st.integers(-40, 40))
def test_no_explanation_goes_against_the_measurement(times, gain):
    sides = (
        [(f"f{n}", f"{n}" * 9, t[side]) for n, t in enumerate(times) if t[side]] for side in (0, 1)
    )
    found, _ = explain(*sides, (100, 100.5 + gain))
    gains = list(map(found.gain, found.causes))
    assert all(size * (gain + 0.5) > 0 for size in gains[:1] + [sum(gains)] * bool(gains))
    assert found.tree.seconds[1] - found.tree.seconds[0] == pytest.approx(sum(gains), abs=0.2)


def test_a_change_is_weighed_by_its_lines_in_a_job():
    base = [("f", "a()", 100)]
    _, footprint = explain(base, [*base, ("f", "new = 1", 20)], (100, 120))
    step = profile([("f", "a()", 10), ("f", "new = 1", 2), ("model", "b()", 990)])
    impacts = [
        impact_on(STEP, step, footprint),
        impact_on(SERVING, profile([("g", "", 1)]), footprint),
    ]
    assert impact_notes(impacts) == [
        "+0.2% of a DLRM training step (an estimate; the changed functions take 1.2% of it)",
        "not in a DLRM serving call",
    ]
    assert impact_notes(impacts[1:] * 2) == ["not in the reference jobs"]


def test_a_job_that_takes_another_branch_of_the_function_is_not_said_to_grow_by_0():
    base = [("f", "a()", 100)]
    _, footprint = explain(base, [*base, ("f", "new = 1", 20)], (100, 120))
    found = Explanation(causes=[], impacts=[impact_on(STEP, profile(base), footprint)])
    assert impact_notes(found.impacts) == ["not in a DLRM training step"]


def test_memory_names_what_the_larger_side_has_more_of():
    kept = AllocationRow(FILE, "f", 1, "aten::cumsum", (8, 100), "int32", 1, 3200)
    wide = kept._replace(dtype="int64", bytes=6400)
    sides = [Allocations([kept], {}), Allocations([wide, wide._replace(shape=None, dtype="")], {})]
    found = explain_memory(
        sides, [lambda _: ["x.cumsum(1)"]] * 2, Measured((4000, 14000)), lambda *_: False
    )
    assert why_changed(Comparison(BUILD, "slower", explanation=found))[1:] == [
        f"    x.cumsum(1)  # {FILE}:1, +9.6 kB, tensors 1 -> 2",
        "  6.4 kB: int64[8, 100] from aten::cumsum",
        "  6.4 kB inside aten::cumsum",
        "+400 B unexplained",
    ]


def test_a_stored_explanation_of_memory_shows_no_time():
    found = in_its_unit(EXPLANATION, "memory")
    assert [(c.name, found.gain(c)) for c in found.causes] == [("aten::sum", 4096)]
    assert found.tree is None


@pytest.mark.browser
def test_the_page_stands_alone_and_its_graph_is_one_tab_stop(page, tmp_path):  # noqa: F811
    path, requests = tmp_path / "explain.html", []
    lines, _ = explain([("f", "a()", 100)], [("f", "a()", 100), ("f", MARKUP, 16)], (100, 116))
    ratio = Interval(1.16, 1.12, 1.2)
    items = [Comparison(BUILD, "slower", ratio=ratio, explanation=e) for e in (EXPLANATION, lines)]
    path.write_text(explanation_page(MARKUP, "old", "new", items))
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 320, "height": 600})
    page.goto(path.as_uri())
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".verdict").first).to_have_text("slower, +16% (+12% to +20%)")
    expect(page.locator("ins")).to_have_text(MARKUP)
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    for key, name in (("Tab", "time_build"), ("ArrowDown", "__init__"), ("Tab", "one call")):
        page.keyboard.press(key)
        assert name in page.locator(":focus").get_attribute("title")
    page.get_by_title(MARKUP).click()
    expect(page.get_by_title("aten::sum")).to_be_hidden()
    assert set(requests) <= {path.as_uri()}  # Firefox does not report the file itself.
