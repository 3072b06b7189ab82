"""A target is what gets measured: one tree of source on one stack."""

from dataclasses import dataclass, field

from torchrec_asv.core.debug_command import debug_command
from torchrec_asv.core.records import Case
from torchrec_asv.sources.source import Source
from torchrec_asv.stacks.table import DEFAULT_STACK, Stack


@dataclass(frozen=True)
class Target:
    """A tree of the code under test, on a stack."""

    source: Source
    stack: Stack
    commit: str = field(default="", compare=False)

    @property
    def label(self) -> str:
        return self.source.label

    def debug_command(self, case: Case) -> str:
        stack = [] if self.stack.name == DEFAULT_STACK else ["--stack", self.stack.name]
        return debug_command(case, self.commit[:12] or self.label, stack)
