import random
import time
import traceback
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import typer

from accuracy import (
    diffs,
    edits,
    explanations,
    faults,
    histories,
    only_tests,
    own_model,
    speed_ups,
    sustained,
)
from accuracy.rig import Rig, bursty_load
from torchrec_asv.core.cache_folder import scratch_dir
from torchrec_asv.core.errors import unknown_name

IDLE, BOTH = ("idle",), ("idle", "bursty")
LOADS = {"idle": IDLE, "bursty": ("bursty",), "both": BOTH}


class Check(NamedTuple):
    """A check with its default trials and loads, at which all should fit in 90 minutes."""

    run: Callable[[Rig, int], None]
    trials: int
    loads: tuple[str, ...] = IDLE


CHECKS = {
    check.run.__name__: check
    for check in (
        Check(edits.harmless, 50, BOTH),
        Check(edits.elsewhere, 1),
        Check(histories.near, 3),
        Check(histories.far, 4, BOTH),
        Check(histories.slowdown, 3),
        Check(histories.step, 1),
        Check(diffs.same_diff, 3, BOTH),
        Check(diffs.small_diff, 3),
        Check(diffs.one_percent, 5),
        Check(diffs.long_intervals, 2),
        Check(diffs.slow_planner, 3),
        Check(diffs.slow_step, 3),
        Check(own_model.own_model, 3),
        Check(sustained.plants, 2),
        Check(explanations.planted_lines, 10),
        Check(explanations.planted_allocations, 5),
        Check(explanations.release_causes, 6),
        Check(explanations.profiled_lines, 5),
        Check(speed_ups.bad_edits, 20),
        Check(speed_ups.quadratic, 2),
        Check(only_tests.only_tests, 2),
        Check(faults.kills, 1),
    )
}


def main(
    checks: Annotated[list[str] | None, typer.Argument(help=", ".join(CHECKS))] = None,
    load: Annotated[
        Literal["idle", "bursty", "both"] | None, typer.Option(help="Default: each check's own.")
    ] = None,
    count: Annotated[
        int | None, typer.Option(min=1, help="Commits or trials. Default: each check's own.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Default: a new one, which is printed.")] = None,
) -> None:
    """Measure how far torchrec-asv can be trusted on this machine. A failed claim exits with 1."""
    for name in checks or []:
        if name not in CHECKS:
            raise typer.BadParameter(str(unknown_name("check", name, CHECKS)))
    seed, failed = random.randrange(10**6) if seed is None else seed, []
    print(f"Seed: {seed}")
    for name in checks or CHECKS:
        check = CHECKS[name]
        for state in LOADS[load] if load else check.loads:
            print(f"{name}, {state}: {check.run.__doc__}", flush=True)
            started = time.monotonic()
            with scratch_dir() as folder, bursty_load(state == "bursty", seed):
                rig = Rig(folder, f"{seed} {name} {state}")
                try:
                    check.run(rig, count or check.trials)
                except Exception:  # The checks after it still run.
                    traceback.print_exc()
                    rig.require(False, "the check runs to its end")
            print(f"  drawn again: {rig.redraws}; {time.monotonic() - started:.0f} s", flush=True)
            failed += [f"{name}, {state}: {claim}" for claim in rig.failed]
    print(f"Claims that failed: {len(failed)}", *failed, sep="\n  ")
    raise typer.Exit(bool(failed))


typer.run(main)
