"""asv's graphs, filled straight from the result files.

asv's own loop builds a graph object and several dictionaries for each value, and averages every
series three times over, which takes minutes on a long history. The graphs come out the same.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
from asv import graph
from asv.results import iter_results_paths

from torchrec_asv.results.asv_format import named_row, read_result_file

THUMBNAIL_POINTS = 400
# A value and a weight for each case of a benchmark, or one of each where it has no parameters.
Cells = tuple[Any, Any]


@dataclass
class ResultFile:
    """As much of asv's `Results` as its publish reads. It shows asv no values to add."""

    commit_hash: str
    date: int
    params: dict[str, str]
    env_vars: dict[str, str]
    started_at: dict[str, int]
    cells: dict[str, Cells]

    def get_result_keys(self, benchmarks: object) -> tuple[()]:
        return ()

    @property
    def graph_params(self) -> dict[str, str]:
        return self.params | {f"env-{name}": value for name, value in self.env_vars.items()}


class Graph(graph.Graph):
    def __init__(self, name: str, params: dict[str, str], grid: list[list[str]]) -> None:
        super().__init__(name, params)
        self.grid = grid
        self.scalar_series = not grid
        self.n_series = math.prod(map(len, grid))
        self.rows: list[tuple[int, Any, Any]] = []

    def get_data(self) -> list[tuple[int, Any, Any]]:
        return self.rows

    def finish(self) -> None:
        """Sorts the rows oldest first, and drops the commits at either end that have no value."""
        self.rows.sort(key=lambda row: row[0])
        empty = [None] * self.n_series if self.grid else None
        valued = [index for index, row in enumerate(self.rows) if row[1] != empty]
        self.rows = self.rows[valued[0] : valued[-1] + 1] if valued else []

    def thinned(self) -> "Graph":
        copy = Graph(self.benchmark_name, self.params, self.grid)
        copy.rows = self.rows[:: -max(1, len(self.rows) // THUMBNAIL_POINTS)][::-1]
        return copy

    def save(self, html_dir: str) -> None:
        path = Path(html_dir, f"{self.path}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.encode([row[:2] for row in self.rows]))


class GraphSet(graph.GraphSet):
    def __init__(
        self,
        files: Sequence[ResultFile],
        benchmarks: Mapping[str, Any],
        revisions: Mapping[str, int],
        branches: Mapping[str, set[str]],
        tagged: set[str],
    ) -> None:
        super().__init__()
        lines: dict[object, dict[str, Graph]] = {}
        for file in files:
            on = [branch for branch, commits in branches.items() if file.commit_hash in commits]
            # As in asv, a tagged commit that is on no branch is drawn on all.
            if not on and file.commit_hash in tagged:
                on = list(branches)
            for branch in on:
                params = file.graph_params | {"branch": branch}
                line = lines.setdefault(frozenset(params.items()), {})
                revision = revisions[file.commit_hash]
                for name, (values, weights) in file.cells.items():
                    if name not in line:
                        line[name] = Graph(name, params, benchmarks[name]["params"])
                    line[name].rows.append((revision, values, weights))
        for line in lines.values():
            for name, filled in line.items():
                filled.finish()
                self._graphs[filled.path] = filled
                self._groups.setdefault(name, []).append(filled)

    def get_summary_graphs(self, dots: object = None) -> Iterator[Any]:
        for group in self._groups.values():
            yield graph.make_summary_graph([filled.thinned() for filled in group])


def read_result_files(results: str, benchmarks: Mapping[str, Any]) -> Iterator[ResultFile]:
    for folder, file_name, _ in iter_results_paths(results):
        if not (content := read_result_file(Path(folder, file_name))):
            continue
        commit, date, params = content["commit_hash"], content["date"], content["params"]
        file = ResultFile(commit, date, params, content.get("env_vars", {}), {}, {})
        for name in content["results"]:
            row = named_row(content, name)
            benchmark = benchmarks.get(name)
            if benchmark and row.get("version") in (None, benchmark["version"]):
                file.cells[benchmark["name"]] = _cells(row, benchmark["params"])
                file.started_at[benchmark["name"]] = row.get("started_at") or date
        yield file


def _cells(row: dict[str, Any], grid: list[list[str]]) -> Cells:
    # A skip is NaN, the one value that differs from itself.
    values = [value if value == value else None for value in row["result"] or ()]
    weights: list[float | None] = [None] * len(values)
    if row.get("stats_ci_99_a"):
        ends = zip(row["stats_ci_99_a"], row["stats_ci_99_b"], strict=True)
        widths = (math.inf if low is None else abs(high - low) for low, high in ends)
        weights = [2 / width if 0 < width < math.inf else None for width in widths]
    if not values or row["params"] != grid:
        stored = dict(
            zip(product(*row["params"]), zip(values, weights, strict=False), strict=False)
        )
        ordered = [stored.get(params, (None, None)) for params in product(*grid)]
        values, weights = [cell[0] for cell in ordered], [cell[1] for cell in ordered]
    return (values, weights) if grid else (values[0], weights[0])
