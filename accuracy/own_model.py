"""Checks of a user's own repository, on the example model."""

import shutil
import time
from pathlib import Path
from statistics import median

from accuracy.rig import Rig

EXAMPLE = Path(__file__).parents[1] / "examples" / "own_model"
LAST_LINE = "        return self.top("
# It adds a share of the time since it last ran, which is one step unless the harness came between.
# Reading the clock also slows the step itself, so 3.6% comes to 4 or 5% in all.
SLOW_LINE = "        wait_a_part_of_the_step()\n"
WAIT = """

import time

_last, _quickest = [None], [float("inf")]


def wait_a_part_of_the_step():
    now = time.thread_time()
    if _last[0] is not None:
        _quickest[0] = min(_quickest[0], step := now - _last[0])
        until = now + 0.036 * min(step, 1.5 * _quickest[0])  # {number}
        while time.thread_time() < until: pass
    _last[0] = time.thread_time()
"""
MOST_SECONDS = 45


def own_model(rig: Rig, count: int) -> None:
    """Whether `diff` catches 5% added to the example model's own code, and names its line."""
    shutil.copytree(EXAMPLE, rig.clone, dirs_exist_ok=True)
    base, model = rig.commit_files({}, "The example"), (EXAMPLE / "model.py").read_text()
    script = "--script", str(rig.clone / "train.py:step")
    ratios, seconds, caught, named = [], [], 0, 0
    for number in range(count):
        slowed = model.replace(LAST_LINE, SLOW_LINE + LAST_LINE) + WAIT.format(number=number)
        head = rig.commit_files({"model.py": slowed.encode()}, "Slow the model down")
        started = time.monotonic()
        status, cases = rig.diff(base, head, *script, cwd=rig.clone)
        seconds.append(time.monotonic() - started)
        (step,) = (case for case in cases if case["name"].endswith("time_step"))
        ratios.append(step["ratio"])
        caught += status == 1 and step["regression"]
        named += any("wait_a_part" in cause["name"] for cause in step["causes"][:1])
        print(f"    {step['verdict']}, {step['ratio']:.3f}, in {seconds[-1]:.0f} s", flush=True)
    print(f"  {median(ratios):.3f}, caught {caught} and named {named} times in {count}")
    print(f"  seconds: median {median(seconds):.0f}, longest {max(seconds):.0f}")
    rig.require(caught == named == count, "the plant is caught and named every time")
    rig.require(median(seconds) <= MOST_SECONDS, f"a verdict takes at most {MOST_SECONDS} s")
