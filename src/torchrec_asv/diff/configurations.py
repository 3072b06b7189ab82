"""Two configurations of the sides: their variables and their scripts' arguments."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from torchrec_asv.core.errors import UserError
from torchrec_asv.core.secrets import without_secrets
from torchrec_asv.pool.targets import Target
from torchrec_asv.workspace.settings import PREFIX

# We set these later or in another way, so a value for one side would be without effect.
_TAKEN = {
    "(OMP|MKL)_NUM_THREADS": "Use the setting `threads`",
    "PYTHONPATH": "Use the setting `pythonpath`",
    "(LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)": "Use --world-size",
    f"_?{PREFIX}.*": "Set it for the whole command",
}


@dataclass(frozen=True)
class Configuration:
    """What one side gets: `variables` as NAME=VALUE, of which the last wins, and `arguments`."""

    variables: Sequence[str] = ()
    arguments: str = ""

    def applied_to(self, target: Target) -> Target:
        try:
            arguments = tuple(shlex.split(self.arguments))
        except ValueError as error:
            raise UserError(f"The arguments {self.arguments!r} cannot be split: {error}.") from None
        variables = tuple(sorted(dict(map(_name_and_value, self.variables)).items()))
        stack = structs.replace(target.stack, variables=variables)
        return replace(target, stack=stack, arguments=arguments)


def _name_and_value(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and re.fullmatch(r"[A-Za-z_]\w*", name)):
        raise UserError(f"Write a variable as NAME=VALUE. {name!r} is no name, or has no value.")
    for pattern, remedy in _TAKEN.items():
        if re.fullmatch(pattern, name):
            raise UserError(
                f"{name} cannot be set in this way, since the harness sets it. {remedy}."
            )
    return name, value


def differences(base: Target, head: Target) -> Iterator[str]:
    """Says what differs between the sides, apart from their files."""
    if base.stack.key != head.stack.key:
        yield f"stack {base.stack.name} -> {head.stack.name}"
    if base.held_release != head.held_release:
        yield f"TorchRec {base.held_release or 'of its own'} -> {head.held_release or 'of its own'}"
    for name in differing_variables(base, head):
        values = (dict(side.stack.variables).get(name) for side in (base, head))
        shown = (f"no {name}" if v is None else without_secrets([f"{name}={v}"])[0] for v in values)
        yield " -> ".join(shown)
    for name in sorted({name for name, _ in {*base.links} ^ {*head.links}}):
        yield f"the link {name}"
    if base.arguments != head.arguments:
        words = (shlex.join(without_secrets(side.arguments)) for side in (base, head))
        yield " -> ".join(text or "no arguments" for text in words)


def differing_variables(base: Target, head: Target) -> list[str]:
    return sorted({name for name, _ in {*base.stack.variables} ^ {*head.stack.variables}})


def differences_in_words(found: Iterable[str]) -> str:
    return f"The sides differ in: {'; '.join(found)}"
