"""The test bench: a workspace's suite on a running engine. Every measuring command opens one."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from torchrec_asv.compare.jobs import can_measure
from torchrec_asv.compare.noise_memory import NoiseMemory
from torchrec_asv.compare.pair import Pair
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Benchmark, Case
from torchrec_asv.core.timings import describe_spent, take_spent
from torchrec_asv.explain.explainer import Explainer
from torchrec_asv.explain.impact import REFERENCE_JOBS
from torchrec_asv.pool.engine import Engine, LocalEngine
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.lane_options import Options, Witness
from torchrec_asv.pool.stack_server import require_valgrind
from torchrec_asv.pool.targets import Target
from torchrec_asv.sources.source import Source
from torchrec_asv.stacks.install import ensure_installed
from torchrec_asv.stacks.table import Stack
from torchrec_asv.suite.assembly import discover, select_cases, suite_source
from torchrec_asv.suite.known_suites import (
    Discovery,
    discovery_key,
    keep_discovery,
    kept_discovery,
    remember,
)
from torchrec_asv.suite.scripts import script_modules
from torchrec_asv.suite.tables import model_modules
from torchrec_asv.suite.tests_as_cases import case_of_test
from torchrec_asv.worker.runtime.imports import SUITE_PACKAGE
from torchrec_asv.workspace.notices import announce_cases
from torchrec_asv.workspace.own_repository import nothing_to_measure
from torchrec_asv.workspace.settings import Settings
from torchrec_asv.workspace.workspace import Workspace


@dataclass(eq=False)
class Bench:
    workspace: Workspace
    engine: Engine
    benchmarks: list[Benchmark]
    # What is installed in the stack that the suite was discovered on.
    versions: dict[str, str]
    # Differs after any edit that could mend a failure.
    suite_key: str = ""
    noise: NoiseMemory = field(default_factory=NoiseMemory)
    # Whether the installed benchmarks run unasked. They tell nothing while TorchRec is held still.
    runs_the_suite: bool = True

    @property
    def sampling(self) -> Sampling:
        settings = self.workspace.settings
        return Sampling(max_pairs=settings.max_pairs, precision=settings.precision / 100)

    @property
    def unasked(self) -> list[Benchmark]:
        """The benchmarks that the edits choose from, where the user has selected none."""
        return [b for b in self.benchmarks if self.runs_the_suite or b.is_own]

    def pair(self, base: Target, head: Target) -> Pair:
        return Pair(self.engine, self.sampling, base, head, noise=self.noise)

    def explainer(self, base: Target, head: Target, threshold: float) -> Explainer:
        wanted = REFERENCE_JOBS if self.workspace.settings.reference_jobs else {}
        cases = {case.name: case for benchmark in self.unasked for case in benchmark.cases}
        jobs = [cases[name] for name in wanted if name in cases]
        return Explainer(self.engine, (base, head), jobs, threshold)

    def select(self, patterns: Sequence[str], kernels: bool, tier: str = "") -> list[Case]:
        """Selects and announces the cases to run. `tier` takes the place of the setting."""
        settings = self.workspace.settings
        offered = self.benchmarks if patterns or settings.tier else self.unasked
        if not offered:
            raise nothing_to_measure()
        cases = select_cases(
            offered, patterns, tier or settings.tier, kernels, settings.instructions
        )
        if any(case.metric == "instructions" for case in cases):
            require_valgrind()
        announce_cases(cases)
        return cases


def suite_of(workspace: Workspace, target: Target, models: Sequence[Path] = ()) -> Source:
    """Assembles the suite for targets like this one. `models` adds files of tables."""
    generated = model_modules(workspace.tables) | model_modules(models)
    on_gpu = workspace.settings.device == "cuda"
    generated |= script_modules(
        workspace.scripts,
        workspace.pythonpath,
        workspace.requirements,
        workspace.timeout,
        on_gpu,
        workspace.project,
        target.source.own,
    )
    return suite_source(workspace.project, workspace.own_benchmarks, generated)


def install_stacks(workspace: Workspace, targets: Sequence[Target]) -> None:
    """Installs the targets' stacks now, unless they are for a cluster of other machines."""
    if not workspace.settings.scheduler:
        for target in targets:
            ensure_installed(target.stack)


@contextmanager
def open_bench(
    workspace: Workspace,
    discover_on: Sequence[Target],
    suite: Source | None = None,
    environment: Mapping[str, str] = {},
    is_serial: bool = False,
) -> Iterator[Bench]:
    """Starts an engine, and discovers the suite on the first of the targets that can load it.

    `suite` takes the place of the workspace's, and `environment` adds to the workers'.
    A command that `is_serial` runs one job at a time, so only one lane loads the stack.
    """
    settings, own = workspace.settings, workspace.own_benchmarks
    default_timeout = workspace.config.get("default_benchmark_timeout", Options.timeout)
    has_alias = own and own.is_dir() and own.name not in (SUITE_PACKAGE, workspace.project.package)
    options = Options(
        suite=suite or suite_of(workspace, discover_on[0]),
        project=workspace.project,
        threads=settings.threads,
        timeout=float(workspace.timeout or default_timeout),
        memory_limit_gb=settings.memory_limit_gb,
        environment={
            "ASV_PROJECT": workspace.name,
            "ASV_CONF_DIR": str(workspace.root),
            **environment,
        },
        pythonpath=tuple(map(str, workspace.pythonpath)),
        alias=own.name if own and has_alias else "",
        witnesses=tuple(Witness(target, can_measure) for target in discover_on),
    )
    started, engine = time.monotonic(), _start_engine(options, settings, is_serial)
    try:
        with closing(engine):
            for target in discover_on:
                engine.prepare(target.stack)
            found = _discover(engine, options, discover_on)
            suite_key = digest(options.suite.key, settings.pythonpath, workspace.requirements)
            # A coarser precision gives shorter pairs, which are noisier.
            noise = NoiseMemory(engine.machine, settings.threads, settings.precision)
            has_torchrec = not discover_on[0].held_release
            tests = [case_of_test(test).benchmark for test in dict.fromkeys(settings.tracked_tests)]
            yield Bench(
                workspace,
                engine,
                [*found.benchmarks, *tests],
                found.versions,
                suite_key,
                noise,
                has_torchrec,
            )
    finally:
        spent = take_spent()
        if settings.timings:
            say(describe_spent(spent, time.monotonic() - started, engine.lanes))


def _discover(engine: Engine, options: Options, targets: Sequence[Target]) -> Discovery:
    """Finds the benchmarks. Known ones come at once, so a command that measures none is quick."""
    key = discovery_key(options, targets[0]) if engine.is_local else ""
    if known := kept_discovery(key):
        for _ in range(engine.lanes):
            engine.submit(partial(_load, stack=targets[0].stack))
        return known
    load = partial(Lane.versions, stack=targets[0].stack)
    found = engine.submit(partial(discover, targets=targets))
    # The other lanes load the stack meanwhile.
    versions = [engine.submit(load) for _ in range(max(1, engine.lanes - 1))]
    with progress("Loading the stack and the suite"):
        discovery = Discovery(found.result(), versions[0].result())
    remember(options.suite, discovery.benchmarks)
    keep_discovery(key, discovery)
    return discovery


def _load(lane: Lane, stack: Stack) -> None:
    """Loads the stack early. If that fails, the first job that needs the stack reports it."""
    with progress("Loading the stack"):
        lane.versions(stack)


def _start_engine(options: Options, settings: Settings, is_serial: bool) -> Engine:
    if not (settings.workers or settings.scheduler):
        return LocalEngine(options, settings.device, 1 if is_serial else settings.lanes)
    try:
        from torchrec_asv.pool.cluster import ClusterEngine
    except ModuleNotFoundError:
        raise UserError(
            "--workers and --scheduler need Dask. Install it with `pip install distributed`."
        ) from None
    return ClusterEngine(options, settings.device, settings.workers, settings.scheduler)
