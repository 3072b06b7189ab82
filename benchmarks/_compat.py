"""TorchRec's API changes. What a version lacks is a NotImplementedError, which asv skips."""

import contextlib
import importlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor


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
