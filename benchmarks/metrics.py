"""RecMetricModule on rank 0 of a simulated world, with its window full."""

import functools
import itertools
from collections import deque
from typing import Any

from . import _odd_training
from ._checks import check_metrics
from ._compat import find, gathering_lists, metric_kind, require_method
from ._counts import DISTRIBUTED
from ._metrics import CHOICES, Outputs, Sizes, batches_of, metric_module, names_in, window_bytes
from ._world import join_world

only_counts = DISTRIBUTED


def _module_type() -> Any:
    return find("metrics.metric_module", "RecMetricModule")


class _Trainer:
    """Feeds a module, with batches that go round and round."""

    def __init__(self, sizes: Sizes) -> None:
        self.module = metric_module(_module_type(), sizes, rank=0)
        self.batches = itertools.cycle(batches_of(sizes, spare=1))
        self.window: deque[Outputs] = deque(maxlen=sizes.window)
        # The last of these is the first to drop a batch.
        for _ in range(sizes.window + 1):
            self.update()

    def update(self) -> None:
        self.window.append(next(self.batches))
        self.module.update(self.window[-1])


# Filling a long window takes too long for every process.
_lasting_trainer = functools.cache(_Trainer)


class _Metrics:
    check_other_inputs = staticmethod(_odd_training.metrics)
    tier = "full"
    param_names = list(Sizes._fields)
    choices = CHOICES
    bytes_needed = staticmethod(window_bytes)

    def fill(self, *params: Any) -> None:
        self.sizes = Sizes(*params)
        join_world(self.sizes.world_size)
        self.trainer = _lasting_trainer(self.sizes)
        self.module = self.trainer.module

    def check_report(self, report: Any) -> None:
        check_metrics(report, names_in(self.sizes.metrics), list(self.trainer.window))


class Build(_Metrics):
    """At start-up, each metric registers its states and windows for each task."""

    params = [["all"], [1], [512], [5], [8]]
    runs_once = True

    def setup(self, *params: Any) -> None:
        self.sizes, self.kind = Sizes(*params), _module_type()
        join_world(self.sizes.world_size)
        for name in names_in(self.sizes.metrics):
            metric_kind(name)

    def time_build(self, *_: object) -> Any:
        return metric_module(self.kind, self.sizes, rank=0)

    def check_output(self, output: Any, *_: object) -> None:
        window = batches_of(self.sizes)[:1]
        output.update(*window)
        check_metrics(output.compute(), names_in(self.sizes.metrics), window)


class Update(_Metrics):
    """Metrics are updated in every training step, once for each metric and task."""

    params = [["ne", "all"], [2], [512], [5], [8]]

    def setup(self, *params: Any) -> None:
        self.fill(*params)

    def time_update(self, *_: object) -> None:
        self.trainer.update()

    def check_output(self, *_: object) -> None:
        self.check_report(self.module.compute())


class Compute(_Metrics):
    """Training stands still while the metrics are gathered from all ranks and computed."""

    params = [["ne", "auc", "calibration"], [1], [32], [600], [2]]
    number = 1

    def setup(self, *params: Any) -> None:
        self.fill(*params)
        # A metric keeps its result until the next update.
        self.trainer.update()

    def time_compute(self, *_: object) -> Any:
        return self.module.compute()

    def check_output(self, output: Any, *_: object) -> None:
        self.check_report(output)


class Sync(_Metrics):
    """Before a checkpoint, each state of each metric and task is gathered from all ranks."""

    params = [["ranking"], [1], [128], [10], [4]]

    def setup(self, *params: Any) -> None:
        self.fill(*params)
        # The first sync also joins the batches in AUC's window.
        self.time_sync()

    def time_sync(self, *_: object) -> None:
        self.module.sync()
        self.module.unsync()

    def check_output(self, *_: object) -> None:
        self.check_report(self.module.compute())


class GatherStates(_Metrics):
    """A job that restarts on another number of ranks takes its metrics along as global states."""

    params = [["ranking"], [2], [128], [20], [8]]

    def setup(self, *params: Any) -> None:
        require_method(_module_type(), "get_pre_compute_states")
        self.fill(*params)
        with gathering_lists():
            self.time_gather()

    def time_gather(self, *_: object) -> Any:
        return self.module.get_pre_compute_states()

    def check_output(self, output: Any, *_: object) -> None:
        restarted = metric_module(_module_type(), self.sizes, rank=0)
        restarted.load_pre_compute_states(output)
        self.check_report(restarted.compute())
