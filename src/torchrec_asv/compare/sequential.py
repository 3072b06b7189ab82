"""The sequential test: after each couple of pairs, whether a case has its answer or goes on."""

import math
from collections.abc import Sequence
from enum import Enum, auto

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.noise import couples_in_a_round
from torchrec_asv.compare.verdict_rule import Rule, by_round
from torchrec_asv.core.records import Measurement


class Policy(Enum):
    """How sure a pairing must be before it stops."""

    ONCE = auto()  # One round, with nothing confirmed.
    BISECT = auto()  # A change only steers a search, but a miss would end it.
    BLAME = auto()  # A change is stored against a commit.
    GATE = auto()  # A regression fails a check.


def goes_on(rule: Rule, policy: Policy, so_far: Comparison, taken: Sequence[Measurement]) -> bool:
    """Says whether a case needs another couple of pairs."""
    model, needed = rule.model, _rounds_needed(rule, policy, so_far)
    # A peak or a user's figure has no model. Its interval is a range, which cannot narrow.
    if so_far.reason or not (so_far.noise and so_far.ratio):
        return len(by_round(taken)) < needed
    timed = [item for item in taken if item.ratios]
    couples = sum(len(item.ratios) for item in timed) // 2
    if policy is Policy.ONCE:
        return couples < (model.fewest_couples if so_far.is_decided else model.most_couples_once)
    needed = needed if so_far.has_changed else 1
    if len(by_round(timed)) < needed or couples < needed * model.fewest_couples:
        return True
    if so_far.verdict == "same" or (so_far.has_changed and policy is Policy.BISECT):
        return False
    wanted = model.finest * rule.threshold
    if so_far.has_changed:
        size = abs(math.log(so_far.ratio.value))
        wanted = max(model.part_of_a_change * size, rule.threshold / 2)
    seconds = sum(item.seconds for item in timed)
    patience = model.patience_when_vague if so_far.is_vague else 1
    # What a search leaves open, every later night tries again from the start.
    has_enough = policy is Policy.GATE and couples >= patience * model.most_couples
    is_spent = has_enough or seconds >= patience * model.most_seconds
    return so_far.ratio.half_width > wanted and not is_spent


def _rounds_needed(rule: Rule, policy: Policy, so_far: Comparison) -> int:
    if policy in (Policy.ONCE, Policy.BISECT):
        return 1
    size = abs(math.log(so_far.ratio.value)) if so_far.ratio else math.inf
    if so_far.has_changed and so_far.case.decides and size < math.log(rule.model.beyond_doubt):
        return rule.model.rounds_for_a_change
    may_fail = so_far.is_regression or so_far.verdict == "inconclusive"
    return 2 if policy is Policy.GATE and may_fail else 1


def full_rounds(
    rule: Rule, policy: Policy, so_far: Comparison, taken: Sequence[Measurement], most_pairs: int
) -> frozenset[str]:
    """Names the rounds to which no couple is to be added, since a new one would tell more."""
    rounds, timed = by_round(taken), [item for item in taken if item.ratios]
    if not (so_far.noise and timed) or so_far.reason:
        return frozenset(rounds)
    if policy is Policy.ONCE:
        return frozenset()
    start = max(item.seconds_to_start for item in timed)
    cost = start / min(item.seconds - item.seconds_to_start for item in timed)
    size = min(most_pairs / 2, couples_in_a_round(so_far.noise, cost, rule.model))
    if so_far.has_changed:
        size = rule.model.fewest_couples
    pairs = {name: sum(len(item.ratios) for item in own) for name, own in rounds.items()}
    return frozenset(name for name in rounds if pairs[name] >= 2 * round(size))
