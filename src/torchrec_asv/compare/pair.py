"""Pairing two targets directly, until the answer is sure."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from functools import partial

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.jobs import inspect_both, measure_both
from torchrec_asv.compare.noise_memory import NoiseMemory
from torchrec_asv.compare.sampling import Sampling
from torchrec_asv.compare.sequential import Policy, full_rounds, goes_on
from torchrec_asv.compare.verdict_rule import Rule, by_round
from torchrec_asv.core.console import warn_once
from torchrec_asv.core.records import Case, Measurement
from torchrec_asv.pool.engine import Engine, Job
from torchrec_asv.pool.targets import Target

# Counts and leaks are all but exact, so one repeat confirms them.
INSPECTIONS_TO_BELIEVE = 2


@dataclass(eq=False)
class _Trial:
    """One case on its way to a verdict. `running` says of each job whether it inspects."""

    case: Case
    rule: Rule
    taken: list[Measurement] = field(default_factory=list)
    so_far: Comparison | None = None
    inspections: int = 0
    running: dict[Future[Measurement], bool] = field(default_factory=dict)


@dataclass
class Pair:
    """Two targets, and the engine on which their cases are compared.

    `closest` names the cases that come closest to an edit, whose rare calls must be seen. A pair
    that `shares_lanes` with other work runs one job at a time.
    """

    engine: Engine
    sampling: Sampling
    base: Target
    head: Target
    closest: Collection[str] = ()
    noise: NoiseMemory = field(default_factory=NoiseMemory)
    shares_lanes: bool = False

    def compare(
        self,
        cases: Iterable[Case],
        rule: Rule,
        policy: Policy,
        on_estimate: Callable[[Comparison], None] = lambda so_far: None,
    ) -> Iterator[Comparison]:
        """Yields each case once its verdict stands. The first cases are served first."""
        trials = [_Trial(c, replace(rule.for_case(c), noise=self.noise.of(c))) for c in cases]
        while trials:
            self._fill_lanes(trials, policy)
            running = {job: trial for trial in trials for job in trial.running}
            job = wait(running, return_when=FIRST_COMPLETED).done.pop()
            trial = running[job]
            so_far = self._note(trial, job)
            if self._wants_samples(trial, policy) or self._wants_inspection(trial, policy):
                on_estimate(trial.rule.cut_short(so_far))
                continue
            # A job that ran ahead on an idle lane is not waited for.
            trials.remove(trial)
            if so_far.noise:
                self.noise.learn(trial.case, so_far.noise)
            yield so_far

    def _fill_lanes(self, trials: Sequence[_Trial], policy: Policy) -> None:
        lanes = 1 if self.shares_lanes else self.engine.lanes
        idle = lanes - sum(len(trial.running) for trial in trials)
        # Between the others, each job that needs every core would wait for all lanes to empty.
        kind = trials[0].case.benchmark.needs_every_core
        trials = [trial for trial in trials if trial.case.benchmark.needs_every_core == kind]
        for trial in trials:
            if idle and not trial.running:
                self._start(trial, policy, inspects=not self._wants_samples(trial, policy))
                idle -= 1
        # What is left helps the cases that are under way. Each lane is a round of its own.
        for trial in trials:
            if not (idle and trial.so_far) or trial.case.benchmark.needs_every_core:
                continue
            if self._wants_inspection(trial, policy) and not any(trial.running.values()):
                self._start(trial, policy, inspects=True)
                idle -= 1
            elif trial.so_far.noise and self._wants_samples(trial, policy):
                self._start(trial, policy, inspects=False)
                idle -= 1

    def _wants_samples(self, trial: _Trial, policy: Policy) -> bool:
        return not trial.so_far or goes_on(trial.rule, policy, trial.so_far, trial.taken)

    def _wants_inspection(self, trial: _Trial, policy: Policy) -> bool:
        """Says whether to take counts and leaks now. A history has its own series for them."""
        so_far, benchmark = trial.so_far, trial.case.benchmark
        is_reported = policy in (Policy.GATE, Policy.ONCE) and bool(benchmark.companions)
        if not (is_reported and so_far and so_far.noise):
            return False
        has_risen = so_far.has_new_leak or any(c.regression for c in so_far.count_changes)
        is_confirmed = policy is Policy.GATE and has_risen
        return trial.inspections < (INSPECTIONS_TO_BELIEVE if is_confirmed else 1)

    def _start(self, trial: _Trial, policy: Policy, inspects: bool) -> None:
        case, so_far = trial.case, trial.so_far
        # "Same" needs an interval well inside the threshold.
        precision = min(self.sampling.precision, trial.rule.model.finest * trial.rule.threshold)
        manner = next((item.manner for item in reversed(trial.taken) if item.manner), None)
        sampling = replace(
            self.sampling,
            min_pairs=2,
            max_pairs=2,
            precision=precision,
            is_closest=case.name in self.closest,
            noise=(so_far and so_far.noise) or trial.rule.noise,
            manner=manner,
        )
        full = frozenset[str]()
        if inspects and trial.inspections:
            full = frozenset(by_round(trial.taken))
        elif so_far and not inspects:
            full = full_rounds(trial.rule, policy, so_far, trial.taken, self.sampling.max_pairs)
        job: Job[Measurement] = partial(
            inspect_both if inspects else measure_both,
            case=case,
            head=self.head,
            base=self.base,
            sampling=sampling,
            full=full,
        )
        trial.running[self.engine.submit(job, case)] = inspects

    def _note(self, trial: _Trial, job: Future[Measurement]) -> Comparison:
        was_inspection = trial.running.pop(job)
        if was_inspection:
            trial.inspections += 1
        trial.taken.append(measured := job.result())
        warn_if_crowded(measured)
        trial.so_far = so_far = trial.rule.judge(trial.case, trial.taken)
        if failure := so_far.failure:
            failure.debug = (self.base, self.head)[failure.side].debug_command(trial.case)
        return so_far


def warn_if_crowded(measured: Measurement) -> None:
    if measured.is_crowded:
        warn_once(
            "This machine is too busy: several processes wait for each core. Small changes take "
            "longer, and many stay undecided. Measure when it is quieter."
        )
