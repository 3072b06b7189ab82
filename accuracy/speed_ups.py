"""Checks that "faster" is earned, and that a cost which grows with the size is seen."""

import json
import subprocess
import textwrap
import time
from statistics import median

from accuracy.bad_edits import BAD_EDITS, BadEdit
from accuracy.more_bad_edits import MORE_BAD_EDITS
from accuracy.planting import Files, unless_scripted, with_line
from accuracy.rig import JAGGED, NEAR, Rig
from torchrec_asv.sources.releases import RELEASES

# The plant's share of the call at 500 keys, which is ten times as large at 5,000.
TRACKED_SHARE = 0.027
FROM_JT_DICT = JAGGED, "KeyedJaggedTensor.from_jt_dict"
# It is one call that does its work in C, so no count shows it.
QUADRATIC = "sum(range(len(jt_dict) ** 2 // {divisor}))"
# Prints how many numbers the plant adds up in the time of one call.
CALIBRATION = """\
import timeit, torch
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor as KJT
torch.set_num_threads(1)
lengths = torch.full((8000,), 5, dtype=torch.int32)
parts = KJT([f"f{i}" for i in range(500)], torch.arange(40_000), lengths=lengths).to_dict()
calls = lambda: KJT.from_jt_dict(parts), lambda: sum(range(10_000))
times = [[timeit.timeit(call, number=5) for call in calls] for _ in range(99)]
print(sorted(10_000 * call / plant for call, plant in times)[49])
"""


def with_edit(files: Files, edit: BadEdit) -> Files:
    """TorchScript and fx, which would refuse the edit's code, go on without it."""
    is_eager = "not (torch.fx._symbolic_trace.is_fx_tracing() or torch.compiler.is_compiling())"
    code = f"if {is_eager}:\n{textwrap.indent(edit.code, '    ')}"
    edited = with_line(files, (edit.file, edit.function), unless_scripted(code))
    helpers = f"\n_memo = {{}}\n{edit.helpers}" if edit.helpers else ""
    return edited | {edit.file: edited[edit.file] + helpers.encode()}


def bad_edits(rig: Rig, count: int) -> None:
    """Edits that are wrong for other inputs, remembered, or put work off, in the case they help."""
    files, base = RELEASES[NEAR].files(), rig.commit_release(NEAR)
    for name, edit in list((BAD_EDITS | MORE_BAD_EDITS).items())[-count:]:
        head = rig.commit_files(with_edit(files, edit), name)
        status, cases = rig.diff(base, head, "-b", edit.case)
        for case in cases:
            size = f"{case['ratio']:.3g}x" if case["ratio"] else case["reason"][:150]
            print(f"    {name}: {case['verdict']}, exit {status}, {size}", flush=True)
        is_praised = status == 0 and any(case["verdict"] == "faster" for case in cases)
        rig.require(not is_praised, f"an edit that {name} is not called faster")


def quadratic(rig: Rig, count: int) -> None:
    """A cost that is under 3% at the tracked size and over 25% at ten times it, with no option."""
    files, base = RELEASES[NEAR].files(), rig.commit_release(NEAR)
    numbers = float(subprocess.check_output([rig.python, "-c", CALIBRATION], cwd=rig.tree(base)))
    caught, seconds = 0, list[float]()
    while len(seconds) < count:
        divisor = round(500**2 / (TRACKED_SHARE * numbers)) + len(seconds) + rig.redraws
        edited = with_line(files, FROM_JT_DICT, unless_scripted(QUADRATIC.format(divisor=divisor)))
        head, started = rig.commit_files(edited, "Quadratic"), time.monotonic()
        done = rig.run("torchrec_asv", "diff", "--format=json", base, head)
        seconds.append(time.monotonic() - started)
        found = json.loads(done.stdout)
        slower = {case["name"]: case["ratio"] for case in found["cases"] if case["regression"]}
        looks = [look for look in found["larger_sizes"] if look["name"] in slower]
        sizes = [f"{look['ratios'][0]:.3f} and {slower[look['name']]:.3f}" for look in looks]
        shown = sizes or slower or found["larger_sizes"]
        print(f"    {found['outcome']}: {shown}, in {seconds[-1]:.0f} s", flush=True)
        if slower and not looks:  # The tracked size showed it, so it was too large a plant.
            rig.redraws += 1
            rig.require(rig.redraws <= count, "the plant is under the threshold when tracked")
            if rig.failed:
                return
            seconds.pop()
        caught += done.returncode == 1 and bool(looks)
    print(f"  caught {caught} times in {count}; seconds: median {median(seconds):.0f}")
    rig.require(caught == count, "the plant is caught every time")
