"""What each patch is for. A scenario runs asv in this process, in a workspace with results."""

import json
import multiprocessing
import os
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from asv import commands, config, results, step_detect, util
from asv.commands.compare import Compare
from msgspec.structs import replace
from site_fixtures import BUILD, case, git

from torchrec_asv.plugin import run
from torchrec_asv.results.catalog import write_catalog
from torchrec_asv.results.lock import lock_results


def asv(*arguments):
    parser, _ = commands.make_argparser()
    parsed = parser.parse_args(arguments)
    return parsed.func(parsed)


def refuses(message, *arguments):
    with pytest.raises(util.UserError, match=message):
        asv(*arguments)


def forbid(scene, owner, name):
    def fail(*_, **__):
        raise AssertionError(f"{name} was called")

    scene.monkeypatch.setattr(owner, name, fail)


def stored_files(scene):
    return {path: path.read_bytes() for path in scene.root.glob("results/**/*.json*")}


def reads_our_settings(*arguments):
    def scenario(scene):
        scene.monkeypatch.setenv("TORCHREC_ASV_TEIR", "full")
        refuses("Did you mean", *arguments)

    return scenario


def starts_our_stack(*arguments):
    def scenario(scene):
        scene.project.configure(torchrec_asv={"stack": "own", "stacks": {"own": {"python": "no"}}})
        refuses("Stack own: there is no interpreter", *arguments)

    return scenario


def run_shows_our_reading_and_writes_nothing_itself(scene):
    store = scene.project.line().store
    recorder = SimpleNamespace(
        workspace=scene.project.workspace,
        store=store,
        select=lambda patterns: [BUILD],
        others=lambda patterns: [],
        is_dry=False,
        bench=None,
        deciding=lambda case: case,
        with_companions=list,
        put_on_the_list=list,
        stored=lambda commit, cases: {},
        notes=defaultdict(lambda: (1, "")),
        measure=lambda work: ((c, [(BUILD, store.readings(c.id)[BUILD.name])]) for c, _ in work),
    )
    scene.monkeypatch.setattr(run, "open_recorder", lambda *_, **__: nullcontext(recorder))
    before = stored_files(scene)
    assert not asv("run", "HEAD^!")
    assert re.search(r"200±\S+μs", scene.log.text)
    assert stored_files(scene) == before


def setup_names_the_interpreter(scene):
    own = {"stack": "own", "stacks": {"own": {"python": sys.executable}}}
    scene.project.configure(torchrec_asv=own)
    asv("setup")
    assert f"The stack's interpreter is {sys.executable}" in scene.log.text


def compare_chooses_this_machine(scene):
    scene.project.line("EPYC").record(BUILD, {0: 7, 3: 7})
    scene.project.configure(torchrec_asv={"machine": "EPYC"})
    asv("compare", "HEAD~3", "HEAD")
    assert "700±" in scene.capsys.readouterr().out


def compare_knows_that_a_higher_score_is_better(scene):
    rate = case("kjt.Build.track_rate", "track", "rows/s").benchmark
    (score,) = replace(rate, higher_is_better=True).cases
    write_catalog(scene.root / "results", [score.benchmark], {rate.name})
    scene.project.line().record(score, [10, 10, 20, 20])
    for ends, marks in ((("HEAD~3", "HEAD"), "-+"), (("HEAD", "HEAD~3"), "+-")):
        asv("compare", *ends)
        shown = scene.capsys.readouterr()
        rows = shown.out.splitlines()
        names = rate.name, BUILD.benchmark.name
        assert "".join(row[2] for name in names for row in rows if name in row) == marks
        assert "higher_is_better" not in shown.err
    conf = config.Config.load("asv.conf.json")
    conf.workspace = scene.project.workspace
    low, high = ([(rate.name, [], [n], [None], [None], "v", "machine", "env")] for n in (1, 2))
    for before, after, has_fallen in ((low, high, False), (high, low, True)):
        sides = {"resultset_1": before, "resultset_2": after}
        for_continuous = Compare.print_table(conf, "a", "b", factor=1.1, split=False, **sides)
        assert for_continuous == (has_fallen, not has_fallen)


def a_read_more_is_shown_and_does_not_fail_continuous(scene):
    reads = case("kjt.Build.track_build_host_reads", "host_reads", "reads").benchmark
    write_catalog(scene.root / "results", [reads], {reads.name})
    conf = config.Config.load("asv.conf.json")
    conf.workspace = scene.project.workspace
    rows = ([(reads.name, [], [n], [None], [None], "v", "machine", "env")] for n in (1, 2))
    sides = dict(zip(("resultset_1", "resultset_2"), rows, strict=True))
    worsened, _ = Compare.print_table(conf, "a", "b", factor=1.1, split=False, **sides)
    assert reads.name in scene.capsys.readouterr().out
    assert not worsened


def profile_points_to_explain(scene):
    refuses("torchrec-asv explain", "profile", BUILD.benchmark.name)


def rm_leaves_a_run_alone(scene):
    with lock_results(scene.root / "results"):
        refuses("is already writing", "rm", "-y", "benchmark=*")


def rm_rewrites_no_file_in_place(scene):
    path = next(scene.root.glob("results/*/*-*.json"))
    before = path.read_bytes()
    os.link(path, "same-file")
    asv("rm", "-y", "benchmark=*")
    assert (scene.root / "same-file").read_bytes() == before != path.read_bytes()


def preview_is_our_server(scene):
    refuses("There is no site", "preview", "--html-dir", "absent")


def publish_adds_our_pages_to_asvs_graphs(scene):
    forbid(scene, results.Results, "load")  # Too slow for thousands of files.
    forbid(scene, multiprocessing, "Pool")
    asv("publish")
    html = scene.project.html
    assert "1 open regression" in (html / "index.html").read_text()
    assert "Front page" in (html / "explorer.html").read_text()
    (graph,) = html.glob(f"graphs/arch-*/**/{BUILD.benchmark.name}.json")
    values = [value for _, (value,) in json.loads(graph.read_text())]
    assert values == pytest.approx([1e-4, 1e-4, 2e-4, 2e-4], rel=0.01)


def publish_asks_git_nothing_twice_and_runs_no_python_in_a_fork(scene):
    """Python drops a KeyboardInterrupt that comes while it runs the hooks around a fork."""
    asked, start = [], subprocess.Popen.__init__

    def noting(process, command, **options):
        assert not options.get("preexec_fn")
        asked.append(tuple(command))
        start(process, command, **options)

    scene.monkeypatch.setattr(subprocess.Popen, "__init__", noting)
    asv("publish")
    questions = [command for command in asked if "rev-list" in command]
    assert len(questions) == len(set(questions)) > 0


def own_repository(scene):
    git(scene.root, "init", "-q")
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        scene.monkeypatch.setenv(f"GIT_{name}", "test")


def gh_pages_commits_the_whole_site(scene):
    own_repository(scene)
    asv("gh-pages", "--no-push")
    committed = git(scene.root, "ls-tree", "-r", "-z", "--name-only", "gh-pages")
    html = scene.project.html
    files = (path.relative_to(html) for path in html.rglob("*") if path.is_file())
    site = {str(path) for path in files if path.parts[0] not in (".publish", ".gitignore")}
    assert set(committed.strip("\0").split("\0")) == site | {".published"}


def gh_pages_spares_a_repository_in_the_site(scene):
    own_repository(scene)
    git(scene.project.html, "init", "-q")
    asv("gh-pages", "--no-push")
    assert (scene.project.html / ".git" / "HEAD").exists()


def a_long_series_is_fitted_on_a_sample(scene):
    solve = step_detect.solve_potts_autogamma

    def solve_short(y, *arguments, **options):
        assert len(y) < 200
        return solve(y, *arguments, **options)

    scene.monkeypatch.setattr(step_detect, "solve_potts_autogamma", solve_short)
    values = [1 + (index >= 1234) + index % 2 / 100 for index in range(4000)]
    pieces = step_detect.detect_steps(values, [1] * len(values))
    assert [piece[:2] for piece in pieces] == [(0, 1234), (1234, 4000)]


def around(command, name, *arguments):
    return [f"{name}.run_from_conf_args"], reads_our_settings(command, *arguments)


# The rows that a scenario cannot do without, each as the end of its full name.
SCENARIOS = [
    around("check", "Check"),
    around("compare", "Compare", "HEAD~1", "HEAD"),
    around("continuous", "Continuous", "HEAD~1", "HEAD"),
    around("find", "Find", "HEAD~3..HEAD", "time_build"),
    around("gh-pages", "GithubPages", "--no-push"),
    around("publish", "Publish"),
    around("rm", "Rm", "-y", "benchmark=*"),
    around("run", "Run"),
    around("setup", "Setup"),
    around("show", "Show"),
    (
        ["Run.run", "run_benchmarks", "Results", "Machine", "Benchmarks", "get_environments"],
        run_shows_our_reading_and_writes_nothing_itself,
    ),
    (["Check.run"], starts_our_stack("check")),
    (["Find.run"], starts_our_stack("find", "HEAD~3..HEAD", "time_build")),
    (["Setup.run"], setup_names_the_interpreter),
    (["Compare.run"], compare_chooses_this_machine),
    (["Compare.print_table"], a_read_more_is_shown_and_does_not_fail_continuous),
    (["unroll_result", "_is_result_better"], compare_knows_that_a_higher_score_is_better),
    (["Profile.run"], profile_points_to_explain),
    (["Rm.run"], rm_leaves_a_run_alone),
    (["write_json"], rm_rewrites_no_file_in_place),
    (["Preview.run"], preview_is_our_server),
    (
        [
            *("Publish.run", "get_multiprocessing_pool", "GraphSet"),
            *("publish.iter_results", "regressions.iter_results"),
        ],
        publish_adds_our_pages_to_asvs_graphs,
    ),
    (["check_output"], publish_asks_git_nothing_twice_and_runs_no_python_in_a_fork),
    (["GithubPages.run"], gh_pages_spares_a_repository_in_the_site),
    (["GithubPages.run"], gh_pages_commits_the_whole_site),
    (["detect_steps"], a_long_series_is_fitted_on_a_sample),
]
