"""The parts of TorchRec, or of a user's own code, by which a history's cases are grouped."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath

from torchrec_asv.core.case_names import operation
from torchrec_asv.core.records import Case
from torchrec_asv.project import TORCHREC
from torchrec_asv.results.series import History
from torchrec_asv.worker.instruments.places import Place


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


def subsystem_of(history: History, case: Case) -> Subsystem:
    """Finds a case's subsystem: the user's package that it runs the most of, or else its file's.

    A file of the workspace's own is a subsystem by itself.
    """
    if package := _own_packages(history).get(case.benchmark.method):
        return Subsystem(package)
    module = case.benchmark.module
    return next((s for s in _KNOWN if re.fullmatch(s.modules, module)), Subsystem(module))


@lru_cache(maxsize=1)
def _own_packages(history: History) -> dict[str, str]:
    """Gives the package for each benchmark that runs a user's own code. All its sizes share it."""
    entered: dict[str, set[Place]] = defaultdict(set)
    for case in history.cases.values():
        if case.benchmark.is_own:
            entered[operation(case)] |= history.entered.get(case.workload, frozenset())
    found = {}
    for case in history.cases.values():
        files = (PurePosixPath(file) for file, _ in sorted(entered[operation(case)]))
        own = [file for file in files if not TORCHREC.has_file(str(file))]
        # A script at the top counts only where it calls into no package.
        folders = Counter(".".join(file.parent.parts) for file in own if file.parent.parts)
        for name, _ in (folders or Counter(file.stem for file in own)).most_common(1):
            found[case.benchmark.method] = name.removeprefix("src.")
    return found


def rank_of(subsystem: Subsystem) -> tuple[int, str]:
    return _KNOWN.index(subsystem) if subsystem in _KNOWN else len(_KNOWN), subsystem.name
