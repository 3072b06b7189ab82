"""The sequential test, fed with recorded pairs. accuracy/record.py takes them."""

import json
import math
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

from fakes import TIMED

from torchrec_asv.compare.noise import MODEL, remembered
from torchrec_asv.compare.sequential import Policy, full_rounds, goes_on
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.records import Measurement, Side

RECORDED = json.loads((Path(__file__).parent / "samples" / "pairs.json").read_text())
# A recorded round has twelve pairs. Starting one takes about as long as two couples.
MOST_PAIRS, COUPLE_SECONDS, START_SECONDS = 12, 0.4, 0.8
# About how many cases a `diff` times.
CASES = 3


def pairing(rule, row, draw, change=0.0, louder=1.0, luck=0.0):
    """Returns the comparison and its couples.

    `louder` scales the recorded noise. `luck` is added to one round in twenty, with either sign.
    """
    taken, so_far, name, left = [], None, "", []
    while not so_far or goes_on(rule, Policy.GATE, so_far, taken):
        is_new = not taken or name in full_rounds(rule, Policy.GATE, so_far, taken, MOST_PAIRS)
        if is_new:
            logs, name = draw.choice(row["rounds"]), f"round {len(taken)}"
            left = draw.sample([logs[at : at + 2] for at in range(0, MOST_PAIRS, 2)], 6)
            shift = math.log1p(change) + (draw.choice([luck, -luck]) if draw.random() < 0.05 else 0)
        ratios = [math.exp(louder * log + shift) for log in left.pop()]
        start = START_SECONDS if is_new else 0
        times = {"seconds": start + COUPLE_SECONDS, "seconds_to_start": start}
        sides = {"head": Side(values=ratios), "base": Side(values=[1, 1])}
        taken.append(Measurement(**sides, ratios=ratios, round=name, **times))
        so_far = rule.judge(TIMED, taken)
    return so_far, len(taken)


def replay(runs, plant=0, learns=True, threshold=0.03, model=MODEL, learnt_at=None, **how):
    """Gives the share of runs with each verdict, and the mean of "couples" and of "covered".

    With `learnt_at`, each run follows one whose noise was scaled by that instead.
    """
    draw, tally = random.Random(0), Counter()
    rows = [row for row in RECORDED if row["plant"] == plant]
    for row in rows:
        rule = Rule(threshold, CASES, noise=model.unknown, model=model)
        for _ in range(runs // len(rows)):
            if learnt_at:
                before, _ = pairing(rule, row, draw, louder=learnt_at)
                rule = replace(rule, noise=remembered(before.noise, model))
            found, couples = pairing(rule, row, draw, **how)
            truth = (1 + plant) * (1 + how.get("change", 0))
            tally["vague" if found.is_vague else found.verdict] += 1
            tally.update(couples=couples, covered=found.ratio.low <= truth <= found.ratio.high)
            if learns and not learnt_at:
                rule = replace(rule, noise=remembered(found.noise, model))
    return Counter({name: count / runs for name, count in tally.items()})
