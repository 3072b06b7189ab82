"""A RecMetricModule over several tasks, and seeded model outputs to feed it."""

from typing import Any, NamedTuple

import torch

from ._compat import find, metric_kind
from ._inputs import DEVICE, dense

_SINGLE = [
    "ne",
    "auc",
    "calibration",
    "ctr",
    "auprc",
    "mse",
    "mae",
    "accuracy",
    "precision",
    "recall",
    "unweighted_ne",
]
_SETS = {"ranking": ["ne", "auc", "calibration", "ctr"], "all": _SINGLE}
CHOICES = {"metrics": [*_SINGLE, *_SETS]}
Outputs = dict[str, torch.Tensor]


class Sizes(NamedTuple):
    metrics: str
    tasks: int
    batch: int
    window: int
    world_size: int


def names_in(metrics: str) -> list[str]:
    return _SETS.get(metrics, [metrics])


def batches_of(sizes: Sizes, spare: int = 0) -> list[Outputs]:
    """Enough to fill the window. Labels follow the predictions, as with a useful model."""
    predictions, draws, weights = dense(3, sizes.window + spare, sizes.tasks, sizes.batch) + 0.5
    columns = {"prediction": predictions, "label": (draws < predictions).float(), "weight": weights}
    names = [(name, task) for name in columns for task in range(sizes.tasks)]
    return [
        {f"{name}{task}": columns[name][step, task] for name, task in names}
        for step in range(len(draws))
    ]


def metric_module(module: Any, sizes: Sizes, rank: int, **options: Any) -> Any:
    metrics, tasks, batch, window, world_size = sizes

    def config(name: str) -> Any:
        return find("metrics.metrics_config", name)

    infos = [
        config("RecTaskInfo")(
            name=f"task{task}",
            label_name=f"label{task}",
            prediction_name=f"prediction{task}",
            weight_name=f"weight{task}",
        )
        for task in range(tasks)
    ]
    definitions = {
        metric_kind(name): config("RecMetricDef")(
            rec_tasks=infos, window_size=window * batch * world_size
        )
        for name in names_in(metrics)
    }
    return find("metrics.metric_module", "generate_metric_module")(
        metric_class=module,
        metrics_config=config("MetricsConfig")(rec_tasks=infos, rec_metrics=definitions),
        batch_size=batch,
        world_size=world_size,
        my_rank=rank,
        state_metrics_mapping={},
        device=DEVICE,
        **options,
    )


def window_bytes(_metrics: str, tasks: int, batch: int, window: int, world_size: int) -> int:
    """AUC and AUPRC gather and sort the windows of all ranks."""
    return 200 * tasks * batch * window * world_size
