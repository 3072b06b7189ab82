"""Pairing two targets directly, until the answer is sure."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from functools import partial
from uuid import UUID

from torchrec_asv.analysis.comparison import Comparison
from torchrec_asv.analysis.rules import Policy, Rule
from torchrec_asv.core.console import say, warn_once
from torchrec_asv.core.records import Case, Measurement
from torchrec_asv.engine.engine import Engine
from torchrec_asv.engine.explaining import Explainer
from torchrec_asv.engine.jobs import measure_both
from torchrec_asv.engine.lane import Lane
from torchrec_asv.engine.options import Sampling, Target

# How long a case in doubt waits for others, in seconds of the whole machine.
PATIENCE_SECONDS = 30
# Counts and leaks are all but exact, so one repeat confirms them.
DETAILED_ROUNDS = 2

# What a round gave, the interpreters that it ran in, and its seconds.
_Outcome = tuple[Measurement, UUID, float]


@dataclass(frozen=True)
class Extras:
    """Cases, by name, that have a rule of their own, and start only while they have time left."""

    names: Collection[str]
    rule: Rule
    seconds: float


@dataclass
class _Trial:
    """One case on its way to a verdict. `seconds` is its last round's share of the machine."""

    case: Case
    rule: Rule
    is_extra: bool = False
    rounds: list[Measurement] = field(default_factory=list)
    generations: set[UUID] = field(default_factory=set)
    seconds: float = 0
    waits_until: float = 0
    so_far: Comparison | None = None


@dataclass
class Pair:
    """`closest` names the cases that come closest to an edit, whose rare calls must be seen."""

    engine: Engine
    sampling: Sampling
    base: Target
    head: Target
    jobs: Sequence[Case] = ()
    closest: Collection[str] = ()

    def compare(
        self, cases: Iterable[Case], rule: Rule, policy: Policy, extras: Extras | None = None
    ) -> Iterator[Comparison]:
        """Yields each case once its verdict stands. Safe beside other work on the engine.

        Cases in doubt wait for each other a while, so that one restart of a lane serves many.
        """
        extras = extras or Extras((), rule, 0)
        new = deque(
            _Trial(
                c,
                (extras.rule if c.name in extras.names else rule).for_case(c),
                c.name in extras.names,
            )
            for c in cases
        )
        doubted: deque[_Trial] = deque()
        worked = spent = 0.0
        running: dict[Future[_Outcome], _Trial] = {}
        while new or doubted or running:
            while (new or doubted) and len(running) < self.engine.lanes:
                is_confirming = doubted and (not new or doubted[0].waits_until <= worked)
                trial = (doubted if is_confirming else new).popleft()
                # What is in doubt will be measured again, and often a third time.
                owed = 2 * sum(item.seconds for item in doubted if item.is_extra)
                has_time = not trial.is_extra or spent + owed * (not trial.so_far) < extras.seconds
                # A regression is confirmed whatever the time.
                if has_time or (trial.so_far and trial.so_far.is_regression):
                    running[self._start(trial, policy)] = trial
                elif trial.so_far:
                    yield trial.rule.cut_short(trial.so_far)
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                trial = running.pop(done)
                measured, generation, seconds = done.result()
                trial.seconds = seconds / (
                    1 if trial.case.benchmark.needs_every_core else self.engine.lanes
                )
                worked += trial.seconds
                spent += trial.seconds * trial.is_extra
                trial.generations.add(generation)
                trial.rounds.append(measured)
                warn_if_crowded(measured)
                trial.so_far = comparison = trial.rule.judge(trial.case, trial.rounds)
                if failure := comparison.failure:
                    failure.debug = (self.base, self.head)[failure.side].debug_command(trial.case)
                if trial.rule.wants_another_round(policy, comparison, trial.rounds):
                    if len(trial.rounds) == 1:
                        trial.waits_until = (
                            doubted[0].waits_until if doubted else worked + PATIENCE_SECONDS
                        )
                    doubted.append(trial)
                else:
                    yield comparison
                others = running.values()
                is_last_new = len(trial.rounds) == 1 and all(t.rounds for t in (*new, *others))
                if is_last_new and policy is Policy.GATE:
                    _forecast([*doubted, *others])

    def explain(
        self, comparisons: Sequence[Comparison], threshold: float, is_shown: bool = True
    ) -> None:
        explainer = Explainer(self.engine, (self.base, self.head), self.jobs, threshold)
        explainer.explain(comparisons, is_shown)

    def _start(self, trial: _Trial, policy: Policy) -> Future[_Outcome]:
        # "Same" needs an interval well inside the threshold.
        precision = min(self.sampling.precision, trial.rule.threshold / 3)
        threshold = trial.rule.threshold if policy is Policy.GATE else 0
        is_closest = trial.case.name in self.closest
        sampling = replace(
            self.sampling, precision=precision, threshold=threshold, is_closest=is_closest
        )
        job = partial(
            _measure_round,
            case=trial.case,
            head=self.head,
            base=self.base,
            sampling=sampling,
            used=frozenset(trial.generations),
        )
        return self.engine.submit(job, trial.case, elsewhere=bool(trial.rounds))


def _forecast(trials: Sequence[_Trial]) -> None:
    left = [
        (trial.rule.rounds_left(trial.so_far, len(trial.rounds)) * trial.seconds)
        for trial in trials
        if trial.so_far and trial.so_far.verdict == "inconclusive"
    ]
    if left:
        threshold = f"{100 * trials[0].rule.threshold:g}%"
        say(f"Cases still open at {threshold}: {len(left)}. About {sum(left):.0f} s more.")


def warn_if_crowded(measured: Measurement) -> None:
    if measured.is_crowded:
        warn_once(
            "This machine is too busy: several processes wait for each core. Small changes need "
            "more rounds, and many stay undecided. Measure when it is quieter."
        )


def _measure_round(
    lane: Lane,
    case: Case,
    head: Target,
    base: Target,
    sampling: Sampling,
    used: frozenset[UUID],
) -> _Outcome:
    """In interpreters that no earlier round of the case has `used`."""
    started = lane.clock()
    if lane.generation in used:
        lane.restart()
    measured = measure_both(lane, case, head, base, sampling, len(used) < DETAILED_ROUNDS)
    return measured, lane.generation, lane.clock() - started
