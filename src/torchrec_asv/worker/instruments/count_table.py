"""Every exact count: its name, its unit, and how it is measured.

To add one, put its name in `CountName` and a row in `COUNTS`. The controller reads this table, so
nothing here may import torch before it is called.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Literal, NamedTuple

from torchrec_asv.worker.instruments.count_hooks import (
    watch_collectives,
    watch_compiler,
    watch_reads,
)
from torchrec_asv.worker.runtime.shared_log import SharedLog

# Results are stored under these names, so none may change.
CountName = Literal[
    "python_calls",
    "operator_calls",
    "tensor_bytes",
    "peak_tensor_bytes",
    "instructions",
    "host_reads",
    "collective_calls",
    "collective_bytes",
    "graphs",
    "graph_breaks",
    "recompiles",
]


class ProfiledCall(NamedTuple):
    """What Python's and torch's profilers saw of one call, in the worker's own process.

    `events` has the name of each of torch's events. `allocations` has the bytes of each tensor in
    order of time, which are negative where it was freed.
    """

    python_calls: int
    events: list[str]
    allocations: list[int]


class Count(NamedTuple):
    """An exact count. It is worked out `from_profile`, or else a `hook` logs it line by line.

    Hooks see threads and ranks too, so their counts are the ones that a GPU cluster would feel.
    """

    unit: str
    title: str
    from_profile: Callable[[ProfiledCall], int] | None = None
    hook: Callable[[SharedLog], None] | None = None


COUNTS: dict[CountName, Count] = {
    "python_calls": Count("calls", "Python calls", from_profile=lambda call: call.python_calls),
    "operator_calls": Count(
        "calls",
        "Operator calls",
        from_profile=lambda call: sum("::" in name for name in call.events),
    ),
    "tensor_bytes": Count(
        "bytes",
        "Tensor bytes allocated",
        from_profile=lambda call: sum(size for size in call.allocations if size > 0),
    ),
    "peak_tensor_bytes": Count(
        "bytes",
        "Peak tensor bytes",
        from_profile=lambda call: max(accumulate(call.allocations, initial=0)),
    ),
    # This one needs a worker that runs under Callgrind: see instructions.py.
    "instructions": Count("instructions", "Instructions"),
    "host_reads": Count("reads", "Host reads", hook=watch_reads),
    "collective_calls": Count("calls", "Collective calls", hook=watch_collectives),
    "collective_bytes": Count("bytes", "Collective bytes", hook=watch_collectives),
    "graphs": Count("graphs", "Compiled graphs", hook=watch_compiler),
    "graph_breaks": Count("breaks", "Graph breaks", hook=watch_compiler),
    "recompiles": Count("recompiles", "Recompiles", hook=watch_compiler),
}
