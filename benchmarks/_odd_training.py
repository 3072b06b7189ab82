"""Optimizers, metrics, feature processors and the planner, on inputs that a fast path forgets.

These checks return what they get, which is then compared between the two sides.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torchrec.modules.embedding_configs import DataType, EmbeddingBagConfig
from torchrec.modules.embedding_modules import EmbeddingBagCollection

from ._compat import find, planner_arguments
from ._ebc import new_ebc
from ._inputs import DEVICE, LEARNING_RATE, seeded, uniform_model
from ._metrics import Sizes, metric_module
from ._odd_batches import ROWS, Batch, Checks, on_odd_batches

STEPS = 4


def _optimizer(clipping: str) -> tuple[Any, list[torch.nn.Parameter]]:
    shapes = (4, 4), (7,), (2, 3, 5), (1,)
    weights = [torch.nn.Parameter(torch.ones(shape, device=DEVICE)) for shape in shapes]
    keyed = find("optim.keyed", "KeyedOptimizerWrapper")
    descent = functools.partial(torch.optim.SGD, lr=LEARNING_RATE, momentum=0.9)
    parts = [{f"w{n}": weights[n] for n in own} for own in ((0, 3), (1, 2))]
    combined = find("optim.keyed", "CombinedOptimizer")([keyed(part, descent) for part in parts])
    clipper = find("optim.clipping", "GradientClippingOptimizer")
    kind = find("optim.clipping", "GradientClipping")(clipping)
    return clipper(combined, clipping=kind, max_gradient=0.1), weights


def _train(optimizer: Any, weights: list[torch.nn.Parameter], seed: int, skips: bool) -> Any:
    """Each step has gradients of another size. If it `skips`, one parameter gets none."""
    drawn = seeded(seed)
    for step in range(STEPS):
        for index, part in enumerate(weights):
            gradient = torch.randn(part.shape, generator=drawn).to(DEVICE) * 10.0 ** (1 - step)
            part.grad = None if skips and index == step else gradient
        optimizer.step()
    return copy.deepcopy([weights, optimizer.state_dict()["state"]])


def optimizers() -> Checks:
    def steps(clipping: str, skips: bool = False) -> Any:
        return _train(*_optimizer(clipping), 1, skips)

    def resumed() -> Any:
        saved, loaded = _optimizer("none"), _optimizer("none")
        _train(*saved, 1, False), _train(*loaded, 2, False)
        loaded[0].load_state_dict(saved[0].state_dict())
        return _train(*loaded, 3, False), _train(*saved, 4, False)

    return {
        **{f"clipping by {way}": functools.partial(steps, way) for way in ("norm", "value")},
        "missing gradients": lambda: steps("norm", skips=True),
        "training on after a load": resumed,
    }


def metrics() -> Checks:
    def reports(change: Callable[[str, torch.Tensor], torch.Tensor], size: int = 64) -> Any:
        kind = find("metrics.metric_module", "RecMetricModule")
        module, drawn, found = metric_module(kind, Sizes("all", 2, 64, 2, 1), 0), seeded(1), []
        for step in range(STEPS):
            batch: dict[str, torch.Tensor] = {}
            for task in range(2):
                predictions, draws, weights = torch.rand(3, size + step, generator=drawn).to(DEVICE)
                labels = (draws < predictions).float()
                columns = {"prediction": predictions, "label": labels, "weight": weights}
                batch |= {f"{name}{task}": change(name, x) for name, x in columns.items()}
            module.update(batch)
            found += [dict(module.compute().items())] if step % 2 else []
        return found

    def with_column(name: str, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        return lambda: reports(lambda column, values: change(values) if column == name else values)

    return {
        "tiny predictions": with_column("prediction", lambda values: values / 10_000),
        "equal predictions": with_column("prediction", lambda values: values.round(decimals=1)),
        "no positive label": with_column("label", torch.zeros_like),
        "weights of 0 and 100": with_column("weight", lambda values: 100 * values.round()),
        "small batches": lambda: reports(lambda _, values: values, size=1),
    }


def position_weights(processors: dict[str, Callable[..., Any]]) -> Checks:
    def forward_backward(batch: Batch) -> Any:
        model, found = uniform_model(len(batch.features), ROWS, 8, 1), []
        for build in processors.values():
            lengths = {feature.key: 3 for feature in batch.features}
            processor, module = build(lengths, new_ebc(model, is_weighted=True))
            tables = list(processor.to(DEVICE).parameters())
            for seed, table in enumerate(tables):
                table.data.copy_(torch.rand(table.shape, generator=seeded(seed)))
            output = module(batch.kjt())
            found += [output, torch.autograd.grad(output.values().sum(), tables, allow_unused=True)]
        return found

    return on_odd_batches(forward_backward, many_keys=9, is_lookup=True)


def planning() -> Checks:
    def costs_and_plan(constraint: Callable[[int], Any] | None = None, **tables: Any) -> Any:
        """Plans tables of one shape, which differ only in the given fields."""
        configs = [
            EmbeddingBagConfig(
                **{"name": f"t{n}", "num_embeddings": 10_000, "embedding_dim": 64}
                | {"feature_names": [f"f{n}"]}
                | {field: values[n] for field, values in tables.items()}
            )
            for n in range(3)
        ]
        ebc = EmbeddingBagCollection(tables=configs, device=torch.device("meta"))
        model, problem = torch.nn.ModuleDict({"sparse": ebc}), planner_arguments(2, 512)
        if constraint:
            kind = find("distributed.planner.types", "ParameterConstraints")
            problem["constraints"] = {f"t{n}": kind(**constraint(n)) for n in range(3)}
        sharders = [find("distributed.embeddingbag", "EmbeddingBagCollectionSharder")()]
        enumerator = find("distributed.planner.enumerators", "EmbeddingEnumerator")(**problem)
        options = enumerator.enumerate(model, sharders)
        planner = find("distributed.planner", "EmbeddingShardingPlanner")(**problem)
        costs = {(o.name, o.sharding_type, o.compute_kernel): o.shards for o in options}
        return costs, planner.plan(model, sharders)

    types = [DataType.FP32, DataType.FP16, DataType.FP32]
    return {
        "unlike pooling factors": lambda: costs_and_plan(lambda n: {"pooling_factors": [10.0**n]}),
        "unlike types": lambda: costs_and_plan(data_type=types),
        "unlike widths": lambda: costs_and_plan(embedding_dim=[16, 512, 64]),
        "shared features": lambda: costs_and_plan(feature_names=[["a"], ["a", "b"], ["c"]]),
    }
