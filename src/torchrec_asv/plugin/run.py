"""`asv run`, and `asv continuous` through it, on our engine and our store."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import asv.benchmarks
import asv.machine
import asv.results
from asv import runner
from asv.console import log

from torchrec_asv.compare.failure_text import debug_note
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.core.console import printable, say, warn
from torchrec_asv.core.debug_command import debug_command
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Benchmark, Case, Commit, Reading
from torchrec_asv.findings.report import print_largest
from torchrec_asv.results.catalog import as_asv_entry
from torchrec_asv.timeline.itinerary import Itinerary
from torchrec_asv.timeline.reading_queue import Measured
from torchrec_asv.timeline.recorder import Recorder, announce, open_recorder
from torchrec_asv.timeline.run import conclude_walk, line_to_the_last
from torchrec_asv.workspace.workspace import Workspace

ASV_RANGE_WORDS = ("EXISTING", "NEW", "TAGS", "ALL")
PICKING_WORDS = ("EXISTING", "TAGS", "HASHFILE:")
QUICK = Sampling(min_pairs=2, max_pairs=2)
REFUSED = {
    "profile": "--profile: `torchrec-asv explain` and `measure --trace` take its place",
    "append_samples": "--append-samples: the settings `precision` and `max_pairs` take its place",
    "set_commit_hash": "--set-commit-hash: a stored value is always that of its commit",
}


@dataclass
class _Run:
    """The state of one `asv run`.

    With `looks_back`, the first commit of each stretch is compared with its parent.
    """

    recorder: Recorder
    cases: list[Case]
    others: list[Case]
    looks_back: bool
    skip_successful: bool
    skip_failed: bool
    # By the ids of the commits that asv goes through.
    itineraries: dict[str, Itinerary] = field(default_factory=dict)
    due: dict[str, list[Case]] = field(default_factory=dict)
    taken: dict[str, dict[str, Reading]] = field(default_factory=lambda: defaultdict(dict))
    # It runs ahead of asv, so that no lane waits for the last case of a commit.
    arriving: Iterator[tuple[Commit, Measured]] = field(default_factory=lambda: iter(()))

    def plan(self, ids: Sequence[str]) -> None:
        recorder, history = self.recorder, self.recorder.workspace.history
        commits = list(dict.fromkeys(map(history.commit, ids)))
        # What is not stored can be neither carried nor searched.
        stretches = [[commit] for commit in commits] if recorder.is_dry else _stretches(commits)
        for own in stretches:
            line = history.with_baseline(own) if self.looks_back and not recorder.is_dry else own
            if not (self.others or recorder.stored(line[0], self.cases)):
                line = own
            itinerary = Itinerary(
                recorder, line, self.cases, self.others, every_commit=True, reads_first=line == own
            )
            recorder.put_on_the_list(recorder.with_companions(itinerary.reached))
            self.itineraries |= {commit.id: itinerary for commit in own}
        for commit in commits:
            needed = self.itineraries[commit.id].due(commit)
            stored = recorder.stored(commit, needed)
            self.due[commit.id] = [c for c in needed if not self.is_skipped(stored.get(c.name))]
        self.arriving = recorder.measure([(commit, self.due[commit.id]) for commit in commits])

    def readings_at(self, commit: Commit) -> dict[str, Reading]:
        """Returns a commit's new readings, once all that is due there is measured."""
        due, taken = self.due[commit.id], self.taken[commit.id]
        with progress(f"Measuring {commit.label}", len(due)) as advance:
            advance(len(taken))
            while len(taken) < len(due):
                at, measured = next(self.arriving)
                self.taken[at.id] |= {case.name: reading for case, reading in measured}
                advance(len(measured) if at == commit else 0)
        return taken

    @property
    def walks(self) -> list[Itinerary]:
        return [
            one
            for one in dict.fromkeys(self.itineraries.values())
            if one.line[1:] and one.has_steps
        ]

    def is_skipped(self, stored: Reading | None) -> bool:
        if stored is None:
            return False
        return self.skip_successful if stored.status in ("ok", "skipped") else self.skip_failed


_current: ContextVar[_Run] = ContextVar("run")


def run(original: Callable[..., Any], conf: Any, **options: Any) -> Any:
    workspace: Workspace = conf.workspace
    refuse_other_environments(options.get("env_spec"))
    for name, why in REFUSED.items():
        if options.get(name):
            raise UserError(f"torchrec-asv does not support {why}.")
    attributes = dict(options.get("attribute") or {})
    if timeout := attributes.pop("timeout", None):
        workspace.timeout = timeout
    if attributes:
        warn(f"-a {', '.join(attributes)} is ignored: sampling adapts by itself.")
    if options.get("parallel", 1) != 1:
        warn("--parallel is ignored: nothing is built, and the setting `lanes` shares the cores.")
    # `asv continuous` gives a list. Picked commits and a thinned range are not about their edits.
    spec = options.get("range_spec")
    is_picked = isinstance(spec, list) or str(spec).startswith(PICKING_WORDS)
    looks_back = not (is_picked or options.get("steps") or options.get("date_period"))
    commits = _commits(workspace, spec)
    if commits:
        options["range_spec"] = [commit.id for commit in reversed(commits)]
    announce(workspace, commits)
    if quick := options.get("quick"):
        say("--quick takes two samples and stores nothing.")
    with open_recorder(workspace, is_dry=bool(quick or options.get("dry_run"))) as recorder:
        if quick:
            recorder.sampling = QUICK
        if options.get("bench") == ["just-discover"]:
            recorder.select([])
            return 0
        # asv skips whole benchmarks, and would never fill what a partial run left out.
        skip_all = options.pop("skip_existing_commits", False)
        skips = (
            options.pop(name, False) or skip_all for name in ("skip_successful", "skip_failed")
        )
        patterns = options.get("bench") or []
        cases = recorder.select(patterns)
        _current.set(state := _Run(recorder, cases, recorder.others(patterns), looks_back, *skips))
        if options.get("range_spec") == "NEW":
            with progress("Reading the results"):
                options["range_spec"] = _new_commits(recorder, cases)
        status = original(conf, **options | {"parallel": 1, "attribute": None, "env_spec": None})
        log.flush()
        for itinerary in state.walks:
            print_largest(conclude_walk(recorder, itinerary), workspace.history)
        return status


def _stretches(commits: Sequence[Commit]) -> list[list[Commit]]:
    """Splits commits into lines of first parents, each with its oldest first."""
    parents = {parent for commit in commits for parent in commit.parents[:1]}
    left, lines = dict.fromkeys(commits), []
    for tip in [commit for commit in left if commit.id not in parents]:
        lines.append(line_to_the_last([*left, tip]))
        for commit in lines[-1]:
            del left[commit]
    return lines


def refuse_other_environments(env_spec: Sequence[str] | None) -> None:
    if any(not spec.startswith("virtualenv") for spec in env_spec or ()):
        raise UserError("-E and --python are not supported: name an interpreter under `stacks`.")


def _commits(workspace: Workspace, spec: str | list[str] | None) -> list[Commit]:
    """Returns the commits that a range names, or none for a word that asv resolves itself."""
    history = workspace.history
    if spec is None:
        spec = [branch or "HEAD" for branch in workspace.config.get("branches", ["HEAD"])]
    if isinstance(spec, list):
        return [history.commit(revision) for revision in dict.fromkeys(reversed(spec))]
    is_asv_word = spec in ASV_RANGE_WORDS or spec.startswith("HASHFILE:")
    return [] if is_asv_word else history.range(spec)


def _new_commits(recorder: Recorder, cases: Sequence[Case]) -> list[str]:
    """Returns the commits after the last that has results of every case, or else of any.

    They come oldest first, so the same command resumes.
    """
    workspace = recorder.workspace
    # A commit is no newer for lacking a count that a later release of ours has added.
    cases = [case for case in cases if case.decides] or cases
    new = []
    for branch in workspace.config.get("branches", ["HEAD"]):
        line = workspace.history.log(branch or "HEAD")[::-1]
        # A run that was interrupted has measured some cases at later commits, but not all.
        is_whole = (len(recorder.stored(commit, cases)) == len(cases) for commit in line)
        has_results = (bool(recorder.store.readings(commit.id)) for commit in line)
        ends = (
            at for found in (is_whole, has_results) for at, is_end in enumerate(found) if is_end
        )
        new += [commit.id for commit in line[: next(ends, len(line))]]
    return list(dict.fromkeys(reversed(new)))


def get_environments(original: Callable[..., Any], conf: Any, *_: Any, **__: Any) -> Iterator[Any]:
    """Gives asv the stack as its one virtualenv.

    The engine loads each commit, so nothing is installed.
    """
    epoch = _current.get().recorder.store.epoch
    yield SimpleNamespace(
        name=epoch.env_name,
        dir_name=epoch.env_name,
        python=epoch.python,
        requirements={},
        env_vars={"EPOCH": epoch.name},
        installed_commit_hash=None,
        create=lambda: None,
        can_install_project=lambda: True,
        install_project=lambda conf, repo, commit: None,
    )


class Machine(asv.machine.Machine):
    @classmethod
    def load(cls, **_: Any) -> "Machine":
        machine = cls()
        machine.machine = _current.get().recorder.store.machine.name
        return machine

    def save(self, results_dir: str) -> None:
        """Saves nothing, since the store has done that."""


class Benchmarks(asv.benchmarks.Benchmarks):
    @classmethod
    def discover(cls, conf: Any, repo: Any, _: Any, commits: Any, **__: Any) -> "Benchmarks":
        """Plans the run, now that asv has chosen its commits, and returns the benchmarks."""
        state = _current.get()
        log.flush()
        state.plan(commits)
        reached = state.recorder.with_companions([c for one in state.walks for c in one.reached])
        selected = {case.benchmark.name: case.benchmark for case in [*state.cases, *reached]}
        return cls(conf, map(as_asv_entry, selected.values()))

    def save(self) -> None:
        """Saves nothing, since the store has done that."""


class Results(asv.results.Results):
    """asv's copy of a commit's results, which serves only its display."""

    def load_data(self, result_dir: str) -> None:
        """Loads nothing, so that asv shows only what was just measured."""

    def save(self, result_dir: str) -> None:
        """Saves nothing, since the store has done that."""


def run_benchmarks(
    original: Callable[..., Any], benchmarks: Any, env: Any, results: Any, **options: Any
) -> Any:
    state = _current.get()
    recorder = state.recorder
    commit = recorder.workspace.history.commit(results.commit_hash)
    log.flush()
    due, fresh = state.due[commit.id], state.readings_at(commit)
    if not state.itineraries[commit.id].due(commit):
        log.info("Nothing to time: no case does other work here than at the commit before.")
    for _ in benchmarks:
        log.step()
    for benchmark in {case.benchmark.name: case.benchmark for case in due}.values():
        readings = [fresh.get(case.name) for case in benchmark.cases]
        if any(readings):
            cases = [case for case in benchmark.cases if case.name in fresh]
            results.add_result(
                benchmarks[benchmark.name],
                _as_asv_result(readings),
                duration=sum(recorder.notes[commit.id, case.name][0] for case in cases),
            )
            if benchmark.method == benchmark.name or options["show_stderr"] or _is_alone(benchmark):
                log.info(benchmark.name, reserve_space=True)
                runner.log_benchmark_result(results, benchmarks[benchmark.name])
                for case in cases:
                    _log_reason(case, fresh[case.name], commit, options["show_stderr"])
    return results


def _log_reason(case: Case, reading: Reading, commit: Commit, with_output: bool) -> None:
    if reading.reason:
        log.info(f"{case.name}: {reading.reason}", color="yellow")
    # A count fails with its time, and for the same reason.
    if reading.status in ("failed", "needs_stack") and (case.decides or _is_alone(case.benchmark)):
        if with_output:
            _, output = _current.get().recorder.notes[commit.id, case.name]
            log.error("\n".join(map(printable, output.splitlines())))
        log.info(debug_note(debug_command(case, commit.id[:12])))


def _is_alone(count: Benchmark) -> bool:
    """Tells whether a count was asked for without its time. Only then is it shown."""
    state = _current.get()
    return all(case.benchmark.name != count.method for case in (*state.cases, *state.others))


def _as_asv_result(readings: Sequence[Reading | None]) -> Any:
    values = [math.nan if not r or r.status == "skipped" else r.value for r in readings]
    samples = [r.samples if r and len(r.samples) > 1 else None for r in readings]
    numbers = [r.number if r and len(r.samples) > 1 else None for r in readings]
    return runner.BenchmarkResult(values, samples, numbers, int(None in values), "", None)
