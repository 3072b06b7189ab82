"""A whole sweep, with real git and a real store, on a noisy host with a fake clock."""

from contextlib import contextmanager

import pytest
from fakes import TIMED
from msgspec.structs import replace
from simulated import simulated_engine
from site_fixtures import Project, git

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.numbers import format_ratio
from torchrec_asv.core.records import Case
from torchrec_asv.findings.culprits import find_culprits
from torchrec_asv.results.joined import join_lines
from torchrec_asv.timeline.follow_up import follow_up
from torchrec_asv.timeline.itinerary import Itinerary
from torchrec_asv.timeline.lockstep import in_lockstep
from torchrec_asv.timeline.probe import MeasuringProbe
from torchrec_asv.timeline.recorder import Recorder
from torchrec_asv.timeline.run import measure_missing, walk_line
from torchrec_asv.workspace.bench import Bench

LENGTH = 16


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Every commit edits what the case runs."""
    monkeypatch.setenv("TORCHREC_ASV_CARRY", "0")
    project = Project(tmp_path, 1)
    for index in range(1, LENGTH):
        (project.clone / "torchrec" / "__init__.py").write_text(f"N = {index}")
        git(project.clone, "commit", "-qam", f"Edit {index}")
    return project


@contextmanager
def recording(project, level, spread=0.005, seed=0):
    """`level` gives the true cost at a position. `recorder.timed` lists the positions that ran."""
    position = {commit.id: index for index, commit in enumerate(project.commits)}
    timed = []

    def cost(lane, target, case):
        timed.append(position.get(target.commit))
        return 5e-3 * level(position.get(target.commit, 0))

    with simulated_engine(cost, spread=spread, seed=seed) as engine:
        bench = Bench(project.workspace, engine, [TIMED.benchmark], {"python": "3.11.0"})
        recorder = Recorder(bench, is_dry=False)
        recorder.select([])
        recorder.timed = timed
        yield recorder


def summary(project, found):
    position = {commit.id: index for index, commit in enumerate(project.commits)}
    return [(change.kind, position[change.commit], change.ratio) for change in found.changes]


def swept(recorder, commits):
    return walk_line(recorder, Itinerary(recorder, commits, [TIMED])).findings()


def ran(recorder, commits):
    measure_missing(recorder, [(commit, [TIMED]) for commit in commits])
    return swept(recorder, commits)


def sweep(project, level, spread, seed):
    with recording(project, level, spread, seed) as recorder:
        return summary(project, swept(recorder, project.commits))


def regressions(project):
    culprits = find_culprits(project.workspace.load_history(), 0.03)
    return [c.effects[0] for c in culprits if c.state != "improvement"]


@pytest.mark.parametrize("seed", [1, 2])
def test_noise_neither_hides_a_step_nor_invents_one(project, seed):
    found = sweep(project, lambda at: 1.1 if 5 <= at < 11 else 1, 0.025, seed)
    step = pytest.approx(1.1, rel=0.025), pytest.approx(1 / 1.1, rel=0.025)
    assert found == [("commit", 5, step[0]), ("commit", 11, step[1])]


def test_heavy_noise_blames_nobody(project):
    assert sweep(project, lambda at: 1, 0.1, seed=3) == []


def test_creep_under_noise_blames_no_commit(project):
    found = sweep(project, lambda at: 1.008**at, 0.01, seed=4)
    assert found == [("creep", LENGTH - 1, pytest.approx(1.008 ** (LENGTH - 1), rel=0.02))]


def test_the_tip_is_paired_once_with_the_parent_of_each_regression(project):
    def level(at):
        return {3: 2, 4: 2, 8: 1.5, 9: 1.5}.get(at, 1.2 if at > 9 else 1)

    sweep(project, level, 0.005, seed=5)
    assert [effect.remainder.is_estimate for effect in regressions(project)] == [True, True]
    with recording(project, level) as recorder:
        follow_up(recorder, [TIMED])
        assert set(recorder.timed) == {2, 7, LENGTH - 1}
        recorder.timed.clear()
        follow_up(recorder, [TIMED])
        assert not recorder.timed
        lasting, fixed = regressions(project)
        assert (lasting.state, lasting.remainder.is_estimate) == ("open", False)
        assert lasting.remainder.ratio.value == pytest.approx(1.2, rel=0.01)
        assert (fixed.state, fixed.remainder.is_estimate) == ("fixed", False)

    (project.clone / "torchrec" / "__init__.py").write_text("N = 0")
    git(project.clone, "commit", "-qam", "Mend the rest")
    assert [effect.remainder.is_estimate for effect in regressions(project)] == [True, False]
    with recording(project, lambda at: 1 if at == LENGTH else level(at)) as recorder:
        follow_up(recorder, [TIMED])
        assert (set(recorder.timed), len(recorder.store.follow_ups())) == ({7, LENGTH}, 2)
    assert {(e.state, e.remainder.is_estimate) for e in regressions(project)} == {("fixed", False)}


def test_a_pairing_that_decides_nothing_prints_what_the_site_shows(project, monkeypatch, capsys):
    sweep(project, lambda at: 1.5 if at >= 3 else 1, 0.005, seed=5)
    vague = Comparison(case=TIMED, verdict="inconclusive", ratio=Interval(1.01, 0.7, 1.6))
    monkeypatch.setattr(MeasuringProbe, "compare", lambda *arguments: vague)
    capsys.readouterr()
    with recording(project, lambda at: 1) as recorder:
        follow_up(recorder, [TIMED])
    (effect,) = regressions(project)
    assert effect.remainder.is_estimate
    shown = format_ratio(effect.remainder.ratio.value)
    (line,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("From ")]
    assert f": about {shown} (" in line


def test_runners_that_take_turns_make_one_history(project, monkeypatch):
    def night(machine, first, last):
        monkeypatch.setenv("TORCHREC_ASV_MACHINE", machine)
        speed = {"A": 0.1, "B": 0.3}[machine]
        with recording(project, lambda at: speed * (2 if at >= 7 else 1)) as recorder:
            found = swept(recorder, project.commits[first : last + 1])
        return summary(project, found), set(recorder.timed) - {None}

    step = [("commit", 7, pytest.approx(2, rel=0.02))]
    assert night("A", 0, 3)[0] == []
    assert night("B", 3, 9)[0] == step
    found, timed = night("A", 9, LENGTH - 1)
    assert (found, timed & set(range(4, 9))) == ([], set())
    assert night("B", 0, LENGTH - 1) == night("A", 0, LENGTH - 1) == (step, set())

    history = project.workspace.load_history()
    assert len(find_culprits(history, 0.03)) == 1
    (line,) = join_lines(history, history.by_case[TIMED.name])
    values = [point.value for point in line.points.values()]
    assert values == pytest.approx([values[0]] * 7 + [2 * values[0]] * 9, rel=0.02)
    switches = [(s.position, s.after.machine.name, s.is_linked) for s in line.switches]
    assert switches == [(4, "B", True), (10, "A", True)]


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_a_fault_of_the_machine_stores_nothing_against_the_commit(project, command):
    def measure(level):
        with recording(project, level) as recorder:
            return {"sweep": swept, "run": ran}[command](recorder, project.commits[:5])

    def fills_the_disk(at):
        if at == 2:
            raise UserError("The disk is full.")
        return 1.2 if at > 2 else 1

    with pytest.raises(UserError, match="full"):
        measure(fills_the_disk)
    (series,) = project.workspace.load_history().series
    assert series.valued and 2 not in series.points
    found = measure(lambda at: 1.2 if at >= 2 else 1)
    assert summary(project, found) == [("commit", 2, pytest.approx(1.2, rel=0.02))]
    assert not found.gaps


def test_measuring_starts_before_git_is_asked_for_later_commits(project):
    with recording(project, lambda at: 1) as recorder:
        next(recorder.measure([(commit, [TIMED]) for commit in project.commits]))
        assert recorder.workspace.history.source.cache_info().currsize < LENGTH / 2


def test_ranks_are_timed_alone_though_their_bytes_need_no_quiet(project, monkeypatch):
    timed = replace(TIMED.benchmark, all_cores=True)
    counted = replace(timed, name="a.A.track_x_leaked_bytes", metric="leaked_bytes", unit="bytes")
    submitted = []

    def submit(job, case):
        submitted.append((case.benchmark, [item.benchmark for item in job.keywords["cases"]]))
        raise InterruptedError

    with recording(project, lambda at: 1) as recorder, pytest.raises(InterruptedError):
        monkeypatch.setattr(recorder.bench.engine, "submit", submit)
        next(recorder.measure([(project.commits[0], [Case(timed, ()), Case(counted, ())])]))
    assert submitted == [(timed, [timed, counted])]


def test_the_walk_that_is_furthest_behind_goes_on_and_those_with_ranks_go_last():
    visited = []

    def walk(*positions):
        for position in positions:
            yield position
            visited.append(position)

    ranked = Case(replace(TIMED.benchmark, all_cores=True), ())
    plain = [(TIMED, each) for each in (walk(1, 5, 9), walk(5, 6), walk(), walk(1, 9))]
    in_lockstep([(ranked, walk(2, 7)), *plain], lanes=1)
    assert visited == [1, 1, 5, 5, 6, 9, 9, 2, 7]
