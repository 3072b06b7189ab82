"""How long the daily commands take, beside an earlier commit of this project: `make speed`."""

import io
import os
import random
import shutil
import subprocess
import sys
import tarfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from accuracy.planting import HARMLESS, unless_scripted, with_line
from accuracy.rig import JAGGED, NEAR, Rig
from torchrec_asv.core.cache_folder import cache_dir, scratch_dir
from torchrec_asv.core.errors import unknown_name
from torchrec_asv.core.plain_text import print_table
from torchrec_asv.sources.git import git
from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.worker.instruments.places import Place

PROJECT = Path(__file__).parents[1]
RELEASED = "45f3b12"
NEVER_RUN = JAGGED, "JaggedTensor.__str__"
COMMITS = 20
FIRST_SITE_SECONDS = 90
# Where two of the commits add about 0.3 ms, outside the core tier.
SLOWED: dict[int, Place] = {
    6: (JAGGED, "KeyedJaggedTensor.split"),
    14: (JAGGED, "KeyedTensor.to_dict"),
}
SLOW_LINE = unless_scripted("sum(range(30_000))")


def _dropped_packages(folder: Path) -> Path:
    """Installs what an earlier commit depends on and this one does not, and says where."""
    then, now = (
        set(tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"])
        for root in (folder, PROJECT)
    )
    target = folder / "packages"
    if then - now and not target.exists():
        pip = sys.executable, "-m", "pip", "install", "--quiet", "--target", str(target)
        subprocess.run([*pip, *(then - now)], check=True)
    return target


class Version:
    """One commit of this project, or its working tree, with traces and results of its own."""

    def __init__(self, rig: Rig, revision: str = "") -> None:
        self._rig = rig
        self._env = {"PYTHONPATH": str(PROJECT / "src")}
        if revision:
            folder = cache_dir("speed") / git(PROJECT, "rev-parse", revision).decode().strip()
            with tarfile.open(fileobj=io.BytesIO(git(PROJECT, "archive", revision))) as archive:
                archive.extractall(folder, filter="data")
            (folder / "cache").mkdir(exist_ok=True)
            for part in ("stacks", "wheels"):
                if not (link := folder / "cache" / part).exists():
                    link.symlink_to(cache_dir(part))
            path = os.pathsep.join([f"{folder}/src", str(_dropped_packages(folder))])
            self._env = {"PYTHONPATH": path, "TORCHREC_ASV_CACHE": f"{folder}/cache"}

    def run(
        self, module: str, *arguments: str, cwd: Path | None = None
    ) -> tuple[float, subprocess.CompletedProcess[str]]:
        started = time.monotonic()
        done = self._rig.run(module, *arguments, env=self._env, cwd=cwd)
        return time.monotonic() - started, done


class Row(NamedTuple):
    """A timed command. `measure` makes its commits, and gives each version's seconds and words."""

    measure: Callable[[Rig, list[Version]], list[tuple[float, str]]]
    must_say: str
    times_as_fast: float = 0
    most_seconds: float = 0


def _diff(rig: Rig, versions: list[Version], place: Place) -> list[tuple[float, str]]:
    base = rig.commit_release(NEAR)
    earlier, head = (
        rig.commit_files(with_line(RELEASES[NEAR].files(), place, HARMLESS.format(number)), "Edit")
        for number in rig.draw.sample(range(10**9), 2)
    )
    found = []
    for version in versions:
        # This caches the base's traces, and times nothing.
        version.run("torchrec_asv", "diff", base, earlier, "--tier=reached", "--minutes=0")
        seconds, done = version.run("torchrec_asv", "diff", base, head)
        found.append((seconds, f"exit {done.returncode}"))
    return found


def edit(rig: Rig, versions: list[Version]) -> list[tuple[float, str]]:
    """`diff`, one line in KeyedTensor.to_dict"""
    return _diff(rig, versions, (JAGGED, "KeyedTensor.to_dict"))


def unreached(rig: Rig, versions: list[Version]) -> list[tuple[float, str]]:
    """`diff`, an edit that no case runs"""
    return _diff(rig, versions, NEVER_RUN)


def history(rig: Rig, versions: list[Version]) -> list[tuple[float, str]]:
    """`asv run` of 20 commits, two of them slower"""
    files, culprits = RELEASES[NEAR].files(), []
    rig.commit_release(NEAR)
    for number in range(COMMITS):
        if number in SLOWED:
            files = with_line(files, SLOWED[number], SLOW_LINE)
        else:
            files = with_line(files, NEVER_RUN, HARMLESS.format(rig.draw.randrange(10**9)))
        commit = rig.commit_files(files, f"Edit {number}")
        if number in SLOWED:
            culprits.append(commit)
    found = []
    for version in versions:
        shutil.rmtree(rig.workspace / "results", ignore_errors=True)
        seconds, done = version.run("asv", "run", f"HEAD~{COMMITS}..HEAD")
        tables = (version.run("asv", "compare", f"{c}~1", c)[1].stdout for c in culprits)
        shown = sum(
            any(r.startswith("| +") and ".time_" in r for r in t.split("\n")) for t in tables
        )
        found.append((seconds, f"exit {done.returncode}, shows {shown} of {len(culprits)}"))
    return found


def script(rig: Rig, versions: list[Version]) -> list[tuple[float, str]]:
    """`diff` of the example script on two releases"""
    folder = shutil.copytree(PROJECT / "examples", rig.clone.with_name("examples"))
    command = "diff", "pypi:1.2.0", "pypi:1.9.2", "--script", "train.py:step"
    runs = (version.run("torchrec_asv", *command, cwd=folder) for version in versions)
    return [(seconds, f"exit {done.returncode}") for seconds, done in runs]


def bench(rig: Rig, _versions: list[Version]) -> list[tuple[float, str]]:
    """`make bench` in a fresh clone, with an empty cache"""
    fresh = rig.clone.with_name("fresh")
    git(PROJECT, "clone", "--quiet", ".", str(fresh))
    env = os.environ | {"TORCHREC_ASV_CACHE": str(rig.clone.with_name("cache"))}
    started = time.monotonic()
    with subprocess.Popen(["make", "bench"], cwd=fresh, env=env, stdout=subprocess.DEVNULL) as make:
        while make.poll() is None and not (fresh / "html" / "index.html").exists():
            time.sleep(1)
        first_site = time.monotonic() - started
    print(f"The first site was there after {first_site:.0f} s.")
    late = ", its first site late" if first_site > FIRST_SITE_SECONDS else ""
    return [(time.monotonic() - started, f"exit {make.returncode}{late}")]


# The ratios are targets against the released commit.
ROWS = {
    "edit": Row(edit, "exit 0", times_as_fast=5),
    "unreached": Row(unreached, "exit 3", most_seconds=10),
    "history": Row(history, "exit 0, shows 2 of 2", times_as_fast=3),
    "script": Row(script, "exit 1", times_as_fast=2),
    "bench": Row(bench, "exit 0", most_seconds=8 * 60),
}
DAILY_ROWS = "edit", "unreached", "history"


def main(
    rows: Annotated[list[str] | None, typer.Argument(help=", ".join(ROWS))] = None,
    against: Annotated[str, typer.Option(help="A commit of this project, or none.")] = RELEASED,
) -> None:
    """Times each row on both versions. Exits with 1 for a wrong answer or a missed target."""
    table, is_missed = [], False
    for name in rows or DAILY_ROWS:
        if name not in ROWS:
            raise typer.BadParameter(str(unknown_name("row", name, ROWS)))
        row = ROWS[name]
        with scratch_dir() as folder:
            rig = Rig(folder, str(random.random()))
            versions = [Version(rig)]
            if against != "none":
                versions.append(Version(rig, against))
            (now, said), *earlier = row.measure(rig, versions)
        cells = [f"{now:.1f} s ({said})", "", ""]
        is_met = said == row.must_say and not 0 < row.most_seconds < now
        for seconds, words in earlier:
            cells[1:] = f"{seconds:.1f} s ({words})", f"{seconds / now:.1f}x"
            if against == RELEASED and seconds / now < row.times_as_fast:
                is_met = False
        table.append([row.measure.__doc__ or "", *cells, "" if is_met else "missed"])
        is_missed = is_missed or not is_met
    print_table(["", "Now", against, "As fast", ""], table)
    raise typer.Exit(is_missed)


typer.run(main)
