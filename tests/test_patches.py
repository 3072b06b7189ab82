"""Each row of plugin/patches.py is needed, and the source has no patch beside them."""

import ast
import copy
import functools
import logging
import re
import shutil
from contextvars import copy_context
from importlib.resources import files
from types import SimpleNamespace

import helpers
import pytest
from asv_runner.discovery import disc_benchmarks
from patch_scenarios import SCENARIOS, asv, own_repository, refuses
from site_fixtures import BUILD, Project, git

from torchrec_asv.plugin import patches
from torchrec_asv.plugin.patches import EDITS, PATCHES, RUNNER_ATTRIBUTES

# Taken while tests are collected, before any of them can apply the patches.
ORIGINALS = [(owner, name, vars(owner)[name]) for owner, name in (p.locate() for p in PATCHES)]
SOURCE = files("torchrec_asv")


def row_named(name):
    (row,) = (row for row in PATCHES if f"{row.module}.{row.attribute}".endswith(f".{name}"))
    return row


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    # Where a patch is left out, this keeps asv from installing anything.
    project = Project(tmp_path_factory.mktemp("patches"), 4, environment_type="existing")
    project.line().record(BUILD, [1, 1, 2, 2])
    return project


@pytest.fixture
def scene(measured, tmp_path, monkeypatch, caplog, capsys):
    """A copy of the workspace, and an asv that is unpatched both now and after the test."""
    for owner, name, original in ORIGINALS:
        monkeypatch.setattr(owner, name, original)
    anew = functools.cache(patches.apply_patches.__wrapped__)
    monkeypatch.setattr(patches, "apply_patches", anew)
    project = copy.copy(measured)
    project.root = shutil.copytree(measured.root, tmp_path / "workspace")
    project.html = project.root / "html"
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TORCHREC_ASV_CACHE", str(tmp_path / "cache"))
    caplog.set_level(logging.INFO)
    return SimpleNamespace(
        project=project, root=project.root, monkeypatch=monkeypatch, log=caplog, capsys=capsys
    )


def play(scenario, scene, without=None):
    scene.monkeypatch.setattr(patches, "PATCHES", [row for row in PATCHES if row is not without])
    patches.apply_patches()
    copy_context().run(scenario, scene)


@pytest.mark.parametrize("scenario", [pytest.param(s, id=names[0]) for names, s in SCENARIOS])
def test_a_scenario_passes_with_every_patch(scenario, scene):
    play(scenario, scene)


@pytest.mark.parametrize(
    ("name", "scenario"),
    [pytest.param(name, scenario, id=name) for names, scenario in SCENARIOS for name in names],
)
def test_a_scenario_fails_without_its_patch(name, scenario, scene):
    row = row_named(name)
    with pytest.raises((Exception, pytest.fail.Exception)):
        play(scenario, scene, without=row)


def test_every_patch_has_a_scenario():
    assert {row_named(name) for names, _ in SCENARIOS for name in names} == set(PATCHES)


def test_continuous_refuses_to_be_quick(scene):
    refuses("could decide nothing", "continuous", "--quick", "HEAD")


def test_a_refused_push_is_one_line(scene):
    own_repository(scene)
    refuses("Could not run `git push` .*: fatal: 'origin' does not appear", "gh-pages")


def test_only_a_command_that_needs_new_commits_fetches(scene, tmp_path):
    origin = shutil.copytree(scene.project.clone, tmp_path / "origin")
    scene.project.configure(repo=origin.as_uri())
    mirror = scene.project.workspace.history
    git(origin, "tag", "new")
    asv("show")
    asv("publish", "--no-pull")
    assert not mirror.find("new")
    asv("publish")
    assert mirror.find("new")


# What is wrong in the site that asv alone writes: a link, or a value that is taken for HTML.
FAULTS = [
    ("explorer.html", r'</p>\s+</li>\s+<li id="nav-li-" '),
    ("explorer.html", r'location = "error\.html"'),
    ("regressions.js", r"location\.hash = new_hash"),
    ("asv_ui.js", r"\+ heading \+ '</div>"),
    ("graphdisplay.js", r"\+ parts\[j\] \+\s+'</label>"),
    ("graphdisplay.js", r"\+ name \+ '</li>"),
    ("graphdisplay.js", r": bm\.code,\s+html: true"),
    ("graphdisplay.js", r": contents,\s+html: true"),
    ("graphdisplay.js", r"push\(key \+ ': ' \+ val\)"),
    ("graphdisplay.js", r'\+ tag \+ "</div>'),
    ("summarygrid.js", r"\+ display_name \+ '</div>"),
    ("summarygrid.js", r": bm\.name,\s+html: true"),
    ("summarygrid.js", r": bm\.code,\s+html: true"),
    ("summarygrid.js", r"\+ group \+ '</h1>"),
    ("summarylist.js", r"push\(key \+ ': ' \+ val\)"),
    ("jquery.flot.axislabels.js", r'absolute;">\' \+ opts\.axisLabel'),
]


@pytest.fixture(scope="module")
def plain_site(measured, tmp_path_factory):
    project = copy.copy(measured)
    project.root = shutil.copytree(measured.root, tmp_path_factory.mktemp("plain") / "workspace")
    project.configure(plugins=[])
    helpers.asv("publish", cwd=project.root)
    return project.root / "html"


@pytest.mark.parametrize("left_out", [None, *EDITS], ids=lambda edit: edit and edit.file)
def test_each_edit_alone_mends_one_fault(left_out, plain_site, tmp_path, monkeypatch):
    site = shutil.copytree(plain_site, tmp_path / "site")
    monkeypatch.setattr(patches, "EDITS", [edit for edit in EDITS if edit is not left_out])
    patches.apply_edits(site)
    left = [name for name, fault in FAULTS if re.search(fault, (site / name).read_text("utf-8"))]
    assert len(left) == (left_out is not None), left


SUITE = """
from asv_runner.benchmarks.mark import skip_for_params

def setup(*_): pass

class Sized:
    params = [1, 2]
    def setup_cache(self): return "cached"
    def setup(self, cache, size): pass
    @skip_for_params([(2,)])
    def time_it(self, cache, size): pass

def timeraw_it(): return "pass"
"""


def chosen(benchmark, *values):
    benchmark._current_params = values
    benchmark.set_cache(benchmark.do_setup_cache())
    return benchmark._build_params()


# What worker/ takes for granted, about an ordinary benchmark and a `timeraw_` one.
MEANINGS = {
    "_attr_sources": lambda b, _: b._attr_sources[:2] == [b.func, b.func.__self__],
    "_params": lambda b, _: (b._params, b.params) == ([[1, 2]], [["1", "2"]]),
    "_skip_tuples": lambda b, _: b._skip_tuples == [(2,)],
    "_current_params": lambda b, _: chosen(b, 99)[-1] == 99,
    "_build_params": lambda b, _: chosen(b, 1) == ("cached", 1),
    "_setups": lambda b, _: [setup.__qualname__ for setup in b._setups] == ["setup", "Sized.setup"],
    "_setup_cache": lambda b, raw: (b._setup_cache(), raw._setup_cache) == ("cached", None),
    "_timeraw_env": lambda b, raw: hasattr(raw, "_timeraw_env") > hasattr(b, "_timeraw_env"),
    "_get_timer": lambda _, raw: isinstance(raw._get_timer().timeit(1), float),
}


@pytest.fixture(scope="module")
def runner_benchmarks(tmp_path_factory):
    suite = tmp_path_factory.mktemp("runner_suite")
    (suite / "__init__.py").write_text(SUITE)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(suite.parent)
        return sorted(disc_benchmarks(str(suite)), key=lambda benchmark: benchmark.name)


@pytest.mark.parametrize("name", RUNNER_ATTRIBUTES)
def test_a_private_attribute_of_asv_runner_means_what_we_take_it_to(name, runner_benchmarks):
    assert MEANINGS[name](*runner_benchmarks)


def nodes(path):
    return ast.walk(ast.parse(path.read_text("utf-8")))


def test_the_table_has_exactly_the_private_attributes_that_the_source_uses(runner_benchmarks):
    theirs = {name for benchmark in runner_benchmarks for name in dir(benchmark)}
    used = set()
    for node in (node for path in (SOURCE / "worker").rglob("*.py") for node in nodes(path)):
        match node:
            case ast.Attribute(value=ast.Name(id="self")):
                pass
            case ast.Attribute(attr=name) | ast.Constant(value=str(name)):
                used.add(name)
    assert {name for name in used & theirs if re.match("_[a-z]", name)} == set(RUNNER_ATTRIBUTES)


def patching_lines(path):
    """Those that import a mock, call setattr, or assign to a part of anything imported from asv."""
    every = list(nodes(path))
    imports = [node for node in every if isinstance(node, ast.Import | ast.ImportFrom)]
    from_asv = set()
    for node in imports:
        for alias in node.names:
            parts = [*(getattr(node, "module", None) or "").split("."), *alias.name.split(".")]
            if "mock" in parts:
                yield node.lineno
            if {"asv", "asv_runner"} & set([*filter(None, parts)][:1]):
                from_asv.add(alias.asname or alias.name.partition(".")[0])
    for node in every:
        match node:
            case ast.Name(id="setattr") if from_asv:
                yield node.lineno
            case ast.Attribute(ctx=ast.Store()) if ast.unparse(node).split(".")[0] in from_asv:
                yield node.lineno


def test_no_other_module_patches_asv():
    suspect = re.compile(r"\b(asv|asv_runner|mock)\b.*import|import.*\b(asv|asv_runner|mock)\b")
    paths = (path for path in SOURCE.rglob("*.py") if suspect.search(path.read_text("utf-8")))
    patching = {path for path in paths if any(patching_lines(path))}
    assert patching == {SOURCE / "plugin" / "patches.py"}
