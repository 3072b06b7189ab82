"""A target is what gets measured: one tree of source on one stack."""

from dataclasses import dataclass, field

from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.debug_command import debug_command
from torchrec_asv.core.records import Case
from torchrec_asv.core.secrets import without_secrets
from torchrec_asv.sources.source import Source
from torchrec_asv.stacks.table import DEFAULT_STACK, Stack


@dataclass(frozen=True)
class Target:
    """A tree of the code under test, on a stack. A script also gets its `arguments`."""

    source: Source
    stack: Stack
    commit: str = field(default="", compare=False)
    arguments: tuple[str, ...] = ()

    @property
    def held_release(self) -> str:
        """The release of TorchRec that it runs on, unless its source has that package."""
        own = self.source.own
        return self.stack.torchrec if own and not own.copy else ""

    @property
    def links(self) -> tuple[tuple[str, str], ...]:
        """Its links to what is none of its files, such as a set of data."""
        return self.source.own.links if self.source.own else ()

    @property
    def configuration(self) -> tuple[object, ...]:
        """What decides its work beside its files and the installed stack. Usually that is empty."""
        return tuple(
            filter(None, (self.held_release, self.stack.variables, self.arguments, self.links))
        )

    @property
    def conditions(self) -> object:
        """Where two targets differ in these, their files do not tell whether their work differs."""
        return self.stack.key, self.configuration

    @property
    def key(self) -> str:
        return digest(self.source.key, self.conditions)

    @property
    def label(self) -> str:
        return self.source.label

    def debug_command(self, case: Case) -> str:
        options = [] if self.stack.name == DEFAULT_STACK else ["--stack", self.stack.name]
        if self.held_release:
            options += ["--torchrec", self.held_release]
        for variable in without_secrets(map("=".join, self.stack.variables)):
            options += ["--env", variable]
        arguments = without_secrets(self.arguments)
        return debug_command(case, self.commit[:12] or self.label, options, arguments)
