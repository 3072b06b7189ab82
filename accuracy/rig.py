"""What the checks share: a scratch history, the commands, and a rival for the cores."""

import json
import multiprocessing
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from torchrec_asv.sources.git import git
from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.sources.repository import Repository
from torchrec_asv.stacks.install import ensure_installed
from torchrec_asv.workspace.opening import find_workspace
from torchrec_asv.workspace.scaffold import create_workspace

JAGGED = "torchrec/sparse/jagged_tensor.py"
NEAR, FAR = "1.9.2", "0.8.0"
TO_DICT = r"ToDict.time_to_dict.*eager"

# Adds a share of the function's own time, so that the truth is known on any machine.
SLOWDOWN = """

import functools as _functools
import time as _time

_plain = {function}


@_functools.wraps(_plain)  # TorchScript then compiles the original.
def _slowed(*args, **kwargs):
    started = _time.thread_time()
    result = _plain(*args, **kwargs)
    extra = {share} * (_time.thread_time() - started)
    {delay}
    return result


{function} = _slowed
"""
DELAYS = {
    "computing": "until = _time.thread_time() + extra\n    while _time.thread_time() < until: pass",
    "sleeping": "_time.sleep(extra)",
}


class Rig:
    """A history of edited releases, with a workspace beside it.

    `failed` has the claims that did not hold, and `redraws` counts the draws that were discarded.
    """

    def __init__(self, folder: Path, seed: str = "") -> None:
        self.draw = random.Random(seed)
        self.failed: list[str] = []
        self.redraws = 0
        self.clone = folder / "clone"
        self.workspace = folder / "workspace"
        self.clone.mkdir(parents=True)
        git(self.clone, "init", "--quiet")

    def require(self, holds: bool, claim: str) -> None:
        if not holds:
            self.failed.append(claim)
            print(f"  FAILED: {claim}", flush=True)

    def commit_release(self, version: str, appended: str = "", file: str = JAGGED) -> str:
        files = RELEASES[version].files()
        files[file] += appended.encode()
        return self.commit_files(files, version)

    def commit_files(self, files: Mapping[str, bytes], subject: str) -> str:
        git(self.clone, "rm", "-rqf", "--ignore-unmatch", "torchrec")
        for name, content in files.items():
            (self.clone / name).parent.mkdir(parents=True, exist_ok=True)
            (self.clone / name).write_bytes(content)
        git(self.clone, "add", "--all")
        identity = "-c", "user.name=accuracy", "-c", "user.email=", "-c", "commit.gpgsign=false"
        git(self.clone, *identity, "commit", "--quiet", "--allow-empty", "-m", subject)
        if not self.workspace.exists():
            create_workspace(self.workspace, str(self.clone))
        return git(self.clone, "rev-parse", "HEAD").decode().strip()

    def commit_harmless(self, version: str, number: int) -> str:
        """Commits a tree with another layout in memory, in which nothing that runs differs."""
        names = range(number + 1 + self.draw.randrange(40))
        unused = "".join(f"\n\ndef _unused_{i}():\n    return {number}\n" for i in names)
        return self.commit_release(version, unused)

    def commit_slowdown(
        self,
        version: str,
        share: float,
        by: str,
        number: int,
        where: tuple[str, str] = (JAGGED, "KeyedJaggedTensor.to_dict"),
    ) -> str:
        file, function = where
        patch = SLOWDOWN.format(function=function, share=share, delay=DELAYS[by])
        return self.commit_release(version, f"{patch}# {number} {self.draw.random()}\n", file)

    def tree(self, commit: str) -> Path:
        history, tree = Repository(self.clone), self.clone.with_name(commit)
        history.source(history.commit(commit)).open().extractall(tree)
        return tree

    @cached_property
    def python(self) -> Path:
        """The interpreter of the workspace's stack."""
        return ensure_installed(find_workspace(self.workspace).stack())

    def run(
        self, module: str, *arguments: str, env: Mapping[str, str] = {}, cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [sys.executable, "-m", module, *arguments],
            cwd=cwd or self.workspace,
            env={**os.environ, **env},
            capture_output=True,
            text=True,
            check=False,
        )

    def asv(self, *arguments: str, **env: str) -> str:
        done = self.run("asv", *arguments, env=env)
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)
        return done.stdout

    def flagged(self, base: str, head: str, *options: str, **env: str) -> list[str]:
        rows = self.asv("compare", base, head, *options, **env).splitlines()
        return [row for row in rows if row.startswith(("| +", "| -", "| !"))]

    def diff(self, *arguments: str, cwd: Path | None = None) -> tuple[int, list[dict[str, Any]]]:
        done = self.run("torchrec_asv", "diff", "--format=json", *arguments, cwd=cwd)
        if not done.stdout:
            raise RuntimeError(done.stderr)
        return done.returncode, json.loads(done.stdout)["cases"]


def _bursts(core: int, seed: int) -> None:
    os.sched_setaffinity(0, {core})
    draw = random.Random(f"{seed} {core}")
    buffer = bytearray(8 * 2**20)
    while multiprocessing.parent_process().is_alive():  # type: ignore[union-attr]
        until = time.monotonic() + draw.expovariate(1 / 0.3)
        while time.monotonic() < until:
            sum(range(20_000))
            buffer[: 2**20] = buffer[-(2**20) :]
        time.sleep(draw.expovariate(1 / 0.6))


@contextmanager
def bursty_load(is_on: bool, seed: int = 0) -> Iterator[None]:
    """Loads every core with bursts of 0.3 s on average and pauses of 0.6 s."""
    cores = os.sched_getaffinity(0) if is_on else ()
    rivals = [
        multiprocessing.Process(target=_bursts, args=(core, seed), daemon=True) for core in cores
    ]
    for rival in rivals:
        rival.start()
    try:
        yield
    finally:
        for rival in rivals:
            rival.kill()
