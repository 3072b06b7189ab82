"""The planner for large models and clusters, and with the parts that users exchange."""

from functools import partial
from typing import Any

from ._compat import find
from ._counts import LOCAL
from .planner import Plan as _Plan

only_counts = LOCAL
runs_once = True

_PROPOSERS = {
    "greedy": "GreedyProposer",
    "uniform": "UniformProposer",
    "grid_search": "GridSearchProposer",
    "dynamic_programming": "DynamicProgrammingProposer",
}
_PARTITIONERS = {
    "greedy_perf": "GreedyPerfPartitioner",
    "memory_balanced": "MemoryBalancedPartitioner",
}
_RESERVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "heuristical": ("HeuristicalStorageReservation", {"percentage": 0.15}),
    "fixed_percentage": ("FixedPercentageStorageReservation", {"percentage": 0.15}),
    "sku_aware": ("SKUAwareStorageReservation", {"margin_bytes": 2**32}),
}


class _Strategy(_Plan):
    param_names = [*_Plan.param_names, "proposer", "partitioner", "reservation"]
    choices = {
        **_Plan.choices,
        "proposer": list(_PROPOSERS),
        "partitioner": list(_PARTITIONERS),
        "reservation": list(_RESERVATIONS),
    }

    def setup(self, *params: Any) -> None:
        *sizes, proposer, partitioner, reservation = params
        super().setup(*sizes)
        self.proposer = find("distributed.planner.proposers", _PROPOSERS[proposer])
        self.partitioner = find("distributed.planner.partitioners", _PARTITIONERS[partitioner])
        name, options = _RESERVATIONS[reservation]
        self.reservation = partial(
            find("distributed.planner.storage_reservations", name), **options
        )

    def time_plan(self, *_: object) -> Any:
        parts = {
            "proposer": self.proposer(),
            "partitioner": self.partitioner(),
            "storage_reservation": self.reservation(),
        }
        return self.planner(**self.problem, **parts).plan(self.model, self.sharders)

    @staticmethod
    def bytes_needed(*params: Any) -> int:
        return _Plan.bytes_needed(*params[:6])


class TwoHosts(_Plan):
    """Beyond one host, the planner also tries each table on each of the hosts."""

    # With fewer tables, the planner would try all combinations, which takes minutes.
    params = [[6], [100_000], [128], [512], [16], ["any"]]


class Cluster(_Strategy):
    """A production job has hundreds of tables to cost, and a thousand GPUs to place them on."""

    params = [
        [200],
        [100_000],
        [128],
        [512],
        [1024],
        ["table_wise"],
        ["uniform"],
        ["greedy_perf"],
        ["heuristical"],
    ]


class Balanced(_Strategy):
    """To even out the ranks' memory, the planner places each proposal many times over."""

    params = [
        [8],
        [100_000],
        [128],
        [512],
        [8],
        ["table_wise"],
        ["greedy"],
        ["memory_balanced"],
        ["fixed_percentage"],
    ]
