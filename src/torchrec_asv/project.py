"""Which code is under test, and what is held still. The controller and its workers share this."""

from collections.abc import Sequence
from typing import NamedTuple


class Project(NamedTuple):
    """The code that a workspace measures. It reaches a worker as JSON."""

    # The package that each side brings, and never takes from an installation. It is all that is
    # under test, unless the side is a user's own repository.
    package: str
    # The packages that a stack holds still. A name that one of them lacks is the stack's fault.
    held_still: Sequence[str]
    # Operators below `torch.ops` that exist only if those packages' libraries have loaded.
    operators: Sequence[str] = ()
    # Modules of the stack that the package imports. Loaded once, they are free for every commit.
    preloaded: Sequence[str] = ()
    # Whether the installed benchmarks are written for it.
    has_suite: bool = False
    # A package within it, by which a copy is told from another of the same name.
    landmark: str = "."

    @property
    def init_file(self) -> str:
        return f"{self.package}/__init__.py"

    def has_file(self, path: str) -> bool:
        """Says whether a path, as traces and profiles give it, lies in the code under test."""
        return path.startswith(f"{self.package}/")

    def has_module(self, name: str) -> bool:
        return name.partition(".")[0] == self.package

    def holds_still(self, module: str) -> bool:
        return module.partition(".")[0] in self.held_still


TORCHREC = Project(
    package="torchrec",
    held_still=("torch", "fbgemm_gpu"),
    # Older fbgemm only prints a warning where its library does not load.
    operators=("fbgemm.asynchronous_complete_cumsum",),
    preloaded=(
        "tensordict",
        "torch._dynamo",
        "torch.distributed._tensor",
        "torch.distributed._composable",
        "torch.distributed.checkpoint",
        "torch.distributed.fsdp",
        "torch.distributed.nn",
        "fbgemm_gpu.split_table_batched_embeddings_ops",
        "fbgemm_gpu.permute_pooled_embedding_modules",
        "pyre_extensions",
    ),
    has_suite=True,
    landmark="sparse",
)
