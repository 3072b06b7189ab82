"""Real repositories, workspaces and commands for the tests."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from adjustments import MADE_UP_MARK, SHORT_RUNS

from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.workspace.scaffold import create_workspace

BIN = Path(sys.executable).parent
JAGGED = "torchrec/sparse/jagged_tensor.py"
DIAL = "torchrec/sparse/dial.py"
DAWDLE = """
from torchrec.sparse.dial import SPINS


def _dawdle():
    for _ in range(SPINS):
        pass
"""
CONSTRUCTOR = "kjt_construction.Construction.time_constructor"
CONSTRUCTOR_CASE = f"{CONSTRUCTOR}(500, 16, 5)"
# One lane, since several test files run at once, and the fewest and shortest pairs: what the
# tests plant is large.
FAST = {
    "TORCHREC_ASV_LANES": "1",
    "TORCHREC_ASV_MAX_PAIRS": "10",
    "TORCHREC_ASV_PRECISION": "20",
    "TORCHREC_ASV_REFERENCE_JOBS": "false",
    "PYTHONPATH": str(Path(__file__).parent / "startup"),
    "SHORT_RUNS": " ".join(SHORT_RUNS),
}
# Beside `FAST`, for a command whose runs must be as long as a user's.
WHOLE_RUNS = {"SHORT_RUNS": ""}
# As much of TorchRec as a dial needs, and a benchmark of it. They take no time to import.
SMALL_PACKAGE = {
    "torchrec/__init__.py": "import torchrec.optim.keyed, torchrec.sparse.jagged_tensor\n",
    "torchrec/optim/__init__.py": "",
    "torchrec/optim/keyed.py": "",
    "torchrec/sparse/__init__.py": "",
    JAGGED: """\
from typing import List

import torch


class KeyedJaggedTensor:
    def __init__(self, keys, values):
        self._keys: List[str] = keys
        self._values: torch.Tensor = values
        self._stride = sum(range(200))
""",
}
SMALL_SUITE = {
    "kjt_construction.py": """\
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor


class Construction:
    param_names = ["keys", "batch", "pooling"]
    params = [[500], [16], [5]]
    only_counts = ["python_calls"]

    def time_constructor(self, *_):
        return KeyedJaggedTensor([], None)
"""
}


def command(program, *arguments, cwd=None, env=None, status=0, typed="", traceback=False):
    """`status=None` accepts any exit status. `traceback` says whether one is to be shown."""
    done = subprocess.run(
        [BIN / program, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | FAST | (env or {}),
        input=typed,
        capture_output=True,
        text=True,
    )
    done.output = done.stdout + done.stderr
    assert status in (None, done.returncode), done.output
    assert ("Traceback" in done.output) == traceback, done.output
    return done


def cli(*arguments, **options):
    return command("torchrec-asv", *arguments, **options)


def asv(*arguments, **options):
    return command("asv", *arguments, **options)


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Clone:
    """A git repository that starts from a release on PyPI, or from the given texts."""

    def __init__(self, path, release="1.8.0", branch="main", files=None):
        self.path = path
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", branch)
        wheel = {} if files else RELEASES[release].files()
        for name, text in (files or {n: wheel[n].decode(errors="replace") for n in wheel}).items():
            self.write(name, text)
        self.first = self.commit(f"Release {release}")

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        config = ["-c", "commit.gpgsign=false", "-c", "protocol.file.allow=always"]
        return subprocess.check_output(
            ["git", *identity, *config, *arguments], cwd=self.path, text=True
        ).strip()

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def append(self, name, text):
        self.write(name, (self.path / name).read_text() + text)

    def replace(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new, 1))

    def plant_dial(self):
        """From here on, `turn_dial` sets how much a KJT's constructor dawdles."""
        self.write(DIAL, "SPINS = 0\n")
        self.append(JAGGED, DAWDLE)
        first_line = "        self._keys: List[str] = keys\n        self._values: torch.Tensor"
        self.replace(JAGGED, first_line, f"        _dawdle()\n{first_line}")
        return self.commit("Add a dial")

    def turn_dial(self, spins, subject=None):
        self.write(DIAL, f"SPINS = {spins}\n")
        return self.commit(subject or f"Spin {spins} times")

    def harmless(self, count=1):
        for _ in range(count):
            self.append("torchrec/optim/keyed.py", "\nUNUSED = 1\n")
            commit = self.commit("Edit something else")
        return commit

    def commit(self, subject):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")


def make_workspace(path, source="releases", benchmarks=None, config=None, **settings):
    """`benchmarks` maps a file name to its text."""
    create_workspace(path, str(source))
    file = path / "asv.conf.json"
    content = json.loads(file.read_text()) | (config or {})
    content["torchrec_asv"] |= settings
    file.write_text(json.dumps(content))
    for name, text in (benchmarks or {}).items():
        (path / "benchmarks" / name).write_text(text)
    return path


def made_up_workspace(path, clone, benchmarks=SMALL_SUITE, config=None, **settings):
    """Makes a workspace that has these benchmarks alone, and the first commit as its reference."""
    make_workspace(path, clone.path, benchmarks, config, **{"reference": clone.first} | settings)
    (path / MADE_UP_MARK).touch()
    if any("._ranks" in text for text in benchmarks.values()):
        for name in ("_ranks.py", "_inputs.py"):
            shutil.copy(Path(__file__).parents[1] / "benchmarks" / name, path / "benchmarks")
    return path
