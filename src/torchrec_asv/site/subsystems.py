"""The parts of TorchRec by which a history's cases are grouped."""

import re
from dataclasses import dataclass

from torchrec_asv.core.records import Benchmark


@dataclass(frozen=True)
class Subsystem:
    """A group of cases. `modules` is a regular expression for the names of their files."""

    name: str
    about: str = ""
    modules: str = ""


INSTALLED = (
    Subsystem(
        "Sparse tensors",
        "KeyedJaggedTensor, JaggedTensor and KeyedTensor",
        r"kjt(_\w+)?|jagged_tensor|keyed_tensor",
    ),
    Subsystem(
        "Embedding modules",
        "EmbeddingBagCollection, EmbeddingCollection and what stands in front of them",
        r"ebc(_variants)?|embedding_collection|feature_processors|managed_collision",
    ),
    Subsystem(
        "Sharding",
        "DistributedModelParallel, on real ranks and in large simulated worlds",
        r"(ebc|embedding_collection)_sharded|large_world",
    ),
    Subsystem("Training", "Whole steps, train pipelines, optimizers", r"dlrm_training|optimizers"),
    Subsystem("Serving", "Quantized models for inference", r"dlrm_serving|quantized_sharded"),
    Subsystem("Planner", "EmbeddingShardingPlanner and its dry run", r"planner(_\w+)?"),
    Subsystem("Metrics", "RecMetricModule", r"metrics(_\w+)?"),
    Subsystem("Start-up", "Importing, building and compiling", r"importing|startup|compiling"),
    Subsystem("Checkpoints", "Saving and loading a sharded model", r"checkpoints"),
    Subsystem("Data loading", "The Criteo loader", r"criteo"),
    Subsystem("FBGEMM", "The kernels under TorchRec", r"fbgemm_\w+"),
)
_GENERATED = (
    Subsystem("Your models", "The tables that the workspace lists", r"model_\w+"),
    Subsystem("Your scripts", "The scripts that the workspace tracks", r"script_\w+"),
)
_KNOWN = (*INSTALLED, *_GENERATED)


def subsystem_of(benchmark: Benchmark) -> Subsystem:
    """Finds a benchmark's subsystem. A file of the workspace's own is a subsystem by itself."""
    module = benchmark.module
    return next((s for s in _KNOWN if re.fullmatch(s.modules, module)), Subsystem(module))


def rank_of(subsystem: Subsystem) -> tuple[int, str]:
    return _KNOWN.index(subsystem) if subsystem in _KNOWN else len(_KNOWN), subsystem.name
