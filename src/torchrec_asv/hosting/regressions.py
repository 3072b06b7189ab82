"""A history's regressions as the journal records them, and when two records mean the same one."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from torchrec_asv.accept.entries import Accepted
from torchrec_asv.core.cache_folder import digest
from torchrec_asv.findings.culprits import Culprit, Effect, find_culprits
from torchrec_asv.hosting.journal import Journal, Labelled, Reported, fingerprint
from torchrec_asv.results.series import History
from torchrec_asv.workspace.workspace import Workspace

Regression = tuple[Culprit, Reported]


def find_regressions(workspace: Workspace, journal: Journal, history: History) -> list[Regression]:
    """Returns each culprit with a confirmed regression in any state, and its record.

    One that both breaks cases and costs more comes twice, with the effects of each kind.
    """
    accepted = [*workspace.accepted, *accepted_by_labels(journal)]
    culprits = find_culprits(history, workspace.threshold, accepted)
    parts = (part for culprit in culprits for part in _failures_and_costs(culprit))
    return [(part, _record(part, history)) for part in parts if confirmed_effects(part)]


def _failures_and_costs(culprit: Culprit) -> Iterator[Culprit]:
    yield replace(culprit, effects=[e for e in culprit.effects if e.change.is_failure])
    yield replace(culprit, effects=[e for e in culprit.effects if not e.change.is_failure])


def accepted_by_labels(journal: Journal) -> list[Accepted]:
    """Returns the entries that labels accepted. One that 0.1.0 stored has no bounds."""
    labels = (entry for entry in journal.entries if isinstance(entry, Labelled))
    return [entry for label in labels for entry in label.entries] + [
        Accepted(case="*", ratio=math.inf, limit=math.inf, reason=r.accepted, commit=r.commit)
        for r in journal.reported
        if r.accepted
    ]


def confirmed_effects(culprit: Culprit) -> list[Effect]:
    """Returns the regressions that a direct pairing confirmed, open ones first and worst first."""
    return [effect for effect in culprit.effects if effect.is_slower and effect.change.confirmed]


def open_effects(culprit: Culprit) -> list[Effect]:
    return [effect for effect in confirmed_effects(culprit) if effect.state == "open"]


def find_same(new: Reported, known: Iterable[Reported], history: History) -> Reported | None:
    return next((old for old in known if is_same(new, old, history)), None)


def _record(culprit: Culprit, history: History) -> Reported:
    return Reported(
        kind=culprit.kind,
        since=history.commits[culprit.effects[0].stretch.start - 1].id,
        commit=(culprit.merge or culprit.commit).id,
        fingerprint=fingerprint(culprit.commit),
        cases=tuple(sorted({digest(effect.change.name)[:8] for effect in culprit.leading})),
        is_failure=culprit.effects[0].change.is_failure,
    )


def is_same(new: Reported, old: Reported, history: History) -> bool:
    if new.is_failure != old.is_failure:
        return False
    position = history.position
    if old.since not in position or old.commit not in position:
        return new.fingerprint == old.fingerprint  # It was rebased.
    if new.kind == old.kind == "commit":
        # A change that lands again after a revert keeps its fingerprint, and is news.
        # One line may blame a merge itself, and another a commit that it brought in.
        landed = fingerprint(history.commits[position[new.commit]])
        prints = {new.fingerprint, old.fingerprint}
        return new.commit == old.commit and len(prints - {landed}) <= 1
    if (new.kind, new.since, new.commit) == (old.kind, old.since, old.commit):
        return True
    # A range may be narrowed later, or end elsewhere on another machine's line.
    return (
        not set(new.cases).isdisjoint(old.cases)
        and position[new.since] < position[old.commit]
        and position[old.since] < position[new.commit]
    )
