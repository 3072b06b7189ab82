"""Explaining comparisons: which jobs each one needs, and putting their answers together."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache, partial

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case
from torchrec_asv.explain.breakdown import break_down
from torchrec_asv.explain.causes import Measured, larger_side
from torchrec_asv.explain.impact import impact_on
from torchrec_asv.explain.profiling import Targets, profile_job, read_habits, why_larger, why_slower
from torchrec_asv.pool.engine import Engine
from torchrec_asv.pool.targets import Target
from torchrec_asv.worker.instruments.reports import Profile

# Waits for a job, and puts its answer into the comparison.
_Finish = Callable[[], None]


@dataclass
class Explainer:
    """Puts explanations into comparisons. A change in time is weighed against the `jobs`."""

    engine: Engine
    targets: Targets
    jobs: Sequence[Case]
    threshold: float

    def explain(self, comparisons: Sequence[Comparison], is_shown: bool = True) -> None:
        steps = self._time, self._memory, self._leak, self._habits
        # A profile would be of the whole test, where the row is of its edited functions alone.
        whole = (item for item in comparisons if not item.case.benchmark.timed)
        started = [[step(item) for step in steps] for item in whole]
        with progress("Explaining", len(started), is_shown) as advance:
            for finishers in started:
                for finish in filter(None, finishers):
                    finish()
                advance(1)

    def _time(self, item: Comparison) -> _Finish | None:
        case = item.case
        is_only_leaking = item.has_new_leak and not item.has_changed
        if case.metric != "time" or not item.values or is_only_leaking:
            return None
        measured = Measured(item.values, item.has_changed)
        job = partial(why_slower, case=case, targets=self.targets, measured=measured)
        answer, slower = self.engine.submit(job, case), self.targets[larger_side(measured.gain)]
        # A user's script is a job of its own.
        jobs = [j for j in self.jobs if j.name != case.name and not case.benchmark.script]
        profiles = {j.name: self._profile(j, slower) for j in jobs if item.has_changed}

        def finish() -> None:
            if found := answer.result():
                item.explanation, footprint = found
                item.explanation.impacts = [
                    impact_on(name, profile, footprint)
                    for name, future in profiles.items()
                    if footprint.functions and (profile := future.result())
                ]

        return finish

    def _profile(self, job: Case, target: Target) -> Future[Profile | None]:
        known = _job_profiles(self.engine, target)
        if job.name not in known:
            known[job.name] = self.engine.submit(partial(profile_job, case=job, target=target), job)
        return known[job.name]

    def _memory(self, item: Comparison) -> _Finish | None:
        case = item.case
        # The suite weighs ranks in a `track_` benchmark.
        weighs_ranks = (
            case.metric == "track" and case.benchmark.unit == "bytes" and case.benchmark.all_cores
        )
        if not (item.values and (case.metric in ("memory", "leaked_bytes") or weighs_ranks)):
            return None
        answer = self._weigh(
            case, Measured(item.values, item.has_changed), case.metric == "leaked_bytes"
        )
        return lambda: setattr(item, "explanation", answer())

    def _leak(self, item: Comparison) -> _Finish | None:
        if not (item.has_new_leak and item.leak):
            return None
        answer = self._weigh(item.case, Measured(item.leak), is_leak=True)
        return lambda: setattr(item, "leak_explanation", answer())

    def _weigh(self, case: Case, measured: Measured, is_leak: bool) -> Callable[[], object]:
        job = partial(
            why_larger, case=case, targets=self.targets, measured=measured, is_leak=is_leak
        )
        return self.engine.submit(job, case).result

    def _habits(self, item: Comparison) -> _Finish | None:
        if not (item.breakdown and item.ratio):
            return None
        ratios = item.ratio.value, item.breakdown.typical
        base, head = self.targets
        growth, is_uneven = item.breakdown.growth, Rule(self.threshold).is_uneven(item)
        job = partial(read_habits, case=item.case, base=base, head=head, is_uneven=is_uneven)
        answer = self.engine.submit(job, item.case)

        def finish() -> None:
            if habits := answer.result():
                item.breakdown = break_down(*ratios, habits, self.threshold)
                item.breakdown.growth = growth

        return finish


@lru_cache(maxsize=4)
def _job_profiles(engine: Engine, target: Target) -> dict[str, Future[Profile | None]]:
    """Returns a target's profiles by case name, which all the changed cases share."""
    return {}
