"""A workspace: a folder with an asv.conf.json, and the targets that its settings name."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from torchrec_asv.accept.entries import Accepted
from torchrec_asv.accept.toml_file import read_accepted
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.records import Commit
from torchrec_asv.pool.targets import Target
from torchrec_asv.project import Project
from torchrec_asv.results.history import load_history
from torchrec_asv.results.series import History
from torchrec_asv.sources.builtin import BUILT_IN, STACK_FILE
from torchrec_asv.sources.checkout import (
    Checkout,
    checkout_around,
    repository_around,
    source_from_folder,
)
from torchrec_asv.sources.layout import Layout
from torchrec_asv.sources.locate import open_history
from torchrec_asv.sources.own_code import OwnCode, uses_the_libraries
from torchrec_asv.sources.releases import find_release
from torchrec_asv.sources.repository import Repository
from torchrec_asv.sources.source import Source
from torchrec_asv.stacks.extras import read_requirements
from torchrec_asv.stacks.table import Stack, find_stack
from torchrec_asv.suite.script_spec import ScriptSpec
from torchrec_asv.suite.scripts import Script, find_script
from torchrec_asv.workspace.own_repository import on_its_release, own_code_in
from torchrec_asv.workspace.settings import Settings


@dataclass
class Workspace:
    root: Path
    config: dict[str, Any]
    settings: Settings
    project: Project
    fetch: bool = True
    # For a job that nobody watches, to which an old copy of the history would be no news.
    needs_latest: bool = False
    # False for a command that runs in a clone, or anywhere, with no asv.conf.json.
    exists: bool = True
    # From the command line. The timeout takes the place of asv's default, and of a script's.
    named_scripts: list[Script] = field(default_factory=list)
    timeout: float | None = None
    # The repository or source tree that the user is in, if the history is another, by default.
    instead_of: Path | None = None
    _own_code: dict[Path, OwnCode | None] = field(default_factory=dict)

    def folder(self, setting: str, default: str) -> Path:
        return self.root / str(self.config.get(setting) or default)

    @property
    def results(self) -> Path:
        return self.folder("results_dir", "results")

    @property
    def html(self) -> Path:
        return self.folder("html_dir", "html")

    @property
    def own_benchmarks(self) -> Path | None:
        return self.folder("benchmark_dir", "benchmarks") if self.exists else None

    @property
    def threshold(self) -> float:
        """The threshold, as a fraction."""
        return self.settings.threshold / 100

    @cached_property
    def accepted(self) -> list[Accepted]:
        return read_accepted(self.root, lambda: self.history)

    @property
    def tables(self) -> list[Path]:
        return [self.root / Path(name).expanduser() for name in self.settings.tables]

    def add_tables(self, paths: Iterable[Path]) -> None:
        self.settings.tables = [*self.settings.tables, *(str(path.resolve()) for path in paths)]

    @cached_property
    def _tracked_scripts(self) -> list[Script]:
        def clone() -> Repository | None:
            return None if self.is_built_in else self.history

        return [find_script(spec, self.root, clone) for spec in self.settings.scripts]

    @property
    def scripts(self) -> list[Script]:
        """Lists the scripts to measure.

        One that is named on the command line takes the place of a tracked one of its name.
        """
        named = {script.module: script.job for script in self.named_scripts}
        tracked = self._tracked_scripts
        return [*(s for s in tracked if named.get(s.module, s.job) == s.job), *self.named_scripts]

    @property
    def has_own_cases(self) -> bool:
        files = self.own_benchmarks.rglob("*.py") if self.own_benchmarks else ()
        has_benchmarks = any(file.name != "__init__.py" for file in files)
        return bool(self.scripts or self.tables or has_benchmarks or self.settings.tracked_tests)

    def add_scripts(self, names: Iterable[str], arguments: str, world_size: int) -> list[str]:
        """Adds scripts from the command line, and returns the names of their benchmarks."""
        specs = (ScriptSpec(script=name, args=arguments, world_size=world_size) for name in names)
        self.named_scripts += (find_script(spec, Path.cwd()) for spec in specs)
        return [name for script in self.named_scripts for name in script.benchmarks]

    @cached_property
    def pythonpath(self) -> list[Path]:
        folders = [self.root / Path(name).expanduser() for name in self.settings.pythonpath]
        if missing := [folder for folder in folders if not folder.is_dir()]:
            raise UserError(f"Setting pythonpath names {missing[0]}, which is not a folder.")
        as_in_asv = filter(None, os.environ.get("ASV_PYTHONPATH", "").split(os.pathsep))
        return [folder.resolve() for folder in (*folders, *map(Path, as_in_asv))]

    @cached_property
    def requirements(self) -> tuple[str, ...]:
        return read_requirements(self.settings.requirements, self.root)

    @property
    def layout(self) -> Layout:
        return Layout(self.project, tuple(self.settings.package))

    @property
    def name(self) -> str:
        """What asv and the site call the project."""
        return str(self.config.get("project") or self.project.package)

    @cached_property
    def history(self) -> Repository:
        if not self.exists and self.checkout and self.checkout.clone:
            return self.checkout.clone
        history = open_history(
            self.config["repo"], self.root, self.layout, self.fetch, self.needs_latest
        )
        history.instead_of = self.instead_of
        return history

    @cached_property
    def checkout(self) -> Checkout | None:
        """The checkout that the user is in: TorchRec's or their own. It may not be the history."""
        if found := checkout_around(Path.cwd(), self.layout):
            return found
        top = repository_around(Path.cwd())
        # A repository that only holds a workspace for TorchRec is not under test.
        if not top or (self.exists and (self.is_built_in or self.history.package_at("HEAD"))):
            return None
        clone = Repository(top, self.layout)
        return Checkout(self.project, top, clone) if uses_the_libraries(clone) else None

    def own_code(self, clone: Repository | None) -> OwnCode | None:
        """Gives a clone's own code if all of it is under test, and None if only TorchRec is."""
        if not clone or (self.is_built_in and clone is self.history):
            return None
        if clone.path not in self._own_code:
            folders = [self.results, self.html, *filter(None, [self.own_benchmarks])]
            root, left_out = (self.root, folders) if self.exists else (None, [])
            # In a worktree or a second clone, the user's paths lead into either.
            clones = self.checkout and self.checkout.clone, clone, self.history
            tops = [c.path for c in clones if c and not (self.is_built_in and c is self.history)]
            found = own_code_in(
                clone, list(dict.fromkeys(tops)), self.scripts, self.pythonpath, root, left_out
            )
            self._own_code[clone.path] = found
        return self._own_code[clone.path]

    def hold_scripts_still(self) -> None:
        """From here on, only TorchRec is under test in the clones that have been looked at."""
        self._own_code = dict.fromkeys(self._own_code)

    def load_history(self, only: Collection[str] | None = None) -> History:
        """Loads the results on the first of asv's `branches`, or `only` those of these commits."""
        branch = next(iter(self.config.get("branches") or ()), None) or "HEAD"
        return load_history(self.results, self.history, branch, only)

    @property
    def history_name(self) -> str:
        repo = self.config["repo"]
        if repo in BUILT_IN:
            return f"built-in, one commit for each of the {repo} on PyPI (not upstream's commits)"
        if subfolder := self.history.subfolder(self.history.resolve("HEAD")):
            return f"{self.history.name}, at {subfolder}{self.project.package}"
        return self.history.name

    @cached_property
    def tracks_stacks(self) -> bool:
        return self.history.read("HEAD", STACK_FILE) is not None

    @property
    def is_built_in(self) -> bool:
        """Whether the history is that of the releases or of the stacks."""
        return self.config.get("repo") in BUILT_IN

    def stack(self, name: str = "") -> Stack:
        settings = self.settings
        stack = find_stack(name or settings.stack, settings.device, settings.stacks)
        stack = replace(stack, extras=self.requirements)
        if stack.python:  # Not resolved: a virtualenv's interpreter is a link out of it.
            python = str(self.root / Path(stack.python).expanduser())
            return replace(stack, python=python)
        return stack

    @cached_property
    def reference(self) -> Target:
        spec = self.settings.reference or f"pypi:{self.stack().torchrec}"
        if spec.startswith("pypi:"):
            return self.target(spec)
        return self.target_in(self.history, self.history.commit(spec))

    @cached_property
    def witnesses(self) -> list[Target]:
        """The targets that the suite is tried on, since it may need what only the tip has."""
        history = self.history
        if self.own_code(history):
            # No release has the user's modules, and the tip may be broken.
            return [self.target_at(commit) for commit in reversed(history.log("-3", "HEAD"))]
        return [self.reference, self.target_at(history.commit("HEAD"), self.settings.stack)]

    @property
    def default_target(self) -> Target:
        """What a command runs that names no target: the user's own code, or else the reference."""
        if not self.has_own_cases:
            return self.reference
        if self.checkout and self.own_code(self.checkout.clone):
            return self.working_tree(self.checkout)
        is_own = self.exists and not self.is_built_in and self.own_code(self.history)
        return self.witnesses[0] if is_own else self.reference

    def working_tree(self, tree: Checkout, stack: str = "") -> Target:
        own = self.own_code(tree.clone)
        return self._on_stack(own.working_tree(tree.top) if own else tree.source(), stack)

    def target_in(self, clone: Repository, commit: Commit, stack: str = "") -> Target:
        own = self.own_code(clone)
        return self._on_stack(own.at(commit) if own else clone.source(commit), stack, commit.id)

    def _on_stack(self, source: Source, stack: str, commit: str = "") -> Target:
        return on_its_release(Target(source, self.stack(stack), commit), self.settings.torchrec)

    def target_at(self, commit: Commit, stack: str = "") -> Target:
        if self.tracks_stacks and not stack:
            stack = (self.history.read(commit.id, STACK_FILE) or b"").decode().strip()
        return self.target_in(self.history, commit, stack)

    def target(self, spec: str, stack: str = "") -> Target:
        """Resolves `pypi:VERSION`, `stack:NAME` (its own release on it), a revision or a folder."""
        kind, _, name = spec.partition(":")
        if kind == "pypi":
            return Target(find_release(name).source, self.stack(stack))
        if kind == "stack":
            return self.target(f"pypi:{self.stack(name).torchrec}", stack or name)
        if folder := self.folder_named(spec):
            own = self.own_code(self.checkout.clone if self.checkout else None)
            if own and (folder / ".git").exists():
                return self._on_stack(own.working_tree(folder), stack)
            return Target(source_from_folder(folder, self.layout), self.stack(stack))
        return self.target_at(self.history.commit(self.history.resolve_typed(spec)), stack)

    def folder_named(self, spec: str) -> Path | None:
        """Gives the folder that a target names, if any.

        As in git, a revision wins over a folder of the same name, which is then `./name`.
        """
        is_path = spec.startswith((".", "/", "~"))
        if is_path or (os.path.isdir(spec) and not self.history.find(spec)):
            return Path(os.path.expanduser(spec)).resolve()
        return None
