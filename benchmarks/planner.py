"""The sharding planner, for a cluster of GPUs. It only estimates, so it needs none."""

import functools
from typing import Any

import torch
from torchrec.modules.embedding_modules import EmbeddingBagCollection

from . import _odd_training
from ._checks import check_equal
from ._compat import find, planner_arguments
from ._counts import LOCAL
from ._ebc import bag_configs
from ._inputs import Table

only_counts = LOCAL
runs_once = True


@functools.cache
def _model(tables: int, rows: int, width: int) -> torch.nn.Module:
    # Sizes differ, since equal tables would leave the planner nothing to balance.
    model = tuple(Table(f"f{i}", rows * (1 + i % 7), width, 1) for i in range(tables))
    ebc = EmbeddingBagCollection(tables=bag_configs(model), device=torch.device("meta"))
    return torch.nn.ModuleDict({"sparse": ebc})


class _Planner:
    check_other_inputs = staticmethod(_odd_training.planning)
    tier = "full"
    param_names = ["tables", "rows", "width", "batch", "world_size", "sharding"]
    choices = {"sharding": ["any", "table_wise", "column_wise", "row_wise", "data_parallel"]}

    def setup(self, *params: Any) -> None:
        tables, rows, width, batch, world_size, sharding = params
        self.model, self.problem = _model(tables, rows, width), planner_arguments(world_size, batch)
        if sharding != "any":
            only = find("distributed.planner.types", "ParameterConstraints")
            self.problem["constraints"] = {
                f"t{index}": only(sharding_types=[sharding]) for index in range(tables)
            }
        self.sharders = [find("distributed.embeddingbag", "EmbeddingBagCollectionSharder")()]
        self.enumerator = find("distributed.planner.enumerators", "EmbeddingEnumerator")
        self.planner = find("distributed.planner", "EmbeddingShardingPlanner")

    @staticmethod
    def bytes_needed(tables: int, _rows: int, _width: int, _batch: int, ranks: int, _: str) -> int:
        # The tables are only described, but each shard is an object.
        return 10_000 * tables * ranks

    def check_covered(self, table: str, shard_sizes: list[list[int]]) -> None:
        cells = self.model["sparse"].embedding_bags[table].weight.numel()
        check_equal(f"cells in the shards of {table}", sum(r * w for r, w in shard_sizes), cells)


class Enumerate(_Planner):
    """Every job starts by costing its tables, which must not take quadratic time."""

    params = [[200], [100_000], [128], [512], [16], ["table_wise"]]

    def time_enumerate(self, *_: object) -> Any:
        return self.enumerator(**self.problem).enumerate(self.model, self.sharders)

    def check_output(self, output: Any, tables: int, *_: object) -> None:
        check_equal("tables", {option.name for option in output}, {f"t{i}" for i in range(tables)})
        for option in output:
            # Data-parallel shards are each a whole copy.
            shards = option.shards[:1] if option.sharding_type == "data_parallel" else option.shards
            self.check_covered(option.name, [shard.size for shard in shards])


class EnumerateAll(Enumerate):
    """Shardings that spread a table over all ranks take far longer to cost than table-wise."""

    params = [[2], [100_000], [128], [512], [16], ["any"]]


class Plan(_Planner):
    """A whole plan adds the search over proposals and their placement on ranks."""

    params = [[4], [100_000], [128], [512], [4], ["any"]]

    def time_plan(self, *_: object) -> Any:
        return self.planner(**self.problem).plan(self.model, self.sharders)

    def check_output(self, output: Any, tables: int, *_: object) -> None:
        plan = output.plan["sparse"]
        check_equal("tables", set(plan), {f"t{i}" for i in range(tables)})
        for table, sharding in plan.items():
            if sharding.sharding_type != "data_parallel":
                self.check_covered(table, [s.shard_sizes for s in sharding.sharding_spec.shards])
