"""Pairing the tip with the parent of each regression, to see whether it is still there."""

import time
from collections.abc import Iterator, Sequence

from torchrec_asv.compare.readings import ratio_of
from torchrec_asv.compare.sequential import Policy
from torchrec_asv.core.console import say
from torchrec_asv.core.finding_records import FollowUp
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Case
from torchrec_asv.findings.culprits import Effect, find_culprits
from torchrec_asv.findings.fates import Remainder
from torchrec_asv.results.series import History
from torchrec_asv.timeline.lockstep import in_lockstep
from torchrec_asv.timeline.probe import MeasuringProbe
from torchrec_asv.timeline.recorder import Recorder

# A case's name, and the ids of the two commits.
_Question = tuple[str, str, str]


def follow_up(recorder: Recorder, cases: Sequence[Case]) -> None:
    """Measures and stores what is only an estimate for a confirmed regression of these cases."""
    selected = {case.name: case for case in cases}
    asked: set[_Question] = set()
    # One that was thought fixed and is not must be followed further.
    while True:
        with progress("Reading the results"):
            history = recorder.workspace.load_history()
        culprits = find_culprits(history, recorder.workspace.threshold)
        effects = [effect for culprit in culprits for effect in culprit.effects]
        if not (due := _due(recorder, history, effects, selected, asked)):
            break
        asked |= due.keys()
        _pair_all(recorder, history, [(selected[key[0]], left) for key, left in due.items()])
    for line in dict.fromkeys(_describe(effects, asked)):
        say(line)


def _due(
    recorder: Recorder,
    history: History,
    effects: Sequence[Effect],
    selected: dict[str, Case],
    asked: set[_Question],
) -> dict[_Question, Remainder]:
    stored = {(p.name, p.since, p.commit, p.version): p for p in recorder.store.follow_ups()}
    rule = history.rule(recorder.workspace.threshold)

    def is_answered(effect: Effect, question: _Question) -> bool:
        """Tells whether a stored pairing decides it.

        This machine's answer may stand, and still not speak for the one that saw the change.
        """
        known = stored.get((*question, selected[question[0]].benchmark.version))
        judge = rule.for_case(effect.series.case).is_gone
        return bool(known and judge(effect.change, ratio_of(known), known.values) is not None)

    due = {}
    for effect in effects:
        remainder, case = effect.remainder, selected.get(effect.change.name)
        if not (case and remainder and remainder.is_estimate and effect.change.confirmed):
            continue
        question = case.name, remainder.since.id, remainder.at.id
        if question not in asked and not is_answered(effect, question):
            read = (recorder.reusable(end, [case]) for end in (remainder.since, remainder.at))
            if all(reading.status == "ok" for found in read for reading in found.values()):
                due[question] = remainder
    return due


def _pair_all(recorder: Recorder, history: History, work: Sequence[tuple[Case, Remainder]]) -> None:
    recorder.prepare(end for _, remainder in work for end in (remainder.since, remainder.at))
    with progress("Checking which regressions are still there", len(work)) as advance:

        def pair(case: Case, expected: Remainder) -> Iterator[int]:
            yield history.position[expected.since.id]
            is_at_tip = expected.at == history.commits[-1]
            if found := _pair(MeasuringProbe(recorder, case), expected, is_at_tip):
                recorder.store.save_follow_ups([found])
            advance(1)

        pairings = ((case, pair(case, expected)) for case, expected in work)
        in_lockstep(pairings, recorder.bench.engine.lanes)


def _pair(probe: MeasuringProbe, expected: Remainder, is_at_tip: bool) -> FollowUp | None:
    """Pairs the two commits of an estimate, and returns None if that gives no figures.

    One round can show that a regression lasts. To reopen one takes as much as to blame.
    """
    policy = Policy.BLAME if expected.is_gone else Policy.BISECT
    found = probe.compare(expected.since, expected.at, policy)
    ratio = found.ratio
    if found.reason or not (ratio or found.values):
        return None
    return FollowUp(
        name=probe.case.name,
        version=probe.case.benchmark.version,
        since=expected.since.id,
        commit=expected.at.id,
        ratio=ratio.value if ratio else None,
        low=ratio.low if ratio else None,
        high=ratio.high if ratio else None,
        values=found.values,
        at_tip=is_at_tip,
        measured_at=int(time.time()),
    )


def _describe(effects: Sequence[Effect], asked: set[_Question]) -> Iterator[str]:
    """Gives what the history now says, which is still an estimate if a pairing decided nothing."""
    for effect in effects:
        name, left = effect.change.name, effect.remainder
        if left and (name, left.since.id, left.at.id) in asked:
            size = f"{'about ' if left.is_estimate else ''}{left.figures(effect.change.unit)}"
            yield f"From {left.since.label} to {left.at.label}: {size} in {name}"
