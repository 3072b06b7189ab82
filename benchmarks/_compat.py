"""TorchRec's API changes. What a version lacks is a NotImplementedError, which asv skips."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import torch
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

from ._inputs import DEVICE


def require_variable_batch() -> None:
    if "stride_per_key_per_rank" not in inspect.signature(KeyedJaggedTensor.__init__).parameters:
        raise NotImplementedError("this TorchRec has no variable-batch KeyedJaggedTensor")


def find(module: str, name: str) -> Any:
    """`name` from `torchrec.<module>`, for what not every version has."""
    path = f"torchrec.{module}"
    try:
        found = getattr(importlib.import_module(path), name, None)
    except ModuleNotFoundError as error:
        if error.name != path:
            raise
        found = None
    if found is None:
        raise NotImplementedError(f"this TorchRec has no {name}")
    return found


def require_method(owner: Any, name: str) -> None:
    if not hasattr(owner, name):
        raise NotImplementedError(f"this TorchRec has no {owner.__name__}.{name}")


def require_pytree() -> None:
    if KeyedJaggedTensor not in torch.utils._pytree.SUPPORTED_NODES:
        raise NotImplementedError("this TorchRec does not register KeyedJaggedTensor as a pytree")


@contextlib.contextmanager
def fused_optimizers() -> Iterator[None]:
    """Wraps the building of a fused module, the first place where one mismatch shows."""
    try:
        yield
    except AttributeError as error:
        if (type(error.obj).__name__, error.name) != ("OptimizerArgs", "learning_rate"):
            raise
        raise NotImplementedError(
            "this TorchRec needs an older fbgemm, whose OptimizerArgs has a learning_rate"
        ) from None


@contextlib.contextmanager
def scriptable(method: str) -> Iterator[None]:
    """Wraps the scripting of a call to a method that early versions wrote for eager mode only."""
    try:
        yield
    except (RuntimeError, torch.jit.frontend.NotSupportedError) as error:
        if isinstance(error, RuntimeError) and f"'{method}' is being compiled" not in str(error):
            raise
        raise NotImplementedError(f"TorchScript cannot compile this TorchRec's {method}") from None


def _takes(function: Any, argument: str) -> bool:
    return argument in inspect.signature(function).parameters


def _dist_init(
    keys: list[str],
    tensors: list[torch.Tensor],
    recat: torch.Tensor,
    strides: list[int],
    variable: bool,
) -> KeyedJaggedTensor:
    return KeyedJaggedTensor.dist_init(
        keys=keys,
        tensors=tensors,
        variable_stride_per_key=variable,
        num_workers=len(strides),
        recat=recat,
        stride_per_rank=strides,
    )


def _dist_init_before_variable_batch(
    keys: list[str],
    tensors: list[torch.Tensor],
    recat: torch.Tensor,
    strides: list[int],
    variable: bool,
) -> KeyedJaggedTensor:
    return KeyedJaggedTensor.dist_init(
        keys=keys, tensors=tensors, batch_size_per_rank=strides, recat=recat
    )


def dist_init_function() -> Any:
    """`dist_init` behind one signature, as a function that TorchScript can compile."""
    require_method(KeyedJaggedTensor, "dist_init")
    if _takes(KeyedJaggedTensor.dist_init, "batch_size_per_rank"):
        return _dist_init_before_variable_batch
    return _dist_init


def planner_arguments(world_size: int, batch: int) -> dict[str, Any]:
    """The topology of `world_size` GPUs and the batch size, which used to be a part of it."""
    topology = find("distributed.planner.types", "Topology")
    cluster = {
        "world_size": world_size,
        "local_world_size": 8 if world_size % 8 == 0 else world_size,
        "compute_device": "cuda",
    }
    if _takes(topology, "batch_size"):
        return {"topology": topology(**cluster, batch_size=batch)}
    return {"topology": topology(**cluster), "batch_size": batch}


def train_pipeline(name: str) -> Any:
    """The module `train_pipeline` became a package, which exports only some of its pipelines."""
    if hasattr(importlib.import_module("torchrec.distributed.train_pipeline"), "__path__"):
        with contextlib.suppress(NotImplementedError):
            return find("distributed.train_pipeline.train_pipelines", name)
    return find("distributed.train_pipeline", name)


def metric_kind(name: str) -> Any:
    kinds = find("metrics.metrics_config", "RecMetricEnum")
    if name.upper() not in kinds.__members__:
        raise NotImplementedError(f"this TorchRec has no {name} metric")
    return kinds[name.upper()]


def offloaded_metrics_options(module: Any) -> dict[str, Any]:
    """The arguments by which `generate_metric_module` tells it where the model's outputs are."""
    generate = find("metrics.metric_module", "generate_metric_module")
    if not (_takes(generate, "module_kwargs") and _takes(module.__init__, "model_out_device")):
        raise NotImplementedError("this TorchRec cannot generate an offloaded module for a device")
    # The safe setting for a trainer that reuses its buffers.
    cloning = {"clone_model_out": True} if _takes(module.__init__, "clone_model_out") else {}
    return {"module_kwargs": {"model_out_device": DEVICE, **cloning}}


def criteo_loader() -> Any:
    """The in-memory loader for training, which at first knew no stages."""
    loader = find("datasets.criteo", "InMemoryBinaryCriteoIterDataPipe")
    return functools.partial(loader, stage="train") if _takes(loader.__init__, "stage") else loader


def require_package(package: str) -> None:
    if find_spec(f"torchrec.{package}") is None:
        raise NotImplementedError(f"this TorchRec has no {package}")


def embedding_configs(collection: Any) -> Any:
    """Those of an EmbeddingCollection, where they were an attribute before they were a method."""
    configs = collection.embedding_configs
    return configs() if callable(configs) else configs


@contextlib.contextmanager
def gathering_lists() -> Iterator[None]:
    """Wraps `get_pre_compute_states`, which at first took every state for a tensor."""
    try:
        yield
    except TypeError as error:
        if "must be Tensor, not list" not in str(error):
            raise
        raise NotImplementedError("this TorchRec cannot gather the states of AUC") from None
