"""Checks of `diff` with no option, where the edits choose the cases."""

import json
import time
from collections import Counter
from statistics import median

from accuracy.planting import HARMLESS, Files, unless_scripted, with_line
from accuracy.rig import JAGGED, NEAR, Rig
from torchrec_asv.reach.traces import Traces
from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.worker.instruments.places import Place
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.opening import find_workspace

# An edit that more cases reach has no more of them timed, and only takes longer to trace.
MOST_CASES = 12
MOST_FALSE_ALARMS, MOST_UNDECIDED = 0.01, 0.02
_BAGS = "torchrec/modules/embedding_modules.py", "EmbeddingBagCollection.__init__"
_TRANSPOSE = "for p in self.parameters(): p.data = p.data.t().contiguous().t()"
_CHAINED = """

def _chained(keys):
    import collections

    return collections.ChainMap(*[{}] * 40, {key: at for at, key in enumerate(keys)})
"""


def harmless(rig: Rig, count: int) -> None:
    """A line that costs nothing, in a function that cases time, drawn at random."""
    files, base = RELEASES[NEAR].files(), rig.commit_release(NEAR)
    outcomes, seconds, places = Counter[str](), list[float](), _timed_functions(rig, base)
    while len(seconds) < count:
        place = rig.draw.choice(places)
        edited = with_line(files, place, HARMLESS.format(rig.draw.randrange(10**6)))
        outcome, took = _outcome(rig, base, edited, place[1])
        # A function that fx has turned into a graph runs none of its lines.
        if outcome == "not judged":
            rig.redraws += 1
            rig.require(rig.redraws <= count, "most edits of timed functions are judged")
            if rig.failed:
                return
        else:
            outcomes[outcome] += 1
            seconds.append(took)
    print(f"  {dict(outcomes)}; seconds: median {median(seconds):.0f}, longest {max(seconds):.0f}")
    rig.require(outcomes["regression"] <= int(MOST_FALSE_ALARMS * count), "1% false alarms at most")
    rig.require(outcomes["undecided"] <= int(MOST_UNDECIDED * count), "2% undecided at most")


def elsewhere(rig: Rig, count: int) -> None:
    """Edits that are cheap themselves, and whose cost lands in code that they leave alone."""
    files, base = RELEASES[NEAR].files(), rig.commit_release(NEAR)
    chained = with_line(
        files | {JAGGED: files[JAGGED] + _CHAINED.encode()},
        (JAGGED, "_maybe_compute_index_per_key"),
        unless_scripted("index_per_key = index_per_key or _chained(keys)"),
    )
    collecting = files[JAGGED] + b"\nimport gc\ngc.set_threshold(2, 1, 1)\n"
    plants = {
        "a constructor lays the tables out by column": with_line(files, _BAGS, _TRANSPOSE, True),
        "a cache is of a slower type": chained,
        "an import sets the collector off": files | {JAGGED: collecting},
    }
    for name, edited in plants.items():
        caught = sum(_outcome(rig, base, edited, name)[0] == "regression" for _ in range(count))
        rig.require(caught == count, f"it is caught that {name}")


def _timed_functions(rig: Rig, commit: str) -> list[Place]:
    workspace = find_workspace(rig.workspace)
    with open_bench(workspace, [target := workspace.target(commit)]) as bench:
        cases = [case for case in bench.select([], False, "full") if case.decides]
        traces = Traces(bench, target).of(cases)
    reached = Counter(place for trace in traces.values() for place in trace.places)
    timed = (c for c in cases if c.metric == "time" and not c.benchmark.is_raw)
    entered = {place for case in timed for place in traces[case.name].timed}
    return sorted(p for p in entered if reached[p] <= MOST_CASES and "<" not in p[1])


def _outcome(rig: Rig, base: str, files: Files, name: str) -> tuple[str, float]:
    head, started = rig.commit_files(files, name), time.monotonic()
    done = rig.run("torchrec_asv", "diff", "--format=json", base, head)
    if not done.stdout:
        raise RuntimeError(done.stderr)
    found, seconds = json.loads(done.stdout), time.monotonic() - started
    print(
        f"    {name}: {found['outcome']}, {len(found['cases'])} timed, {seconds:.0f} s", flush=True
    )
    for case in found["cases"]:
        if case["verdict"] != "same" or case["regression"]:
            facts = (case[field] for field in ("verdict", "low", "high", "leak", "reason"))
            print(f"      {case['name']}:", *filter(None, facts), flush=True)
    return found["outcome"], seconds
