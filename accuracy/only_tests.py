"""Checks of edits that only a test runs."""

import time
from collections import Counter
from statistics import median

from accuracy.planting import HARMLESS, Files, unless_scripted, with_line
from accuracy.rig import JAGGED, NEAR, Rig
from torchrec_asv.sources.releases import RELEASES

PLACE = JAGGED, "JaggedTensor.to_dense_weights"
TEST = b"""\
import unittest

import torch
from hypothesis import given, strategies
from torchrec.sparse.jagged_tensor import JaggedTensor


class TestWeights(unittest.TestCase):
    @given(strategies.integers(8, 64))
    def test_to_dense_weights(self, rows):
        values, lengths = torch.arange(2 * rows), torch.full((rows,), 2)
        found = JaggedTensor(values, values.float(), lengths).to_dense_weights()
        self.assertEqual(torch.cat(found).tolist(), values.tolist())
"""
# Reading the clock and entering the function again bring this to about 30%.
SLOWDOWN = """\
if not hasattr(self, "_is_inside"):
    clock, self._is_inside = __import__("time").thread_time, {number}
    started = clock()
    found = self.to_dense_weights()
    until = started + 1.25 * (clock() - started)
    while clock() < until: pass
    return found"""
HARMLESS_FOR_A_PLANT = 3


def only_tests(rig: Rig, count: int) -> None:
    """30% added to a function that only a test runs, and three times as many harmless edits."""
    files = RELEASES[NEAR].files() | {"torchrec/sparse/tests/test_weights.py": TEST}
    base = rig.commit_files(files, NEAR)

    def judge(kind: str, edits: list[Files]) -> Counter[int]:
        statuses, ratios, seconds = Counter[int](), [], []
        for edited in edits:
            head, started = rig.commit_files(edited, kind), time.monotonic()
            status, cases = rig.diff(base, head)
            seconds.append(time.monotonic() - started)
            statuses[status] += 1
            ratios += [case["ratio"] for case in cases if case["test"]]
        sizes = f"{min(ratios):.2f} to {max(ratios):.2f}, median {median(ratios):.2f}"
        print(f"  {kind}: exits {dict(statuses)}; {sizes}; {median(seconds):.0f} s", flush=True)
        return statuses

    plants = (SLOWDOWN.format(number=number) for number in range(count))
    slowed = judge("planted", [with_line(files, PLACE, unless_scripted(code)) for code in plants])
    lines = (HARMLESS.format(number) for number in range(HARMLESS_FOR_A_PLANT * count))
    harmless = judge("harmless", [with_line(files, PLACE, line) for line in lines])
    rig.require(slowed[1] == count, "the plant is caught every time")
    rig.require(harmless[0] == harmless.total(), "each harmless edit is judged, and is fine")
