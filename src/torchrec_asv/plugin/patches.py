"""Every change that the plugin makes to asv, in one table."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from asv.util import UserError

from torchrec_asv.plugin import commands, find, publish, run, session

PINNED_ASV = "0.6.6"


@dataclass(frozen=True)
class Patch:
    """`replacement` is called with the original, and then with the original's arguments."""

    module: str
    attribute: str
    replacement: Callable[..., Any]


def _command(name: str) -> Patch:
    return Patch(f"asv.commands.{name.lower()}", f"{name}.run_from_conf_args", session.in_workspace)


COMMANDS = ("Check", "Compare", "Continuous", "Find", "Publish", "Rm", "Run", "Setup", "Show")
PATCHES = (
    *map(_command, COMMANDS),
    Patch("asv.plugins.github", "GithubPages.run_from_conf_args", session.in_workspace),
    Patch("asv.commands.run", "Run.run", run.run),
    Patch("asv.commands.run", "run_benchmarks", run.run_benchmarks),
    Patch("asv.commands.run", "Results", run.unsaved_results),
    Patch("asv.commands.run", "Machine", run.Machine),
    Patch("asv.commands.run", "Benchmarks", run.Benchmarks),
    Patch("asv.environment", "get_environments", run.get_environments),
    Patch("asv.commands.check", "Check.run", commands.check),
    Patch("asv.commands.compare", "Compare.run", commands.compare),
    Patch("asv.commands.find", "Find.run", find.find),
    Patch("asv.commands.asv_profiling", "Profile.run", commands.profile),
    Patch("asv.commands.rm", "Rm.run", commands.remove),
    Patch("asv.commands.setup", "Setup.run", commands.setup),
    Patch("asv.commands.publish", "Publish.run", publish.publish),
    Patch("asv.plugins.github", "GithubPages.run", publish.gh_pages),
    Patch("asv.commands.preview", "Preview.run", publish.preview),
    Patch("asv.util", "write_json", commands.write_json),
)


def locate(patch: Patch) -> tuple[Any, str]:
    *owners, name = patch.attribute.split(".")
    return functools.reduce(getattr, owners, importlib.import_module(patch.module)), name


@functools.cache
def apply_patches() -> None:
    if (found := version("asv")) != PINNED_ASV:
        raise UserError(f"torchrec-asv needs asv {PINNED_ASV}, and {found} is installed.")
    for patch in PATCHES:
        owner, name = locate(patch)
        if isinstance(patch.replacement, type):
            setattr(owner, name, patch.replacement)
        else:
            setattr(owner, name, functools.partial(patch.replacement, getattr(owner, name)))
