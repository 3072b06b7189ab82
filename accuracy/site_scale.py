"""How long `asv publish` takes on a long history, and how heavy the front page is.

python -m accuracy.site_scale [--commits 4000] [--series 200] [--keep DIR]

Every series has a value at every commit. As in the core tier, a timed case comes with four counts,
and every other one with its peak memory.
"""

import argparse
import json
import os
import random
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from torchrec_asv.compare.readings import to_reading
from torchrec_asv.core.records import (
    COUNT_UNITS,
    Benchmark,
    Case,
    Commit,
    Epoch,
    Machine,
    Measurement,
    Metric,
    Reading,
    Side,
)
from torchrec_asv.results.catalog import write_catalog
from torchrec_asv.results.store import Store
from torchrec_asv.sources.git import git
from torchrec_asv.sources.repository import Repository
from torchrec_asv.workspace.scaffold import create_workspace

MACHINE = Machine("synthetic", "Synthetic CPU", "x86_64")
EPOCH = Epoch(
    name="scale", stack="none", python="3.11", device="cpu", threads=1, reference="v0", method=1
)
# Each series passes through these levels, at commits of its own.
LEVELS = (1.0, 1.2, 1.5, 1.2)
VARIANTS = 25


def benchmarks() -> Iterator[Benchmark]:
    for number in count():
        owner = f"module{number // 8}.Subject{number}"
        kinds: list[tuple[str, Metric, str]] = [("time_call", "time", "seconds")]
        kinds += [(f"track_call_{m}", m, unit) for m, unit in islice(COUNT_UNITS.items(), 4)]
        if number % 2:
            kinds.append(("peakmem_call", "memory", "bytes"))
        for name, metric, unit in kinds:
            yield Benchmark(
                name=f"{owner}.{name}",
                method=f"{owner}.{'time_call' if metric in COUNT_UNITS else name}",
                metric=metric,
                unit=unit,
                version="1",
                params=[["500"], ["16"], ["5"]],
                param_names=["keys", "batch", "pooling"],
            )


def make_history(folder: Path, length: int) -> list[Commit]:
    folder.mkdir()
    git(folder, "init", "-q", "-b", "main")
    script = ""
    for index in range(length):
        subject = f"Change the way that something works (#{index + 1})"
        date = 1_600_000_000 + index * 40_000
        script += (
            f"commit refs/heads/main\ncommitter A <a@example.invalid> {date} +0000\n"
            f"data {len(subject)}\n{subject}\n"
            f"M 644 inline torchrec/__init__.py\ndata {len(str(index))}\n{index}\n"
        )
        if index % 200 == 0:
            script += f"reset refs/tags/v{index // 200}\nfrom refs/heads/main\n\n"
    git(folder, "fast-import", "--quiet", stdin=script.encode())
    return Repository(folder).log("HEAD")


def reading(case: Case, level: float) -> Reading:
    if case.metric != "time":
        value = 1000 * level if not case.decides else 2e7 * level + 4096 * random.randrange(9)
        return to_reading(case, Measurement(head=Side(values=[value])), "", {}, 1)
    ratios = [level * random.gauss(1, 0.01) for _ in range(10)]
    head, base = (Side(values=[r * unit for r in ratios]) for unit in (1.1e-4, 1.1e-4 / level))
    head.wall = head.values
    return to_reading(case, Measurement(head=head, base=base, ratios=ratios), "", {"": 1e-4}, 1)


def make_results(results: Path, commits: list[Commit], suite: list[Benchmark]) -> None:
    """The store writes a few variants of each level, and every commit takes its rows from them."""
    cases = [case for benchmark in suite for case in benchmark.cases]
    store = Store(results, MACHINE, EPOCH)
    store.describe({})
    write_catalog(results, suite, {benchmark.name for benchmark in suite})
    variants = {}
    for level in set(LEVELS):
        for variant in range(VARIANTS):
            store.save(commits[0], [(case, reading(case, level)) for case in cases])
            (path,) = store.folder.glob("*-virtualenv-*.json")
            content = json.loads(path.read_text())
            header, *lines = path.with_suffix(".jsonl").read_text().splitlines()
            variants[level, variant] = content["results"], lines
    steps = {
        case.workload: random.sample(range(1, len(commits)), len(LEVELS) - 1) for case in cases
    }
    own_steps = [steps[case.workload] for case in cases]
    for position, commit in enumerate(commits):
        rows, details = {}, [header]
        for index, case in enumerate(cases):
            level = LEVELS[sum(step <= position for step in own_steps[index])]
            stored, lines = variants[level, random.randrange(VARIANTS)]
            rows[case.benchmark.name] = stored[case.benchmark.name]
            details.append(lines[index])
        path = store.folder / f"{commit.id[:8]}-{EPOCH.env_name}.json"
        own = {"commit_hash": commit.id, "date": commit.date * 1000, "results": rows}
        path.write_text(json.dumps(content | own))
        path.with_suffix(".jsonl").write_text("\n".join(details) + "\n")


def time_publish(workspace: Path) -> None:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    command = [sys.executable, "-m", "asv", "publish"]
    subprocess.run(command, cwd=workspace, check=True, stdout=subprocess.DEVNULL)
    after, elapsed = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic() - start
    used = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"publish: {elapsed:.1f} s, {used:.1f} s of CPU, {after.ru_maxrss / 2**20:.1f} GB")
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


def weigh_front_page(html: Path) -> None:
    from playwright.sync_api import sync_playwright

    front = html / "index.html"
    loaded = {html / name for name in re.findall(r'"(assets/[^"]+)"', front.read_text())}
    size = sum(path.stat().st_size for path in (front, *loaded))
    whole = sum(path.stat().st_size for path in html.rglob("*"))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto("data:text/html,Once the browser has started")
        page.goto(front.as_uri())
        ready = page.wait_for_function("document.querySelector('canvas') && performance.now()")
        seconds = ready.json_value() / 1e3
    print(f"front page: {size / 1e3:.0f} kB with all it loads, drawn in {seconds:.2f} s")
    print(f"whole site: {whole / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=4000)
    parser.add_argument("--series", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="Keep the workspace here, and use it again.")
    options = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        workspace = folder / "workspace"
        if not workspace.exists():
            folder.mkdir(parents=True, exist_ok=True)
            commits = make_history(folder / "history", options.commits)
            create_workspace(workspace, str(folder / "history"))
            make_results(workspace / "results", commits, list(islice(benchmarks(), options.series)))
        time_publish(workspace)
        weigh_front_page(workspace / "html")


if __name__ == "__main__":
    main()
