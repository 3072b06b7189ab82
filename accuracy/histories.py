"""Checks of stored histories. Each measures one claim, and prints what it saw."""

import math
import time
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean

from accuracy.plain_asv import PlainAsv
from accuracy.rig import DELAYS, FAR, NEAR, TO_DICT, Rig
from torchrec_asv.core.records import Reading
from torchrec_asv.results.catalog import read_catalog
from torchrec_asv.results.store import all_stores

# These checks are of the readings themselves, so no value is carried.
EVERY_COMMIT = {"TORCHREC_ASV_CARRY": "0", "TORCHREC_ASV_TIER": "core"}


def _readings(rig: Rig, commit: str) -> dict[str, Reading]:
    return all_stores(rig.workspace / "results")[0].readings(commit)


def _rms_errors(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Gives each timed case's root mean square error against the mean of the runs."""
    errors = {}
    for name in (name for name in runs[0] if ".time_" in name):
        logs = [math.log(run[name]) for run in runs]
        errors[name] = math.sqrt(sum((x - fmean(logs)) ** 2 for x in logs) / (len(logs) - 1))
    return errors


def _unchanged(rig: Rig, version: str, count: int, plain_count: int, apart: bool) -> None:
    commits = [rig.commit_harmless(version, number) for number in range(count)]
    started = time.monotonic()
    specs = [f"{commit}^!" for commit in commits] if apart else ["ALL"]
    for spec in specs:
        rig.asv("run", spec, **EVERY_COMMIT)
    seconds = (time.monotonic() - started) / count
    runs = [_readings(rig, commit) for commit in commits]
    values = [{name: r.value for name, r in run.items() if r.value} for run in runs]
    errors = _rms_errors(values)
    plain, plain_errors, plain_flags = PlainAsv(rig), {}, []
    if plain_count:
        names = [b.name for b in read_catalog(rig.workspace / "results") if b.method == b.name]
        plain_errors = _rms_errors([plain.run(commit, names) for commit in commits[:plain_count]])
        plain_flags = [plain.flagged(*pair) for pair in pairwise(commits[:plain_count])]
    for name, error in errors.items():
        beside = f", plain asv {plain_errors[name]:.1%}" if name in plain_errors else ""
        print(f"  {name}: {error:.2%} rms{beside}")
    covered = []
    for name in errors:
        # The mean of the other runs stands in for the truth, which makes this a little strict.
        for index, run in enumerate(runs):
            others = (other[name] for other in values[:index] + values[index + 1 :])
            truth = math.exp(fmean(map(math.log, others)))
            covered.append((run[name].low or 0) <= truth <= (run[name].high or 0))
    print(f"  95% intervals that cover the truth: {sum(covered)} of {len(covered)}")
    counts = [name for name in runs[0] if ".track_" in name]
    steady = sum(len({run[name].value for run in runs}) == 1 for name in counts)
    print(f"  counts that are identical in every run: {steady} of {len(counts)}")
    flags = [row for pair in pairwise(commits) for row in rig.flagged(*pair)]
    print(f"  rows flagged by `asv compare` in {count - 1} pairs: {len(flags)}", *flags, sep="\n")
    rig.require(sum(covered) >= 0.85 * len(covered), "most intervals cover the other runs' mean")
    rig.require(steady == len(counts), "every count is the same in every run")
    rig.require(not flags, "`asv compare` flags nothing")
    if plain_flags:
        print(f"  and with plain asv, in {len(plain_flags)} pairs: {sum(map(len, plain_flags))}")
    print(f"  seconds per commit, start-up included: {seconds:.0f}")


def near(rig: Rig, count: int) -> None:
    """Commits that change nothing that runs, on release 1.9.2, each in an `asv run` of its own."""
    _unchanged(rig, NEAR, count, plain_count=max(3, count // 3), apart=True)


def far(rig: Rig, count: int) -> None:
    """The same on release 0.8.0, which is far from the reference, in one `asv run`."""
    _unchanged(rig, FAR, count, plain_count=0, apart=False)


def slowdown(rig: Rig, count: int) -> None:
    """Whether plain `asv compare` flags 15% added to `to_dict`."""
    pairs: dict[str, list[tuple[str, str]]] = {by: [] for by in DELAYS}
    for number in range(count):
        base = rig.commit_harmless(NEAR, number)
        for by in DELAYS:
            pairs[by].append((base, rig.commit_slowdown(NEAR, 0.15, by, number)))
    rig.asv("run", "ALL", f"--bench={TO_DICT}", **EVERY_COMMIT)
    for by, trials in pairs.items():
        flagged = sum(any(row.startswith("| +") for row in rig.flagged(*pair)) for pair in trials)
        print(f"  by {by}: flagged {flagged} times in {count}")
        rig.require(flagged == count, f"15% by {by} is flagged every time")


def step(rig: Rig, count: int) -> None:
    """Construction at 500 keys, release 0.8.0 against 1.0.0."""
    commits = rig.commit_release("0.8.0"), rig.commit_release("1.0.0")
    rig.asv("run", "ALL", r"--bench=\.Construction.time_constructor")
    times = (r for c in commits for r in _readings(rig, c).values() if ".time_" in r.benchmark)
    slow, fast = (reading.value or 0 for reading in times)
    print(f"  {slow / fast:.1f}x")
    rig.require(slow > 5 * fast, "the known step of about 12x is there")
