"""Pairing two targets directly. This is what confirms a change, and what `diff` shows."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

from torchrec_asv.analysis.verdict import Comparison, judge, judge_suspect
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case, Explanation, Measurement
from torchrec_asv.engine.engine import Engine
from torchrec_asv.engine.jobs import measure_both
from torchrec_asv.engine.lane import Lane
from torchrec_asv.engine.options import Sampling, Target
from torchrec_asv.engine.profiles import explain

# No luck in an interpreter's layout has come near a change of this size.
BEYOND_DOUBT = 1.25
# A sweep pairs hundreds of commits, so each pairing is held to a stricter level.
PAIRINGS_IN_A_SEARCH = 10

Measure = Callable[..., Measurement]


@dataclass
class Pair:
    engine: Engine
    sampling: Sampling
    threshold: float
    base: Target
    head: Target

    def compare(self, cases: Sequence[Case]) -> list[Comparison]:
        """Whatever looks slower, broken or unclear is measured again in fresh interpreters."""
        threshold, count = self.threshold, len(cases)
        rounds = {case.name: [m] for case, m in self._measure_all("Measuring", cases)}
        judged = {case.name: judge(case, rounds[case.name], threshold, count) for case in cases}
        doubted = [
            c.case for c in judged.values() if c.is_regression or c.verdict == "inconclusive"
        ]
        if doubted:
            self.engine.restart()
            for case, measured in self._measure_all("Confirming", doubted):
                rounds[case.name].append(measured)
                judged[case.name] = judge(case, rounds[case.name], threshold, count)
        # On a busy machine, two rounds can miss a small regression, or invent one.
        times = (c for c in judged.values() if c.case.metric == "time")
        suspects = [
            c.case for c in times if c.ratio and 1 + threshold < c.ratio.value < BEYOND_DOUBT
        ]
        if suspects:
            for case, decider in self._measure_all("Deciding", suspects, _measure_patiently):
                judged[case.name] = judge_suspect(
                    case, rounds[case.name], decider, threshold, count
                )
        return list(judged.values())

    def measure(self, cases: Sequence[Case]) -> list[Comparison]:
        """One round, with nothing confirmed."""
        threshold = self.threshold
        measured = self._measure_all("Measuring", cases)
        return [judge(case, [result], threshold, len(cases)) for case, result in measured]

    def compare_one(self, case: Case, confirm: bool = True) -> Comparison:
        """Safe beside other work on the engine, since it restarts only its own lane."""
        threshold = self.threshold
        rounds = [self._submit(measure_both, case).result()]
        first = judge(case, rounds, threshold, PAIRINGS_IN_A_SEARCH)
        size = max(first.ratio.value, 1 / first.ratio.value) if first.ratio else 1
        is_doubtful = 1 + threshold * 0.75 < size and (size < BEYOND_DOUBT or not first.has_changed)
        if case.metric == "time" and is_doubtful and (confirm or not first.has_changed):
            rounds.append(self._submit(_measure_afresh, case).result())
        return judge(case, rounds, threshold, PAIRINGS_IN_A_SEARCH)

    def explain(self, comparisons: Sequence[Comparison]) -> None:
        jobs = [(comparison, self._explain(comparison)) for comparison in comparisons]
        for comparison, job in jobs:
            comparison.explanation = job.result()

    def _explain(self, comparison: Comparison) -> Future[Explanation | None]:
        case = comparison.case
        seconds = comparison.values if case.metric == "time" else None
        job = partial(explain, case=case, base=self.base, head=self.head, measured_seconds=seconds)
        return self.engine.submit(job, case)

    def _measure_all(
        self, doing: str, cases: Sequence[Case], measure: Measure = measure_both
    ) -> list[tuple[Case, Measurement]]:
        with progress(doing, len(cases)) as advance:
            jobs = [(case, self._submit(measure, case)) for case in cases]
            measured = []
            for case, job in jobs:
                measured.append((case, job.result()))
                advance(1)
        return measured

    def _submit(self, measure: Measure, case: Case) -> Future[Measurement]:
        # "Same" needs an interval well inside the threshold.
        sampling = self.sampling
        precision = min(sampling.precision, self.threshold / 3)
        sampling = replace(sampling, precision=precision)
        job = partial(measure, case=case, head=self.head, base=self.base, sampling=sampling)
        return self.engine.submit(job, case)


def _measure_patiently(
    lane: Lane, case: Case, head: Target, base: Target, sampling: Sampling
) -> Measurement:
    lane.unload(head)
    return measure_both(lane, case, head, base, replace(sampling, min_pairs=sampling.max_pairs))


def _measure_afresh(
    lane: Lane, case: Case, head: Target, base: Target, sampling: Sampling
) -> Measurement:
    lane.restart()
    return measure_both(lane, case, head, base, sampling)
