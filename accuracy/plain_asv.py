"""The same suite under asv with no plugin, on the same stack, with its fork server."""

import json
import shutil
from pathlib import Path

from accuracy.rig import Rig
from torchrec_asv.results.asv_format import read_cells
from torchrec_asv.suite.assembly import installed_suite


class PlainAsv:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._folder = rig.workspace.parent / "plain"
        shutil.copytree(installed_suite(), self._folder / "benchmarks")
        config = {
            "version": 1,
            "project": "torchrec",
            "repo": str(rig.clone),
            "branches": ["HEAD"],
            "environment_type": "existing",
            "launch_method": "forkserver",
        }
        (self._folder / "asv.conf.json").write_text(json.dumps(config))
        self._options = "--config", str(self._folder / "asv.conf.json")
        self._env = {"HOME": str(self._folder), "OMP_NUM_THREADS": "1"}
        rig.asv("machine", "--yes", *self._options, **self._env)

    def run(self, commit: str, benchmarks: list[str]) -> dict[str, float]:
        tree = self._rig.tree(commit)
        selection = [f"--bench=^{name}" for name in benchmarks]
        environment = f"--environment=existing:{self._rig.python}", f"--set-commit-hash={commit}"
        env = {**self._env, "ASV_PYTHONPATH": str(tree)}
        self._rig.asv("run", *self._options, *environment, *selection, **env)
        (path,) = Path(self._folder, "results").glob(f"*/{commit[:8]}-*.json")
        cells = read_cells(json.loads(path.read_bytes()))
        return {cell.name: cell.value for cell in cells if cell.value}

    def flagged(self, base: str, head: str) -> list[str]:
        return self._rig.flagged(base, head, *self._options, **self._env)
