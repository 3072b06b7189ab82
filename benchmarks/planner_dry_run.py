"""The planner's dry run, which says whether a model fits a cluster before the job is launched."""

import contextlib
import io
from typing import Any

from ._checks import check_equal
from ._compat import find, require_package
from ._counts import LOCAL

only_counts = LOCAL
runs_once = True


class DryRun:
    """A dry run plans the model once for each kind of GPU, and reports on each plan."""

    tier = "full"
    param_names = ["tables", "rows", "width", "batch", "world_size"]
    params = [[2], [100_000], [128], [512], [2]]

    def setup(self, tables: int, rows: int, width: int, batch: int, world_size: int) -> None:
        require_package("distributed.planner.dry_run")
        self.main = find("distributed.planner.dry_run.cli", "main")
        options = {
            "sku-list": "A100,H100",
            "num-tables": tables,
            "num-embeddings": rows,
            "embedding-dim": width,
            "batch-size": batch,
            "world-size": world_size,
            "local-world-size": min(world_size, 8),
        }
        self.arguments = [f"--{name}={value}" for name, value in options.items()]

    def time_dry_run(self, *_: object) -> Any:
        with contextlib.redirect_stdout(io.StringIO()) as report:
            return self.main([*self.arguments, "--print-plan"]), report.getvalue()

    def check_output(self, output: Any, tables: int, *_: object) -> None:
        status, report = output
        check_equal("exit status", status, 0)
        names = ["A100", "H100", *(f"table_{index}" for index in range(tables))]
        check_equal("names missing from the report", [n for n in names if n not in report], [])
