"""Killing the commands at random moments, and checking what each kill leaves behind."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import suppress

import psutil

from accuracy.rig import NEAR, TO_DICT, Rig
from torchrec_asv.findings.culprits import find_culprits
from torchrec_asv.hosting.journal import Journal
from torchrec_asv.hosting.merge import result_files
from torchrec_asv.results.store import all_stores
from torchrec_asv.sources.git import git
from torchrec_asv.workspace.opening import find_workspace

_RUN = "run", "HEAD~5..HEAD", "-b", TO_DICT
COMMANDS = {
    "run": _RUN,
    "sweep": ("sweep", "HEAD~5..HEAD", "-b", TO_DICT),
    "nightly": ("nightly", "--no-issues", "-b", TO_DICT),
    "publish": ("asv", "publish"),
    # In a cache of its own, where its clock starts with the stack's install.
    "install": _RUN,
}
SIGNALS = signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT
# Far below the planted 2x, and far above the noise.
THRESHOLD = 30
# A few short pairs find the 2x, and more would only draw out the same phases.
SETTINGS = {"THRESHOLD": THRESHOLD, "PRECISION": 20, "MAX_PAIRS": 10, "REFERENCE_JOBS": False}
# These go on where they were killed. The others start anew.
RESUMING = "run", "sweep", "nightly"
KILLS_IN_A_ROW = 4
SECONDS_TO_END = 30


class FaultRun:
    """Six commits, of which the fourth doubles one case's time. `faults` lists what went wrong.

    `seconds` is how long each command takes, and a kill comes at a random share of what is left.
    """

    def __init__(self, rig: Rig) -> None:
        for number in range(3):
            rig.commit_harmless(NEAR, number)
        self.culprit, *_ = [rig.commit_slowdown(NEAR, 1, "computing", n) for n in range(3)]
        self.faults: list[str] = []
        self.killed: Counter[str] = Counter()
        self.seconds = {"install": 60.0}
        self._rig, self._draw, self._mark = rig, rig.draw, uuid.uuid4().hex
        self._results, self._log = rig.workspace / "results", rig.workspace.with_name("log")
        self._remote, self._cache = map(rig.workspace.with_name, ("remote.git", "cache"))
        git(rig.workspace, "init", "--quiet")
        git(rig.workspace, "remote", "add", "origin", str(self._remote))
        self.start_over()

    def start_over(self) -> None:
        self._seconds_done = 0.0
        for folder in (self._results, self._remote, self._cache):
            shutil.rmtree(folder, ignore_errors=True)
        git(self._rig.workspace, "init", "--quiet", "--bare", str(self._remote))

    def kill(self, name: str) -> bool:
        """Starts the command, and signals it alone. Returns False if the work ended first."""
        whole = self.seconds[name]
        left = max(whole - self._seconds_done, whole / 3) if name in RESUMING else whole
        moment, sent = self._draw.random() * left, self._draw.choice(SIGNALS)
        before, process = self._stored(name), self._start(name)
        while name == "install" and process.poll() is None and not self._in_cache("*/pyvenv.cfg"):
            time.sleep(0.02)
        started = time.monotonic()
        while time.monotonic() - started < moment:
            if process.poll() is not None or (name == "install" and self._in_cache("*/ready")):
                # It ran from nothing. A time from a busier spell would make most kills miss.
                if name == "install" or not before:
                    self.seconds[name] = time.monotonic() - started
                self._finish(name, process)
                self._rig.redraws += 1
                return False
            time.sleep(0.02)
        self.killed[name] += 1
        self._seconds_done += moment
        what = f"{name}, {sent.name} at {moment:.2f} s"
        family = self._family(process)
        process.send_signal(sent)
        self._require_ended(what, process, family)
        if lost := before - self._stored(what):
            self.faults.append(f"{what}: the readings of {sorted(lost)} are lost")
        if name == "publish" and not (self._rig.workspace / "html" / "index.html").exists():
            self.faults.append(f"{what}: the site is gone")
        return True

    def complete(self, name: str) -> float:
        """Runs the command to its end, which must name the culprit. Returns its seconds."""
        started = time.monotonic()
        self._finish(name, self._start(name))
        return time.monotonic() - started

    def _start(self, name: str) -> subprocess.Popen[bytes]:
        env = {f"TORCHREC_ASV_{key}": str(value) for key, value in SETTINGS.items()}
        env |= {"FAULT_RUN": self._mark}
        if name == "install":
            env["TORCHREC_ASV_CACHE"] = str(self._cache)
        with self._log.open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "torchrec_asv", *COMMANDS[name]],
                cwd=self._rig.workspace,
                env=os.environ | env,
                stdout=log,
                stderr=log,
                # A job in the background of a shell ignores SIGINT, and so would its children.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def _finish(self, name: str, process: subprocess.Popen[bytes]) -> None:
        what = f"{name}, run to its end"
        if process.wait():
            self.faults.append(f"{what}: exit {process.returncode}: {self._log.read_text()[-500:]}")
            return
        self._require_ended(what, process, set())
        self._stored(what)
        history = find_workspace(self._rig.workspace).load_history()
        named = [culprit.commit.id for culprit in find_culprits(history, THRESHOLD / 100)]
        if named != [self.culprit]:
            self.faults.append(f"{what}: it names {named}, and not {self.culprit} alone")
        shown = self._log if name == "sweep" else self._rig.workspace / "html" / "index.html"
        if self.culprit[:8] not in shown.read_text():
            self.faults.append(f"{what}: {shown.name} does not show the culprit")

    def _in_cache(self, pattern: str) -> bool:
        return any((self._cache / "stacks").glob(pattern))

    def _family(self, process: subprocess.Popen[bytes]) -> set[psutil.Process]:
        """Finds its descendants. Those that have left it are known by their environment."""
        everyone = psutil.process_iter(["environ"])
        family = {p for p in everyone if (p.info["environ"] or {}).get("FAULT_RUN") == self._mark}
        if process.poll() is None:
            family.update(psutil.Process(process.pid).children(recursive=True))
        return family

    def _require_ended(
        self, what: str, process: subprocess.Popen[bytes], family: set[psutil.Process]
    ) -> None:
        deadline = time.monotonic() + SECONDS_TO_END
        while alive := list(filter(_is_alive, family | self._family(process))):
            if time.monotonic() > deadline:
                for survivor in alive:
                    with suppress(psutil.NoSuchProcess):
                        self.faults.append(f"{what}: {' '.join(survivor.cmdline())} lives on")
                        survivor.kill()
            time.sleep(0.05)
        process.wait()

    def _stored(self, what: str) -> set[str]:
        """Opens every stored result. Returns the commits that have a value."""
        for name, path in result_files(self._results).items():
            try:
                for text in (
                    path.read_text().splitlines() if ".jsonl" in name else [path.read_text()]
                ):
                    json.loads(text)
            except ValueError as error:
                self.faults.append(f"{what}: {name} does not open: {error}")
        Journal(self._results)
        find_workspace(self._rig.workspace).load_history()
        for path in self._results.rglob("*.damaged-*"):
            self.faults.append(f"{what}: {path.name} was set aside")
            path.unlink()
        stored = (item for store in all_stores(self._results) for item in store.all_readings())
        return {commit[:8] for commit, found in stored if any(r.value for r in found.values())}


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_often(run: FaultRun, name: str, times: int) -> int:
    """Kills it a few times in a row, resumes, and starts over. Returns how often it resumed."""
    # `publish` needs results, and takes those of the command before it.
    start_over = run.start_over if name != "publish" else lambda: None
    # A whole install takes minutes, so all of its kills come before one.
    in_a_row, resumed = times if name == "install" else KILLS_IN_A_ROW, 0
    if name not in run.seconds:
        start_over()
        run.seconds[name] = run.complete(name)
    while (before := run.killed[name]) < times:
        start_over()
        if all(run.kill(name) for _ in range(min(in_a_row, times - before))):
            run.complete(name)
        if run.killed[name] > before:
            resumed += 1
        print(f"    {run.killed[name]} of {times}, faults so far: {run.faults}", flush=True)
    return resumed


def kills(rig: Rig, count: int) -> None:
    """Kills `run`, `sweep`, `nightly`, `publish` and a stack's install, 20 times for each count."""
    run = FaultRun(rig)
    others = [name for name in COMMANDS if name != "install"]
    wanted = Counter(others[index % len(others)] for index in range(19 * count))
    run.complete("run")  # The first one fills the cache, and would give too long a time.
    for name, times in [*wanted.items(), ("install", count)]:
        resumed = kill_often(run, name, times)
        print(f"  {name}: {run.killed[name]} kills, {resumed} resumed to the end", flush=True)
    print(f"  faults in {run.killed.total()} kills: {len(run.faults)}", *run.faults, sep="\n    ")
    rig.require(not run.faults, "no kill leaves a fault")
